import { crashCases } from "./contract/crashes.js";
import { sqliteFile } from "./contract/store.js";

crashCases(sqliteFile);

import { resumeCases } from "./contract/resume.js";
import { sqliteFile } from "./contract/store.js";

resumeCases(sqliteFile);

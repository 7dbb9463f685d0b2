import { retryCases } from "./contract/retries.js";
import { sqliteFile } from "./contract/store.js";

retryCases(sqliteFile);

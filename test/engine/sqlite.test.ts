import { historyCases } from "./contract/history.js";
import { lifecycleCases } from "./contract/lifecycle.js";
import { stepCases } from "./contract/steps.js";
import { sqliteFile } from "./contract/store.js";

for (const cases of [stepCases, lifecycleCases, historyCases]) cases(sqliteFile);

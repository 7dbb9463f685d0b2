import { branchCases } from "./contract/branches.js";
import { endingCases } from "./contract/endings.js";
import { historyCases } from "./contract/history.js";
import { lifecycleCases } from "./contract/lifecycle.js";
import { stepCases } from "./contract/steps.js";
import { sqliteFile } from "./contract/store.js";

for (const cases of [stepCases, branchCases, endingCases, lifecycleCases, historyCases]) cases(sqliteFile);

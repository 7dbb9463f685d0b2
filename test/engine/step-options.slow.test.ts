import { attemptCases } from "./contract/attempts.js";
import { stepLimitCases } from "./contract/step-limits.js";
import { sqliteFile } from "./contract/store.js";
import { undoCases } from "./contract/undos.js";

for (const cases of [attemptCases, stepLimitCases, undoCases]) cases(sqliteFile);

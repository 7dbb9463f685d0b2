import { afterAll } from "vitest";
import { branchCases } from "../../engine/contract/branches.js";
import { crashCases } from "../../engine/contract/crashes.js";
import { endingCases } from "../../engine/contract/endings.js";
import { historyCases } from "../../engine/contract/history.js";
import { lifecycleCases } from "../../engine/contract/lifecycle.js";
import { stepCases } from "../../engine/contract/steps.js";
import { startPostgres } from "../../support/postgres.js";

const postgres = await startPostgres();
afterAll(() => postgres.remove());

for (const cases of [stepCases, branchCases, endingCases, lifecycleCases, historyCases, crashCases])
  cases(postgres.createDatabase);

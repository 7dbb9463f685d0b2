import { afterAll } from "vitest";
import { crashCases } from "../../engine/contract/crashes.js";
import { historyCases } from "../../engine/contract/history.js";
import { lifecycleCases } from "../../engine/contract/lifecycle.js";
import { stepCases } from "../../engine/contract/steps.js";
import { startPostgres } from "../../support/postgres.js";

const postgres = await startPostgres();
afterAll(() => postgres.remove());

for (const cases of [stepCases, lifecycleCases, historyCases, crashCases]) cases(postgres.createDatabase);

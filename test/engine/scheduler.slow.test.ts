import { concurrencyCases } from "./contract/concurrency.js";
import { deathCases } from "./contract/deaths.js";
import { phaseCases } from "./contract/phases.js";
import { sqliteFile } from "./contract/store.js";

for (const cases of [concurrencyCases, phaseCases, deathCases]) cases(sqliteFile);

import { expect, test } from "vitest";
import { sqliteFile } from "../../engine/contract/store.js";
import { startErrand } from "../../support/server.js";
import { deletionCases, sqliteText } from "./cases.js";
import { CLEANED, FREE_OF_CONTENT } from "./places.js";

deletionCases(sqliteFile, sqliteText);

test("every table is either cleaned by an erasure or declared free of content", async () => {
  const { host } = await startErrand();
  const tables = await host.db.all<{ name: string }>("SELECT name FROM sqlite_schema WHERE type = 'table'");
  expect(tables.map(({ name }) => name).sort(), "Enter each table in test/features/erasure/places.ts").toEqual(
    [...CLEANED, ...Object.keys(FREE_OF_CONTENT)].sort(),
  );
});

import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import Sqlite from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { openDatabase } from "../../src/db/open.js";
import { textOfFolder } from "../features/erasure/places.js";
import { folder } from "../support/server.js";

async function open(file: string) {
  const db = await openDatabase(file, { serving: true });
  onTestFinished(() => db.close());
  return db;
}

/** Inserts, rewrites and deletes rows of all sizes, and so splits, merges, frees and reuses pages of every kind. */
function churner(seed: number) {
  let state = seed;
  const random = (below: number) => {
    state = (state * 48_271) % 2_147_483_647;
    return state % below;
  };
  const rows = new Map<number, string>();
  const statement = (kinds: string[]): [string, (string | number)[]] => {
    const id = random(1500);
    if (random(5) === 0) {
      rows.delete(id);
      return ["DELETE FROM notes WHERE id = ?", [id]];
    }
    const words = 1 + random([4, 40, 400, 5000][random(10) % 4]);
    const text = `${random(1e6)}${kinds[random(kinds.length)].repeat(words)}`;
    rows.set(id, text);
    return ["INSERT INTO notes VALUES (?, ?) ON CONFLICT DO UPDATE SET text = excluded.text", [id, text]];
  };
  return { rows, statement };
}

const NOTES = "CREATE TABLE notes (id INTEGER PRIMARY KEY, text TEXT); CREATE INDEX notes_by_text ON notes (text)";
const digest = (rows: Iterable<unknown>) =>
  createHash("sha256")
    .update(JSON.stringify([...rows]))
    .digest("hex");

test.for([
  [512, "OFF"],
  [8192, "ON"],
  [65_536, "OFF"],
] as const)(
  "a wipe beside writes leaves nothing of deleted rows and all of the others, in pages of %i bytes that were written with secure_delete %s",
  async ([pageSize, secure]) => {
    const file = join(folder(), "errand.db");
    const { rows, statement } = churner(pageSize);
    const earlier = new Sqlite(file);
    earlier.exec(`PRAGMA page_size = ${pageSize}; PRAGMA secure_delete = ${secure}; ${NOTES}; BEGIN`);
    for (let count = 0; count < 2500; count++) {
      const [sql, values] = statement(["SECRET", "public"]);
      earlier.prepare(sql).run(values);
    }
    earlier.exec("DELETE FROM notes WHERE text LIKE '%SECRET%'; COMMIT").close();
    for (const [id, text] of rows) if (text.includes("SECRET")) rows.delete(id);
    // Also with secure_delete, which is why that is not enough.
    expect(textOfFolder(dirname(file)).includes("SECRET")).toBe(true);

    const db = await open(file);
    let wiped = false;
    const wiping = db.wipe().finally(() => {
      wiped = true;
    });
    for (let count = 0; count < 200 && !wiped; count++) {
      await db.transaction(async (tx) => {
        for (const _ of [1, 2, 3]) await tx.run(...statement(["public"]));
      });
      await new Promise(setImmediate);
    }
    await wiping;
    expect(textOfFolder(dirname(file)).includes("SECRET")).toBe(false);
    expect(await db.get("PRAGMA integrity_check")).toEqual({ integrity_check: "ok" });
    const stored = await db.all<{ id: number; text: string }>("SELECT * FROM notes ORDER BY id");
    expect(digest(stored.map(({ id, text }) => [id, text]))).toBe(digest([...rows].sort(([a], [b]) => a - b)));
  },
);

test("a wipe writes nothing to a page that it does not understand", async () => {
  const file = join(folder(), "errand.db");
  const earlier = new Sqlite(file);
  earlier.exec(`${NOTES}; INSERT INTO notes VALUES (1, 'kept'), (2, 'kept too')`).close();
  const bytes = readFileSync(file);
  // The table's page now says that its cells begin later than they do.
  bytes.writeUInt16BE(4090, 4096 + 5);
  writeFileSync(file, bytes);
  await expect((await open(file)).wipe()).rejects.toThrow("Page 2 of the file is damaged");
  expect(readFileSync(file).subarray(4096, 8192)).toEqual(bytes.subarray(4096, 8192));
});

test("a wipe leaves alone a file whose pages it could mistake", async () => {
  const file = join(folder(), "errand.db");
  new Sqlite(file).exec(`PRAGMA auto_vacuum = FULL; ${NOTES}`).close();
  await expect((await open(file)).wipe()).rejects.toThrow("auto_vacuum");
});

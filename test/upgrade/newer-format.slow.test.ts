import { join } from "node:path";
import Sqlite from "better-sqlite3";
import { folder } from "../support/server.js";
import { newerFormatCases } from "./newer-format-cases.js";

newerFormatCases(async () => {
  const db = join(folder(), "errand.db");
  async function sql(text: string) {
    const sqlite = new Sqlite(db, { timeout: 0 });
    try {
      const statement = sqlite.prepare(text);
      return statement.reader ? statement.all() : [statement.run()];
    } catch (error) {
      // A server in this process may be in the middle of a transaction.
      if (error.code !== "SQLITE_BUSY") throw error;
      await new Promise(setImmediate);
      return sql(text);
    } finally {
      sqlite.close();
    }
  }
  return { db, sql };
});

// A newer Errand refuses to migrate a database that is being served, but it cannot see a node that is frozen or cut off.

import type { A2AError } from "../protocol/errors.js";
import type { Database, Transaction } from "./database.js";
import { FORMAT } from "./open.js";
import { isOutage, unavailable } from "./outage.js";

/**
 * Does nothing, or fails on the primary key if there is a newer format. So it needs no answer, and costs no round trip.
 * On PostgreSQL it also takes the lock that a migration waits for.
 */
const FENCE = "INSERT INTO migrations (version) SELECT version FROM migrations WHERE version > ?";

/** Keeps a server from storing anything in a database that has been migrated past it. */
export class FormatFence {
  /** Resolves with words for the operator, once that has happened. */
  readonly passed: Promise<string>;
  #tell!: (words: string) => void;
  #refusal: A2AError | undefined;

  /** From now on, every transaction of `db` passes the fence first. */
  constructor(private readonly db: Database) {
    this.passed = new Promise((resolve) => {
      this.#tell = resolve;
    });
    const transaction = db.transaction.bind(db);
    db.transaction = <T>(work: (tx: Transaction) => Promise<T>, size?: "large"): Promise<T> => {
      const fenced = (tx: Transaction): Promise<T> => {
        tx.write(FENCE, [FORMAT]);
        return work(tx);
      };
      return transaction(fenced, size).catch(async (error) => {
        if (!isOutage(error)) await this.look().catch(() => {});
        throw this.#refusal ?? error;
      });
    };
  }

  /** For a server that writes nothing, and so never meets the fence. */
  async look(): Promise<void> {
    const newer = await this.db.get<{ version: number }>(
      "SELECT version FROM migrations WHERE version > ? ORDER BY version DESC LIMIT 1",
      [FORMAT],
    );
    if (!newer) return;
    this.#refusal ??= unavailable("A newer Errand has upgraded the database, so this server is stopping.");
    const formats = `format ${newer.version}; this one writes ${FORMAT}`;
    this.#tell(
      `A newer Errand has upgraded the database (${formats}). This server stops. Upgrade it, and start it again.`,
    );
  }
}

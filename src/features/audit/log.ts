// Writes the audit log. A change takes a `Recorder`, and so commits with its record or not at all.
// It calls the recorder inside its own transaction. A route passes `request.record`, and a command gets one from
// `changeStore`. A route that takes none is recorded after its change, with an error in the log, unless it says why
// it is `unaudited`. Every route needs a row in test/access/routes/table.ts, whose test makes its record fail.

import type { Logger } from "pino";
import type { Database, Recorder, Transaction } from "../../db/database.js";
import type { JobResult } from "../../db/jobs.js";
import type { Act, Actor } from "../../protocol/audit.js";
import { isError } from "../../protocol/errors.js";
import type { Audit } from "../../server/context.js";

/** The same reading by the same actor is recorded once in this time, since the console polls. */
const SAME_READING_MS = 10 * 60_000;
const READINGS_REMEMBERED = 10_000;
/** Keeps a value within what PostgreSQL can index. */
const COLUMN_CHARACTERS = 600;
const EXPIRED_AT_ONCE = 1000;
const EXPIRY_MS = { least: 250, most: 3_600_000 };

/** A text as a column holds it. PostgreSQL refuses NUL and lone surrogates. */
export const asColumn = (text: string): string =>
  text.slice(0, COLUMN_CHARACTERS).toWellFormed().replaceAll("\0", "\ufffd");

export class AuditLog implements Audit {
  /** The oldest first. */
  readonly #readings = new Map<string, { until: number; stored: Promise<void> }>();
  readonly #transaction: (work: (tx: Transaction) => Promise<void>) => Promise<void>;

  constructor(
    private readonly db: Database,
    private readonly log: Logger,
  ) {
    this.#transaction = db.transaction.bind(db);
  }

  recorder({ id, name, credential, via, address }: Actor): Recorder {
    return (tx, { action, target, owner, details = {} }) => {
      const texts = [id, name, credential, via, address, action, target, owner];
      tx.write(
        `INSERT INTO audit_log (time, actor, actor_name, credential, via, address, action, target, owner, details)
         VALUES (${this.db.syntax.now}, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
        [...texts.map((text) => (text ? asColumn(text) : null)), JSON.stringify(details)],
      );
    };
  }

  recordAlone(actor: Actor, act: Act): Promise<void> {
    return this.#transaction(async (tx) => this.recorder(actor)(tx, act));
  }

  recordReading(actor: Actor, act: Act): Promise<void> {
    const now = this.db.clock.now();
    for (const [key, { until }] of this.#readings) {
      if (until > now && this.#readings.size < READINGS_REMEMBERED) break;
      this.#readings.delete(key);
    }
    const key = JSON.stringify([actor, act]);
    const known = this.#readings.get(key);
    if (known) return known.stored;
    const stored = this.recordAlone(actor, act).catch((error) => {
      this.#readings.delete(key);
      if (!isError(error, "UNAVAILABLE")) throw error;
      // An operator must be able to look at tasks, and to save them, while the disk is full.
      this.log.warn({ actor, ...act }, "The audit log could not take this reading");
    });
    this.#readings.set(key, { until: now + SAME_READING_MS, stored });
    return stored;
  }

  /** For a command that has no recorder. From now on its process can store nothing but the records of readings. */
  refuseChanges(): void {
    const refusal = "This command changes the database without a record in the audit log. It must use changeStore.";
    Object.assign(this.db, { transaction: () => Promise.reject(new Error(refusal)) });
  }

  /** Deletes some of the records that are older than `retention`. */
  async expire(retention: number): Promise<JobResult> {
    const { db } = this;
    const select = `SELECT id FROM audit_log WHERE time < ? ORDER BY time LIMIT ${EXPIRED_AT_ONCE}`;
    const before = [Math.max(0, Math.floor(db.clock.now() - retention))];
    const any = await db.get(select, before);
    const deleted =
      any && (await db.transaction((tx) => tx.run(`DELETE FROM audit_log WHERE id IN (${select})`, before)));
    const pause = Math.min(Math.max(retention / 10, EXPIRY_MS.least), EXPIRY_MS.most);
    return { againInMs: deleted === EXPIRED_AT_ONCE ? 0 : Math.ceil(pause) };
  }
}

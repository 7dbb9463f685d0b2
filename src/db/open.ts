import type { Database, Observer, Sql, SqlSyntax } from "./database.js";
import { tasks } from "./migrations/001-tasks.js";
import { agents } from "./migrations/002-agents.js";
import { access } from "./migrations/003-access.js";
import { push } from "./migrations/004-push.js";
import { models } from "./migrations/005-models.js";
import { billing } from "./migrations/006-billing.js";
import { listings } from "./migrations/007-listings.js";
import { jobs } from "./migrations/008-jobs.js";
import { phases } from "./migrations/009-phases.js";
import { files } from "./migrations/010-files.js";
import { owners } from "./migrations/011-owners.js";
import { search } from "./migrations/012-search.js";
import { schedules } from "./migrations/013-schedules.js";
import { stateWriters } from "./migrations/014-state-writers.js";
import { audit } from "./migrations/015-audit.js";
import { oauth } from "./migrations/016-oauth.js";
import { inbox } from "./migrations/017-inbox.js";
import { chatExchanges } from "./migrations/018-chat-exchanges.js";
import { listingReviews } from "./migrations/019-listing-reviews.js";
import { deletedAgents } from "./migrations/020-deleted-agents.js";
import { unpushedCommits } from "./migrations/021-unpushed-commits.js";
import { sales } from "./migrations/022-sales.js";
import { overview } from "./migrations/023-overview.js";
import { usePrices } from "./migrations/024-use-prices.js";
import { stepTickets } from "./migrations/025-step-tickets.js";
import { withCause } from "./outage.js";

type Migration = (syntax: SqlSyntax) => string;

/** A released migration never changes. Add another. */
const MIGRATIONS: readonly Migration[] = [
  tasks,
  agents,
  access,
  push,
  models,
  billing,
  listings,
  jobs,
  phases,
  files,
  owners,
  search,
  schedules,
  stateWriters,
  audit,
  oauth,
  inbox,
  chatExchanges,
  listingReviews,
  deletedAgents,
  unpushedCommits,
  sales,
  overview,
  usePrices,
  stepTickets,
];

/** The format that this Errand writes. */
export const FORMAT: number = MIGRATIONS.length;

const OWN_PLACE = "Give Errand a database of its own, or on PostgreSQL a schema: ?options=-csearch_path%3DNAME";

/** Gives 0 for a database that Errand has not used. */
async function storedVersion(tx: Sql, { columns }: SqlSyntax): Promise<number> {
  if (!(await tx.get(columns, ["migrations"]))) return 0;
  // Errand makes both tables in one transaction.
  if (!(await tx.get(columns, ["task_log"]))) {
    throw new Error(
      `it has a table named "migrations" that belongs to another tool. Nothing was changed. ${OWN_PLACE}`,
    );
  }
  const version =
    (await tx.get<{ version: number | null }>("SELECT max(version) AS version FROM migrations"))?.version ?? 0;
  if (version <= FORMAT) return version;
  throw new Error(`a newer Errand wrote it (format ${version}; this one reads up to ${FORMAT}). Upgrade Errand.`);
}

function explainFailedMigration(error: NodeJS.ErrnoException): never {
  if (error.code === "42501") {
    throw new Error(
      `its tables must be made or upgraded, and this role may not do that (${error.message}). Start Errand once as the role that owns the schema.`,
    );
  }
  if (!/already exists/.test(error.message)) throw error;
  throw new Error(`another tool uses a name that Errand needs (${error.message}). Nothing was changed. ${OWN_PLACE}`);
}

async function migrate(db: Database, upTo: number = FORMAT): Promise<void> {
  await db.transaction(async (tx) => {
    await tx.lock("migrations");
    let version = await storedVersion(tx, db.syntax);
    const upgrades = version > 0 && version < FORMAT;
    // A server of release 1 would not notice, and would go on writing its format. A later one would stop.
    if (upgrades && (await db.isServed(tx))) {
      const lease = db.shared ? " A node that was killed counts as running until its tasks.failover has passed." : "";
      throw new Error(
        `an older Errand is serving from it, and this one must upgrade it first. Stop every older server, and try again.${lease}`,
      );
    }
    // The transactions of a node that has lost its lease end before this, or meet their `FormatFence` after it.
    if (upgrades && db.shared) await tx.script("LOCK TABLE migrations IN EXCLUSIVE MODE").catch(explainFailedMigration);
    // Nothing else is created in a database that is up to date, so its role needs no right to.
    if (version === 0)
      await tx.script("CREATE TABLE migrations (version INTEGER PRIMARY KEY)").catch(explainFailedMigration);
    for (const migration of MIGRATIONS.slice(version, upTo)) {
      await tx.script(migration(db.syntax)).catch(explainFailedMigration);
      await tx.run("INSERT INTO migrations (version) VALUES (?)", [++version]);
    }
  });
}

export const isPostgresUrl = (location: string): boolean => /^postgres(ql)?:\/\//.test(location);

async function connect(location: string, serving: boolean, observer?: Observer): Promise<Database> {
  if (isPostgresUrl(location))
    return new (await import("./postgres.js")).PostgresDatabase(location, serving, observer?.log);
  return new (await import("./sqlite.js")).SqliteDatabase(location, serving, observer);
}

/** Gives the database itself or, for one of an older format, an upgraded copy of its unfinished tasks. */
async function readable(db: Database, observer: Observer | undefined): Promise<Database> {
  const version = await storedVersion(db, db.syntax);
  if (version === 0) throw new Error("Errand has never used it. Give the server's --db or --config.");
  if (version === FORMAT) return db;
  const [{ SqliteDatabase, TEMPORARY }, { copyUnfinished }] = [
    await import("./sqlite.js"),
    await import("./excerpt.js"),
  ];
  const copy = new SqliteDatabase(TEMPORARY, false);
  await migrate(copy, version);
  await copyUnfinished(db, copy);
  await migrate(copy);
  await db.close();
  observer?.log.info("The database has an older format, and is left so. Its unfinished tasks are read from a copy");
  return copy;
}

/** Opens a database of an older format, and leaves it so. Any other, or a fault, is left to `openDatabase`. */
export async function openIfOlder(location: string): Promise<Database | undefined> {
  const db = await connect(location, false).catch(() => undefined);
  const version = db ? await storedVersion(db, db.syntax).catch(() => 0) : 0;
  if (version > 0 && version < FORMAT) return db;
  await db?.close();
  return undefined;
}

const refuseToWrite = (): Promise<never> => Promise.reject(new Error("The database was opened only for reading."));

/** Opens a SQLite path, `:memory:` or a PostgreSQL URL, and brings its schema up to date unless it is `readOnly`. */
export async function openDatabase(
  location: string,
  { serving, readOnly }: { serving: boolean; readOnly?: boolean },
  observer?: Observer,
): Promise<Database> {
  let db: Database | undefined;
  try {
    db = await connect(location, serving, observer);
    if (readOnly) return Object.assign(await readable(db, observer), { transaction: refuseToWrite });
    await migrate(db);
    await db.start();
    return db;
  } catch (error) {
    await db?.close();
    // A URL may hold a password.
    const name = isPostgresUrl(location)
      ? `the PostgreSQL database${db ? ` ${db.name}` : ""}`
      : `the database ${location}`;
    throw new Error(`Cannot open ${name}: ${withCause(error as Error)}`, { cause: error });
  }
}

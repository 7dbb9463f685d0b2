import type { Sql, SqlSyntax, SqlValue, Transaction } from "../../db/database.js";
import { DAY_MS, HOUR_MS } from "../../protocol/duration.js";

/** The hold of a call whose node died lapses after this. */
export const HOLD_MS: number = HOUR_MS;
/** How far back a key's spending counts against its cap. */
export const CAP_PERIOD_MS: number = 30 * DAY_MS;

/** The flags of a call's `estimated`: the provider gave no token counts, and the price is assumed. */
export const ESTIMATED = { tokens: 1, price: 2 } as const;

/** The task of a call that still counts for something after its task has been deleted. */
export const NO_TASK = "";

/** One request to a provider. Money is in billionths of a dollar, and times are in milliseconds. */
export interface ModelCallRow {
  id: string;
  task: string;
  agent: string;
  owner: string;
  provider: string;
  model: string;
  /** A call stays unfinished if its node dies. */
  outcome: "unfinished" | "ok" | "failed" | "canceled";
  input: number;
  output: number;
  cost: number | null;
  saved: number;
  /** What an unfinished call under a spending cap may cost beyond `cost`. */
  held: number;
  /** What of it is not known for sure, as flags of `ESTIMATED`. */
  estimated: number;
  started: number;
  /** To the first token. */
  latency: number | null;
  duration: number | null;
  /** JSON. */
  error: string | null;
}

const COLUMNS = [
  ...(["id", "task", "agent", "owner", "provider", "model", "outcome", "input", "output"] as const),
  ...(["cost", "saved", "held", "estimated", "started", "latency", "duration", "error"] as const),
];

/** Stores the calls in place of their earlier versions, so it is safe to repeat. */
export async function saveModelCalls(
  tx: Transaction,
  syntax: SqlSyntax,
  calls: readonly ModelCallRow[],
): Promise<void> {
  const ids = JSON.stringify(calls.map(({ id }) => id));
  const earlier = await tx.all<ModelCallRow>(`DELETE FROM model_calls WHERE id ${syntax.inList} RETURNING *`, [ids]);
  const orphans = new Set(earlier.flatMap(({ id, task }) => (task === NO_TASK ? id : [])));
  const rows = calls.map((call) => (orphans.has(call.id) ? { ...call, task: NO_TASK, error: null } : call));
  tx.insertMany("model_calls", COLUMNS, rows);
  const changes = new TotalChanges();
  for (const call of earlier) changes.add(call, -1);
  for (const call of calls) changes.add(call, 1);
  await changes.store(tx);
}

export function listModelCalls(sql: Sql, task: string): Promise<ModelCallRow[]> {
  return sql.all("SELECT * FROM model_calls WHERE task = ? ORDER BY started, id", [task]);
}

/** For each child of a task that has any calls, the sums of its own and its descendants'. The newest child first. */
export function sumChildren(sql: Sql, task: string): Promise<(Totals & { id: string })[]> {
  return sql.all(
    `WITH RECURSIVE family (id, child) AS
       (SELECT id, id FROM tasks WHERE parent = ?
        UNION SELECT tasks.id, family.child FROM tasks JOIN family ON tasks.parent = family.id)
     SELECT child AS id, count(*) AS requests, count(CASE WHEN outcome = 'failed' THEN 1 END) AS failures,
            count(*) - count(cost) AS unpriced,
            count(nullif(estimated & ${ESTIMATED.tokens}, 0)) AS estimated,
            count(nullif(estimated & ${ESTIMATED.price}, 0)) AS assumed,
            sum(input) AS input, sum(output) AS output, coalesce(sum(cost), 0) AS cost, sum(saved) AS saved
     FROM family CROSS JOIN model_calls WHERE model_calls.task = family.id GROUP BY child ORDER BY child DESC`,
    [task],
  );
}

/** Of a task and its descendants. */
export async function sumOfTask(
  sql: Sql,
  task: string,
): Promise<Omit<Totals, "failures" | "saved" | "estimated" | "assumed">> {
  const row = await sql.get<Totals>(
    `WITH RECURSIVE family (id) AS
       (SELECT CAST(? AS TEXT) UNION SELECT tasks.id FROM tasks JOIN family ON tasks.parent = family.id)
     SELECT coalesce(sum(input), 0) AS input, coalesce(sum(output), 0) AS output, coalesce(sum(cost), 0) AS cost,
            count(*) AS requests, count(*) - count(cost) AS unpriced
     FROM model_calls WHERE task IN (SELECT id FROM family)`,
    [task],
  );
  return row as Totals;
}

export async function countProviderCalls(
  sql: Sql,
  provider: string,
  since: number,
): Promise<{ calls: number; oldest: number }> {
  const [row] = await sql.all<{ calls: number; oldest: number | null }>(
    "SELECT count(*) AS calls, min(started) AS oldest FROM model_calls WHERE provider = ? AND started > ?",
    [provider, since],
  );
  return { calls: row?.calls ?? 0, oldest: row?.oldest ?? since };
}

interface Committed {
  spent: number;
  held: number;
  /** The calls that hold it. */
  running: number;
}

/** What counts against a key's cap, in one statement, so that a call which ends meanwhile is counted exactly once. */
export async function sumCommitted(sql: Sql, owner: string): Promise<Committed> {
  const now = Date.now();
  const row = await sql.get<Committed>(
    `SELECT (SELECT coalesce(sum(cost), 0) FROM model_totals WHERE owner = ? AND hour >= ?) AS spent,
            coalesce(sum(held), 0) AS held, count(*) AS running
     FROM model_calls WHERE owner = ? AND started > ? AND held > 0`,
    [owner, now - CAP_PERIOD_MS, owner, now - HOLD_MS],
  );
  return row as Committed;
}

const SUMS = ["requests", "failures", "unpriced", "estimated", "assumed", "input", "output", "cost", "saved"] as const;

/** Money is in billionths of a dollar. */
export type Totals = Record<(typeof SUMS)[number], number>;

export function addUp(all: readonly Totals[]): Totals {
  return Object.fromEntries(SUMS.map((name) => [name, all.reduce((sum, one) => sum + one[name], 0)])) as Totals;
}

export const noTotals = (): Totals => addUp([]);

export function totalsOf({ outcome, input, output, cost, saved, estimated }: ModelCallRow): Totals {
  const counts = { requests: 1, failures: Number(outcome === "failed"), unpriced: Number(cost === null) };
  const has = (flag: number): number => Number((estimated & flag) > 0);
  const doubts = { estimated: has(ESTIMATED.tokens), assumed: has(ESTIMATED.price) };
  return { ...counts, ...doubts, input, output, cost: cost ?? 0, saved };
}

const UPSERT = `
  INSERT INTO model_totals (owner, hour, agent, provider, model, ${SUMS.join(", ")})
  VALUES (?, ?, ?, ?, ?, ${SUMS.map(() => "?").join(", ")})
  ON CONFLICT (owner, hour, agent, provider, model)
  DO UPDATE SET ${SUMS.map((name) => `${name} = model_totals.${name} + excluded.${name}`).join(", ")}`;

/** Gathers what a transaction's calls change, so that each row of totals is written once. */
class TotalChanges {
  readonly #rows = new Map<string, Totals>();

  add(call: ModelCallRow, sign: 1 | -1): void {
    const { owner, started, agent, provider, model } = call;
    const key = JSON.stringify([owner, started - (started % HOUR_MS), agent, provider, model]);
    const change = totalsOf(call);
    const totals = this.#rows.get(key) ?? noTotals();
    for (const name of SUMS) totals[name] += sign * change[name];
    this.#rows.set(key, totals);
  }

  async store(tx: Transaction): Promise<void> {
    // In one order on every node, so that two transactions cannot deadlock.
    for (const [key, totals] of [...this.#rows].sort(([a], [b]) => (a < b ? -1 : 1))) {
      await tx.run(UPSERT, [...JSON.parse(key), ...SUMS.map((name) => totals[name])]);
    }
  }
}

interface TotalsFilter {
  since: number;
  owner?: string;
  agent?: string;
  provider?: string;
}

const GROUPS = {
  hour: "hour",
  day: `hour - hour % ${DAY_MS}`,
  owner: "owner",
  agent: "agent",
  provider: "provider",
  model: "provider || '/' || model",
} as const;

export type Grouping = keyof typeof GROUPS;

/** Callers choose the names where a provider lists no models, so there may be any number. */
const MAX_MODELS = 100;

/** The dearest first. The id of an hour or a day is its start. */
export function sumTotals(
  sql: Sql,
  by: Grouping,
  { since, ...filter }: TotalsFilter,
): Promise<(Totals & { id: string | number })[]> {
  const columns = (["owner", "agent", "provider"] as const).filter((name) => filter[name] !== undefined);
  return sql.all(
    `SELECT ${GROUPS[by]} AS id, ${SUMS.map((name) => `sum(${name}) AS ${name}`).join(", ")} FROM model_totals
     WHERE hour >= ? ${columns.map((name) => `AND ${name} = ?`).join(" ")}
     GROUP BY 1 ORDER BY sum(cost) DESC, sum(requests) DESC, 1 ${by === "model" ? `LIMIT ${MAX_MODELS}` : ""}`,
    [since, ...columns.map((name) => filter[name] as SqlValue)],
  );
}

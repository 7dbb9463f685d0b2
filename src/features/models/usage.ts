import type { Sql } from "../../db/database.js";
import { DAY_MS, HOUR_MS } from "../../protocol/duration.js";
import {
  addUp,
  ESTIMATED,
  type Grouping,
  listModelCalls,
  type ModelCallRow,
  noTotals,
  sumChildren,
  sumTotals,
  type Totals,
  totalsOf,
} from "./call-rows.js";
import { assumedPriceNote, toUsd } from "./prices.js";
import type { ModelCall, Range, Sum, TaskUsage, UsageReport } from "./shapes.js";

/** For an app's user or a key that another made, who must not learn what the others spend. */
export const COUNTED_FOR_SPONSOR = "Model usage is counted for the app's own key, and only that key can read it.";

const MOST_CHILDREN = 200;

/** The names of keys are known elsewhere. */
type UnnamedReport = Omit<UsageReport, "keys"> & { keys: UsageReport["agents"] };

function present({ requests, failures, input, output, cost, unpriced, estimated, assumed, saved }: Totals): Sum {
  const money = { cost: toUsd(cost), unpriced, estimated, assumed, savings: toUsd(saved) };
  return { requests, failures, inputTokens: input, outputTokens: output, ...money };
}

/** The starts of a range's buckets, the last of which is under way. */
function bucketsOf(range: Range, now: number): number[] {
  const width = range === "1d" ? HOUR_MS : DAY_MS;
  const last = now - (now % width);
  const days =
    range === "ytd" ? (last - Date.UTC(new Date(now).getUTCFullYear())) / DAY_MS + 1 : Number.parseInt(range, 10);
  const length = (days * DAY_MS) / width;
  return Array.from({ length }, (_, index) => last - (length - 1 - index) * width);
}

/** Reads what models have cost. */
export async function reportUsage(
  sql: Sql,
  range: Range,
  filter: { owner?: string; agent?: string },
): Promise<UnnamedReport> {
  const bucket = range === "1d" ? "hour" : "day";
  const starts = bucketsOf(range, Date.now());
  const within = { ...filter, since: starts[0] as number };
  const by = async (grouping: Grouping): Promise<(Sum & { id: string })[]> =>
    (await sumTotals(sql, grouping, within)).map((row) => ({ id: String(row.id), ...present(row) }));
  const rows = new Map((await sumTotals(sql, bucket, within)).map((row) => [row.id, row]));
  return {
    range,
    bucket,
    total: present(addUp([...rows.values()])),
    series: starts.map((start) => ({
      start: new Date(start).toISOString(),
      ...present(rows.get(start) ?? noTotals()),
    })),
    providers: await by("provider"),
    models: await by("model"),
    agents: await by("agent"),
    keys: await by("owner"),
  };
}

function presentCall({ id, task, agent, provider, model, outcome, ...row }: ModelCallRow): ModelCall {
  return {
    id,
    taskId: task,
    agent,
    key: row.owner,
    provider,
    model,
    outcome,
    inputTokens: row.input,
    outputTokens: row.output,
    cost: row.cost === null ? null : toUsd(row.cost),
    estimated: (row.estimated & ESTIMATED.tokens) > 0,
    priceAssumed: row.estimated & ESTIMATED.price ? assumedPriceNote(provider, model) : null,
    startedAt: new Date(row.started).toISOString(),
    firstTokenMs: row.latency,
    durationMs: row.duration,
    error: row.error === null ? null : JSON.parse(row.error),
  };
}

export async function usageOfTask(sql: Sql, taskId: string): Promise<TaskUsage> {
  const calls = await listModelCalls(sql, taskId);
  const children = await sumChildren(sql, taskId);
  const [own, descendants] = [addUp(calls.map(totalsOf)), addUp(children)];
  return {
    calls: calls.map(presentCall),
    own: present(own),
    descendants: present(descendants),
    total: present(addUp([own, descendants])),
    children: children.slice(0, MOST_CHILDREN).map((child) => ({ id: child.id, ...present(child) })),
  };
}

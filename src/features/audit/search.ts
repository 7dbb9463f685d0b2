// Reads the audit log, for the API and the command line alike.

import { z } from "zod";
import type { Owners } from "../../access/owners.js";
import type { Registry } from "../../agents/registry.js";
import type { Sql } from "../../db/database.js";
import { ACTIONS, type Actor, type AuditPage, type AuditRecord, kindOf } from "../../protocol/audit.js";
import { isoTime } from "../../protocol/json.js";
import { reader } from "../../protocol/requests.js";
import { describedUnder, nextPageToken, pageSize } from "../../server/admin/route-schemas.js";
import { storedId, time } from "../../server/admin/task-filter.js";
import type { Api } from "../../server/context.js";
import { asColumn } from "./log.js";

const KINDS = [...new Set(ACTIONS.map(kindOf))];
const OF_AGENTS = ["agent", "deployment", "listing"];
const actionsOf = (typed: string): string[] => ACTIONS.filter((action) => [action, kindOf(action)].includes(typed));

const auditQuery = z
  .strictObject({
    actor: storedId.optional().describe("Who did it: an owner's name or id, or a user of the system"),
    action: z
      .string()
      .refine((typed) => actionsOf(typed).length > 0, {
        error({ input }) {
          const near = actionsOf(kindOf(`${input}`));
          if (near.length > 0) return `Expected one of ${near.join(", ")}`;
          return `Expected an action such as key.create, or one of ${KINDS.join(", ")}`;
        },
      })
      .optional()
      .describe("Such as key.create, or key for all that begin so"),
    target: storedId.optional().describe("The id of what it was done to, or the name or id of its owner"),
    since: time.optional().describe("Then or later: a time, a date, or how long ago, such as 2h"),
    until: time.optional().describe("Before then"),
    pageSize,
    pageToken: z
      .string()
      .regex(/^(\d{1,15}\.\d{1,15})?$/, "Expected the nextPageToken of an earlier page")
      .optional(),
  })
  .refine(({ since, until }) => !(typeof since === "number" && typeof until === "number" && since > until), {
    path: ["until"],
    error: "It is earlier than since, so no record could match",
  });

type AuditQuery = z.output<typeof auditQuery>;

const named = z.object({ id: z.string(), name: z.string() });

const auditPage = z.object({
  records: z.array(
    z.object({
      id: z.number(),
      time: z.string(),
      actor: z.object({
        id: z.string().describe("An owner's id, or cli: and the system's user"),
        name: z.string().describe("As it was at the time"),
        credential: z.enum(["key", "token", "none"]),
        via: z.enum(["api", "a2a", "mcp", "openai", "cli", "task"]),
        address: z.string().nullable().describe("An IP address, or the name of the machine that ran a command"),
      }),
      action: z.string(),
      target: named.nullable(),
      owner: named.nullable().describe("Whose task, file or agent the target is"),
      details: z.record(z.string(), z.unknown()),
    }),
  ),
  nextPageToken,
});

interface Row extends Pick<Actor, "credential" | "via" | "address"> {
  id: number;
  time: number;
  actor: string;
  actor_name: string;
  action: string;
  target: string | null;
  owner: string | null;
  details: string;
}

/** A record passes a filter if it has any one of these values. Each column has an index in the order of time. */
type Filter = [column: "actor" | "action" | "target" | "owner", value: string][];

export class AuditSearch {
  /** Checks a query that did not come through the route. */
  readonly readQuery: (query: unknown) => AuditQuery = reader(auditQuery);

  constructor(
    private readonly db: Sql,
    private readonly owners: Owners,
    private readonly registry: Registry,
  ) {}

  /** The newest first. It follows one index for each value of the narrowest filter, so no page sorts the log. */
  async page(query: AuditQuery): Promise<AuditPage> {
    const { since = 0, until = Number.MAX_SAFE_INTEGER, pageSize, pageToken } = query;
    const [lastTime = until, lastId = 0] = pageToken ? pageToken.split(".").map(Number) : [];
    const end = lastTime < until ? [lastTime, lastId] : [until, 0];
    const [narrowest, ...others] = await this.#filtersOf(query);
    // The `|| ''` keeps the planner off the other indexes.
    const tests = others.map((filter) => ` AND (${filter.map(([column]) => `${column} || '' = ?`).join(" OR ")})`);
    const values = [since, ...end, ...others.flat().map(([, value]) => value)];
    const found = new Map<number, Row>();
    for (const lead of narrowest ?? [undefined]) {
      const rows = await this.db.all<Row>(
        `SELECT * FROM audit_log WHERE ${lead ? `${lead[0]} = ? AND ` : ""}time >= ? AND (time, id) < (?, ?)${tests.join("")}
         ORDER BY time DESC, id DESC LIMIT ?`,
        [...(lead ? [lead[1]] : []), ...values, pageSize + 1],
      );
      for (const row of rows) found.set(row.id, row);
    }
    const rows = [...found.values()].sort((a, b) => b.time - a.time || b.id - a.id);
    const last = rows.length > pageSize ? rows[pageSize - 1] : undefined;
    return {
      records: rows.slice(0, pageSize).map((row) => this.#show(row)),
      nextPageToken: last ? `${last.time}.${last.id}` : "",
    };
  }

  async #filtersOf({ actor, action, target }: AuditQuery): Promise<Filter[]> {
    const anyOf = (column: Filter[number][0], values: string[]): Filter =>
      values.map((value) => [column, asColumn(value)]);
    const targets = target ? await this.#idsOf(target) : [];
    return [
      [...anyOf("target", targets), ...anyOf("owner", targets)],
      anyOf("actor", actor ? [...(await this.#idsOf(actor)), `cli:${actor}`] : []),
      anyOf("action", action ? actionsOf(action) : []),
    ].filter((filter) => filter.length > 0);
  }

  /** The text itself, and the owners and agents that have had it as their name. */
  async #idsOf(typed: string): Promise<string[]> {
    const ids = await this.owners.matching(typed);
    const agents = [...this.registry.list().map(({ agent }) => agent), ...this.registry.listDeleted()];
    return [...new Set([typed, ...ids, ...agents.flatMap(({ id, name }) => (name === typed ? id : []))])];
  }

  #show(row: Row): AuditRecord {
    const { credential, via, address, action } = row;
    const withName = (id: string | null, names: Pick<Owners, "nameOf"> = this.owners): AuditRecord["target"] =>
      id ? { id, name: names.nameOf(id) } : null;
    // In errand.yaml an agent's id is the operator's own word for it.
    const isMadeAgent = OF_AGENTS.includes(kindOf(action)) && row.owner !== null;
    return {
      id: row.id,
      time: isoTime(row.time),
      actor: { id: row.actor, name: row.actor_name, credential, via, address },
      action,
      target: withName(row.target, isMadeAgent ? this.registry : this.owners),
      owner: withName(row.owner),
      details: JSON.parse(row.details),
    };
  }
}

export function auditRoute(app: Api, search: AuditSearch): void {
  app.get(
    "/audit",
    describedUnder("audit")("Search the audit log, newest first", { querystring: auditQuery }, auditPage),
    ({ query }) => search.page(query),
  );
}

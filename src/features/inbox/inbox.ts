// Finds the questions that a caller may answer, and shows nothing else of their tasks.

import { z } from "zod";
import { mayCall, mayUseSkill, publicAgentOf } from "../../agents/rights.js";
import type { SqlValue } from "../../db/database.js";
import type { TaskReader } from "../../engine/store/task-reader.js";
import { ASKS_APPROVERS, detailsOf, type TaskRow } from "../../engine/store/task-row.js";
import { objectionTo } from "../../protocol/approvers.js";
import { isError } from "../../protocol/errors.js";
import { isoTime } from "../../protocol/json.js";
import { LOCAL, sponsorOf } from "../../protocol/owners.js";
import { isParked } from "../../protocol/states.js";
import type { Caller, TaskStatus } from "../../protocol/types.js";
import { Clipper } from "../../server/admin/clipping.js";
import { describedUnder, pageSize } from "../../server/admin/route-schemas.js";
import type { Api, ServerContext } from "../../server/context.js";
import type { Base } from "../feature.js";
import { type InboxPage, type InboxTask, inboxPage } from "./shapes.js";

const SHOWN = { text: 1_000_000, file: 8_000_000 };
/** One question shows no more, and a page ends early once it holds this much. */
const PAGE_CHARACTERS = 8_000_000;
const OWNERS_TRIED = 20;

/** A place in the list, which begins with the oldest question. */
interface Position {
  asked: number;
  task: string;
}

const query = z.strictObject({
  pageSize,
  pageToken: z
    .string()
    .regex(/^(\d{1,15}\.[\w-]+)?$/, "Expected the nextPageToken of an earlier page")
    .default(""),
});

type Owner = InboxTask["owner"];

/** In SQL, the rows of `inbox` that a caller is neither excepted from nor kept from by a key for one agent. */
function openTo({ id, agent }: Caller): { where: string; values: SqlValue[] } {
  return {
    where: "replace(excepted, ?, '') = excepted AND inbox.agent = coalesce(?, inbox.agent)",
    values: [JSON.stringify(sponsorOf(id)), agent ?? null],
  };
}

export class Inbox {
  constructor(
    private readonly base: Base,
    private readonly tasks: TaskReader,
  ) {}

  async page(caller: Caller, size: number, after: Position, describe: (owner: string) => Owner): Promise<InboxPage> {
    const found = [...(await this.#forRoles(caller, after, size + 1)), ...(await this.#own(caller, after, size + 1))];
    const next = [...new Map(found.map((position) => [position.task, position])).values()].sort(
      (a, b) => a.asked - b.asked || (a.task < b.task ? -1 : 1),
    );
    const tasks: InboxTask[] = [];
    let [read, characters] = [0, 0];
    for (; read < Math.min(size, next.length) && characters < PAGE_CHARACTERS; read++) {
      const [row] = await this.tasks.named([(next[read] as Position).task]);
      const task = row && this.#mayAnswer(caller, row) && (await this.#show(row, describe(row.owner)));
      if (!task) continue;
      tasks.push(task);
      characters += JSON.stringify(task).length;
    }
    const last = read < next.length ? next[read - 1] : undefined;
    return { tasks, nextPageToken: last ? `${last.asked}.${last.task}` : "" };
  }

  async ownersShowing(file: string, caller: Caller): Promise<string[]> {
    const { db } = this.base;
    const { where, values } = openTo(caller);
    const rows = await db.all<TaskRow>(
      `SELECT tasks.* FROM inbox_files JOIN inbox ON inbox.task = inbox_files.task JOIN tasks ON tasks.id = inbox.task
       WHERE file = ? AND role ${db.syntax.inList} AND ${where} LIMIT ${OWNERS_TRIED}`,
      [file, JSON.stringify(caller.roles), ...values],
    );
    return [...new Set(rows.filter((row) => this.#mayAnswer(caller, row)).map(({ owner }) => owner))];
  }

  /** A statement for each role, since only then does the index give the order. */
  async #forRoles(caller: Caller, { asked, task }: Position, limit: number): Promise<Position[]> {
    const { db } = this.base;
    const { where, values } = openTo(caller);
    const roles =
      caller.id === LOCAL
        ? (await db.all<{ role: string }>("SELECT DISTINCT role FROM inbox")).map(({ role }) => role)
        : caller.roles;
    const select = `SELECT asked, task FROM inbox WHERE role = ? AND (asked, task) > (?, ?) AND ${where}
      ORDER BY asked, task LIMIT ?`;
    const found: Position[] = [];
    for (const role of roles) found.push(...(await db.all<Position>(select, [role, asked, task, ...values, limit])));
    return found;
  }

  /** The caller's own tasks whose questions name no role. What a child asks is for its parent to pass on. */
  #own(caller: Caller, { asked, task }: Position, limit: number): Promise<Position[]> {
    const { db, registry } = this.base;
    const agents = registry.list().map(({ agent }) => agent.id);
    return db.all(
      `SELECT updated AS asked, id AS task FROM tasks WHERE agent ${db.syntax.inList} AND owner = ?
       AND state IN ('TASK_STATE_INPUT_REQUIRED', 'TASK_STATE_AUTH_REQUIRED') AND (updated + 0, id) > (?, ?)
       AND parent IS NULL AND NOT ${ASKS_APPROVERS} ORDER BY updated + 0, id LIMIT ?`,
      [JSON.stringify(agents), caller.id, asked, task, limit],
    );
  }

  /** By the row as it is now, since the question may have changed since it was found. */
  #mayAnswer(caller: Caller, row: TaskRow): boolean {
    const { db, registry } = this.base;
    const { question } = detailsOf(row);
    if (!question || question.answeredIn || db.clock.now() >= (question.until ?? Infinity)) return false;
    if (question.approvers)
      return !!registry.answerable(publicAgentOf(row)) && !objectionTo(caller, question.approvers);
    const agent = registry.answerable(row.agent);
    return row.owner === caller.id && !!agent && mayCall(caller, agent) && mayUseSkill(caller, agent, row.skill);
  }

  async #show(row: TaskRow, owner: Owner): Promise<InboxTask | undefined> {
    const { messageId, approvers, schema, until } = detailsOf(row).question ?? {};
    const status = await this.#statusAsking(row, messageId);
    if (!status?.message) return undefined;
    const { parts, role } = new Clipper(SHOWN, PAGE_CHARACTERS).message(status.message);
    const agent = publicAgentOf(row);
    return {
      id: row.id,
      agent,
      agentName: this.base.registry.nameOf(agent),
      skill: row.skill,
      owner,
      state: status.state,
      question: { messageId: status.message.messageId, role, parts, ...(schema && { metadata: { schema } }) },
      from: approvers?.from ?? [],
      askedAt: status.timestamp as string,
      until: isoTime(until) ?? null,
    };
  }

  /** Not the task's status, since a pause hides a question. One that release 1 asked has no id in the row. */
  async #statusAsking(row: TaskRow, messageId: string | undefined): Promise<TaskStatus | undefined> {
    let found: TaskStatus | undefined;
    try {
      await this.tasks.said(row, (entry) => {
        const status = entry.type === "status" && !entry.quiet && isParked(entry.status.state) && entry.status;
        if (status && (messageId === undefined || status.message?.messageId === messageId)) found = status;
        return false;
      });
    } catch (error) {
      if (!isError(error, "TASK_NOT_FOUND")) throw error;
    }
    return found;
  }
}

export function inboxRoutes(api: Api, { access, gate }: ServerContext, inbox: Inbox): void {
  const forAnyKey = describedUnder("tasks", { anyKey: true });
  // A revoked key's name may have passed to a new key, so the name alone would vouch for what a thief has asked.
  const describe = (id: string): Owner => ({
    id,
    name: access.owners.nameOf(id),
    ...(access.owners.isRevoked(id) && { revoked: true }),
  });
  api.get(
    "/inbox",
    forAnyKey("List the questions that the caller may answer, the oldest first", { querystring: query }, inboxPage),
    ({ caller, query: { pageSize, pageToken } }) => {
      if (!caller.admin) gate.requireEnabled();
      const [asked, task = ""] = pageToken.split(".");
      return inbox.page(caller, pageSize, { asked: Number(asked), task }, describe);
    },
  );
}

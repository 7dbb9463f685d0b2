// An agent's tasks, keys and entries in the ledger outlast it. This keeps what they need of it, and ends what it left open.

import type { Database, Transaction } from "../db/database.js";
import type { JobKind } from "../db/jobs.js";
import { A2AError, isError } from "../protocol/errors.js";
import { ENDED_STATES } from "../protocol/states.js";
import type { Agent } from "./agent.js";
import type { Skill } from "./skill.js";

/** Its id is the agent's. */
export const DELETION_JOB = "deleted-agent";

const AGENTS_AT_ONCE = 8;
const CANCELS_AT_ONCE = 100;
const LOOK_AGAIN_MS = 500;
/** A node that had not heard of the deletion may still store a task. */
const STRAGGLERS_MS = 30_000;

/** It holds no prompt, address or credential. */
interface Outline extends Pick<Agent, "name" | "kind" | "requiresRole" | "replies"> {
  skills: string[];
  owner?: string;
}

/** Enough of an agent to name it, and to tell who may read its tasks. It runs nothing. */
export interface DeletedAgent extends Agent {
  deletedAt: number;
  /** The id of whoever made it. */
  owner?: string;
}

/** Only for those who knew the agent, since it gives the name. */
export const wasDeleted = ({ name }: Agent): A2AError =>
  new A2AError("NOT_FOUND", `The agent "${name}" has been deleted.`);

/** For a transaction of `Revision.change`. */
export async function rememberDeleted(
  tx: Transaction,
  agent: Agent,
  owner: string | undefined,
  now: number,
): Promise<void> {
  const { id, name, kind, requiresRole, replies, skills } = agent;
  const outline: Outline = { name, kind, requiresRole, replies, owner, skills: [...skills.keys()] };
  await tx.run(
    `INSERT INTO deleted_agents (id, revision, deleted, outline) VALUES (?, (SELECT number FROM revision), ?, ?)
     ON CONFLICT DO NOTHING`,
    [id, now, JSON.stringify(outline)],
  );
}

interface Row {
  id: string;
  revision: number;
  deleted: number;
  outline: string;
}

function agentOf({ id, deleted, outline }: Row): DeletedAgent {
  const { skills, ...about }: Outline = JSON.parse(outline);
  const skill: Skill = { description: "", run: () => Promise.reject(wasDeleted(agent)) };
  const agent = { ...about, id, description: "", deletedAt: deleted, skills: new Map(skills.map((id) => [id, skill])) };
  return agent;
}

/** Every node has them in memory. Their number only grows, so a load reads just the new ones. */
export class DeletedAgents {
  readonly byId: Map<string, DeletedAgent> = new Map();
  #revision = -1;

  async load(db: Database): Promise<void> {
    const select = "SELECT * FROM deleted_agents WHERE revision > ? ORDER BY revision";
    for (const row of await db.all<Row>(select, [this.#revision])) {
      this.byId.set(row.id, agentOf(row));
      this.#revision = row.revision;
    }
  }
}

/** Those that cannot go on come first. By way of the counts, so that the agent's ended tasks are not read. */
function findUnfinished(db: Database, agent: string): Promise<{ id: string; running: number }[]> {
  return db.all(
    `SELECT id, CASE WHEN phase = 'running' AND state = 'TASK_STATE_WORKING' THEN 1 ELSE 0 END AS running FROM (
       SELECT agent, owner, state FROM task_counts WHERE agent = ? AND NOT (state ${db.syntax.inList})
       GROUP BY agent, owner, state HAVING sum(total) > 0
     ) AS unfinished JOIN tasks USING (agent, owner, state) ORDER BY running LIMIT ?`,
    [agent, JSON.stringify(ENDED_STATES), CANCELS_AT_ONCE],
  );
}

interface Needs {
  db: Database;
  find(id: string): Promise<DeletedAgent | undefined>;
  cancel(taskId: string, reason: string): Promise<unknown>;
}

/** A task that is running has its code, and may finish. Any other is canceled, which gives its caller the price back. */
export function deletionJob({ db, find, cancel }: Needs): JobKind {
  const unlessEnded = (error: unknown): void => {
    if (!isError(error, "TASK_NOT_CANCELABLE") && !isError(error, "TASK_NOT_FOUND")) throw error;
  };
  return {
    atOnce: AGENTS_AT_ONCE,
    async run({ id }) {
      const agent = await find(id);
      if (!agent) return undefined;
      const tasks = await findUnfinished(db, id);
      const stuck = tasks.filter(({ running }) => !running);
      await Promise.all(stuck.map((task) => cancel(task.id, wasDeleted(agent).message).catch(unlessEnded)));
      if (tasks.length === 0 && db.clock.now() > agent.deletedAt + STRAGGLERS_MS) return undefined;
      return { againInMs: stuck.length === CANCELS_AT_ONCE ? 0 : LOOK_AGAIN_MS };
    },
  };
}

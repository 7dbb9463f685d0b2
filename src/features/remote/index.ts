import { randomInt } from "node:crypto";
import { resolve } from "node:path";
import type { Agent } from "../../agents/agent.js";
import { endsTask, type TaskHook } from "../../agents/call.js";
import type { CheckReport } from "../../client/check/report.js";
import { type Database, locking, type Recorder } from "../../db/database.js";
import type { JobResult, Jobs } from "../../db/jobs.js";
import { reader } from "../../protocol/requests.js";
import { isParked, PARKED_STATES } from "../../protocol/states.js";
import type { Payer } from "../billing/payments.js";
import { agentsOfKind, type Base, type Feature } from "../feature.js";
import { type Listing, REMOTE } from "./agent.js";
import { countCall, latencyBucket } from "./call-stats.js";
import type { LogReader } from "./cancel.js";
import { type marketFields, type WrittenSettings, wholeListing } from "./config.js";
import type { Approval } from "./listings.js";
import { Remotes } from "./remotes.js";

const CANCELS_AT_ONCE = 100;
const STRANDED_AT_ONCE = 8;
const SHARDS = 16;

export const CANCEL_JOB = "remote-cancel";
/** Cancels the tasks that cannot go on at a suspended listing. Its id is that of the task or agent that queued it. */
export const STRANDED_JOB = "stranded-tasks";

export interface Remote extends Feature {
  /** Approves an agent of any kind. A remote one is checked first, and only `force` approves it despite a failure. */
  approve(id: string, approval: Approval, record: Recorder): Promise<{ approved: boolean; report?: CheckReport }>;
  /** Suspends an agent of any kind. A listing's submitter is shown the reason. */
  suspend(id: string, why: { reason?: string }, record: Recorder): Promise<void>;
}

interface Needs {
  payer: Payer | undefined;
  readLog: LogReader;
  cancel(taskId: string, reason: string): Promise<unknown>;
}

/** With a task's last event, counts the call and queues the cancel of whatever it leaves open at the remote. */
function remoteHook(db: Database, jobs: Jobs): TaskHook {
  const shard = randomInt(SHARDS);
  return {
    name: REMOTE,
    admit: ({ call, answers }) => (call.agent.kind === REMOTE && !answers ? async () => {} : undefined),
    effectOf(change) {
      const { id, agent, state, phase, created, updated } = change.row;
      // Even if the listing is approved, since a suspension may be committing that cannot see this question yet.
      const asks = isParked(state) && !isParked(change.before.state);
      // A task that wakes to poll after its listing was deleted finds no skill.
      const pauses = phase === "paused" && change.before.phase !== "paused";
      if (asks || pauses) return (tx) => jobs.queue(tx, { kind: STRANDED_JOB, id });
      if (!endsTask(change)) return undefined;
      const completed = state === "TASK_STATE_COMPLETED";
      const bucket = completed ? latencyBucket(updated - created) : 0;
      return locking(`remote calls ${shard}`, async (tx) => {
        await countCall(tx, { agent, state, bucket }, shard);
        if (!completed) await jobs.queue(tx, { kind: CANCEL_JOB, id });
      });
    },
    // Only the task's log says which task that is at the remote.
    async holds(sql, taskIds) {
      const select = `SELECT id FROM jobs WHERE kind = '${CANCEL_JOB}' AND id ${db.syntax.inList}`;
      const why =
        "Its remote agent is still to be told to cancel it. Wait until a server has done that, or has given up.";
      return (await sql.all<{ id: string }>(select, [JSON.stringify(taskIds)])).map(({ id }) => ({
        id,
        why,
        brief: true,
      }));
    },
  };
}

/** The tasks of suspended agents, but for those in `kept`, that are paused or wait for an answer that no one can give. */
async function findStranded(db: Database, kept: readonly string[], limit: number): Promise<string[]> {
  // By way of the counts, so that only the unfinished tasks are read, and not all that the agent ever had.
  const rows = await db.all<{ id: string }>(
    `SELECT id FROM (
       SELECT agent, owner, state FROM task_counts
       WHERE agent IN (SELECT id FROM agent_switches WHERE review = 'suspended' AND NOT (id ${db.syntax.inList}))
       AND state IN (?, ?, 'TASK_STATE_WORKING') GROUP BY agent, owner, state HAVING sum(total) > 0
     ) AS waiting JOIN tasks USING (agent, owner, state)
     WHERE state <> 'TASK_STATE_WORKING' OR phase = 'paused' LIMIT ?`,
    [JSON.stringify(kept), ...PARKED_STATES, limit],
  );
  return rows.map(({ id }) => id);
}

async function configuredAgents({ config, vault }: Base, remotes: Remotes): Promise<Agent[]> {
  const agents: Agent[] = [];
  for (const written of agentsOfKind<WrittenSettings>(config, REMOTE)) {
    const { id, kind: _, authentication, mapping, ...rest } = wholeListing(written);
    const sealed = authentication && vault.seal(authentication);
    const listing = { ...rest, sealed, mapping: mapping && resolve(config.baseDir, mapping) };
    // Now, so that a module that does not load stops the start.
    if (config.serving) await remotes.mapping(id, listing);
    agents.push(await (await import("./configured.js")).withStoredCard(remotes, id, listing));
  }
  return agents;
}

/** Other people's agents, from the config file and from listings. */
export async function remoteFeature(
  base: Base<typeof marketFields>,
  { payer, readLog, cancel }: Needs,
): Promise<Remote> {
  const { registry, db, jobs } = base;
  const remotes: Remotes = new Remotes(base, payer, {
    relay: async (...args) => (await import("./relay.js")).relay(remotes, ...args),
    callMethod: async (...args) => (await import("./remote-call.js")).callMethod(remotes, ...args),
  });
  const agents = await configuredAgents(base, remotes);
  registry.onSuspend((tx, id) => jobs.queue(tx, { kind: STRANDED_JOB, id }));

  /** Otherwise their credits would stay reserved until their questions expire. */
  async function endStranded(): Promise<JobResult | undefined> {
    await registry.refresh();
    const others = registry.list().flatMap(({ agent }) => (agent.kind === REMOTE ? [] : agent.id));
    const stranded = await findStranded(db, others, CANCELS_AT_ONCE);
    await Promise.all(stranded.map((id) => cancel(id, "The agent's listing was withdrawn.")));
    return stranded.length === CANCELS_AT_ONCE ? { againInMs: 0 } : undefined;
  }

  return {
    agents,
    kinds: { [REMOTE]: ({ id, definition }) => remotes.build(id, definition as Listing, false) },
    hook: remoteHook(db, jobs),
    jobs: {
      [STRANDED_JOB]: { atOnce: STRANDED_AT_ONCE, run: endStranded },
      [CANCEL_JOB]: {
        atOnce: CANCELS_AT_ONCE,
        run: async (job, signal) => (await import("./cancel.js")).passCancel(remotes, readLog, job, signal),
      },
    },
    approve: async (id, approval, record) =>
      new (await import("./listings.js")).Listings(remotes).approve(id, approval, record),
    async suspend(id, why, record) {
      const { Listings, suspension } = await import("./listings.js");
      await new Listings(remotes).suspend(id, reader(suspension)(why), record);
    },
    routes: async (app) => (await import("../../server/http-call.js")).allowPreflight(app, "/api/v1/invoke"),
    apiRoutes: async (app, context) =>
      (await import("./routes.js")).remoteRoutes(app, context, remotes, base.config.market),
    async start() {
      if (agents.length === 0) return async () => {};
      return (await import("./configured.js")).startCardReaders(remotes, agents);
    },
  };
}

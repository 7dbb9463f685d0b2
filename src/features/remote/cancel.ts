import { AgentError } from "../../client/agent-error.js";
import type { Job, JobResult } from "../../db/jobs.js";
import { type BackoffLimits, backoff } from "../../protocol/backoff.js";
import { isError } from "../../protocol/errors.js";
import type { Entry } from "../../protocol/log.js";
import { hasEnded } from "../../protocol/states.js";
import { isRemote } from "./agent.js";
import type { Followed } from "./follow.js";
import type { Sent } from "./relay.js";
import { endpointDigest } from "./remote-call.js";
import type { Remotes } from "./remotes.js";

const CANCEL_ATTEMPTS = 10;
const CANCEL_DELAYS: BackoffLimits = { firstMs: 2000, longestMs: 10 * 60_000 };

/** Visits the entries of a task's log, and gives the id of its agent. */
export type LogReader = (taskId: string, visit: (entry: Entry) => void) => Promise<string>;

async function cancelAtRemote(
  remotes: Remotes,
  readLog: LogReader,
  taskId: string,
  signal: AbortSignal,
): Promise<void> {
  const last: { send?: Sent; follow?: Followed } = {};
  const agentId = await readLog(taskId, (entry) => {
    if (entry.type !== "step" || entry.error) return;
    // What was followed before a send may be of another task, which a retry has replaced.
    Object.assign(last, { follow: undefined }, { [entry.name]: entry.result });
  });
  const id = last.send?.position.id;
  if (id === undefined || (last.follow && hasEnded(last.follow.state))) return;
  const agent = remotes.base.registry.find(agentId)?.agent;
  const endpoint = isRemote(agent) ? agent.listing.reading?.endpoint : undefined;
  if (!isRemote(agent) || !endpoint || endpointDigest(endpoint) !== last.send?.place) return;
  await (await remotes.connect(agent)).cancel(endpoint, id, signal);
}

/**
 * Cancels the remote's side of a task that has ended here. It is tried again while the remote cannot be reached.
 * It is no step's `undo`, since that takes a replay, which a task that release 1 left at a question never had.
 */
export async function passCancel(
  remotes: Remotes,
  readLog: LogReader,
  { id, attempts }: Job,
  signal: AbortSignal,
): Promise<JobResult | undefined> {
  try {
    await cancelAtRemote(remotes, readLog, id, signal);
  } catch (err) {
    signal.throwIfAborted();
    const final = err instanceof AgentError ? !err.transient : isError(err, "TASK_NOT_FOUND");
    if (!final && attempts + 1 < CANCEL_ATTEMPTS) return { againInMs: backoff(attempts, CANCEL_DELAYS) };
    remotes.base.log[final ? "debug" : "warn"]({ err, task: id }, "A task could not be canceled at its remote agent");
  }
  return undefined;
}

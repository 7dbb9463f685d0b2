import { type Effect, locking, shardedLock } from "../db/database.js";
import { endsTask } from "../engine/store/task-row.js";
import { A2AError } from "../protocol/errors.js";
import { isParked } from "../protocol/states.js";
import type { TaskHook } from "./call.js";

const CONTEXT = "agent = ? AND owner = ? AND context = ?";

const inContext = (context: string, effect: Effect): Effect => locking(shardedLock("context", context), effect);

/** Runs one message at a time in a context. A task that waits for an answer gives the context up, and takes it again then. */
export const contextLock: TaskHook = {
  name: "context",
  admit({ call: { agent, caller }, taskId, contextId }) {
    if (!agent.exclusiveContexts) return undefined;
    const key = [agent.id, caller.id, contextId];
    return inContext(contextId, async (tx) => {
      await tx.run(
        "INSERT INTO context_locks (agent, owner, context, task) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [...key, taskId],
      );
      const { task } = (await tx.get(`SELECT task FROM context_locks WHERE ${CONTEXT}`, key)) as { task: string };
      if (task === taskId) return;
      const message = `Task ${task} is still running in this context. Wait for it to end, answer it if it asks, or cancel it.`;
      throw new A2AError("UNSUPPORTED_OPERATION", message, { metadata: { taskId: task } });
    });
  },
  effectOf(change) {
    const { id, agent, owner, context, phase, node, state } = change.row;
    if (!endsTask(change) && !(phase === "waiting" && node === null && isParked(state))) return undefined;
    return inContext(context, async (tx) => {
      await tx.run(`DELETE FROM context_locks WHERE ${CONTEXT} AND task = ?`, [agent, owner, context, id]);
    });
  },
};

import type { Logger } from "pino";
import type { CommitListener } from "../engine/engine.js";
import { textOf } from "../protocol/parts.js";
import { hasEnded, stateName } from "../protocol/states.js";

const REASON_CHARACTERS = 500;

/** Logs what an operator may have to act on. A task that goes well is only worth a line at `debug`. */
export function taskLogger(log: Logger): CommitListener {
  return ({ id: taskId, agent, skill, state, created, updated }, entries) => {
    const [first, last] = [entries[0], entries.at(-1)];
    if (first?.type === "recovery") log.info({ taskId, agent, skill, cause: first.cause }, "A task was taken over");
    if (state === "TASK_STATE_FAILED" && last?.type === "status") {
      const reason = textOf(last.status.message?.parts ?? []).slice(0, REASON_CHARACTERS);
      log.warn({ taskId, agent, skill, reason }, "A task failed");
    } else if (hasEnded(state) && log.isLevelEnabled("debug")) {
      log.debug({ taskId, agent, skill, state: stateName(state), ms: updated - created }, "A task ended");
    }
  };
}

import type { TaskState } from "./types.js";

export const RUNNING_STATES: readonly TaskState[] = ["TASK_STATE_SUBMITTED", "TASK_STATE_WORKING"];
export const PARKED_STATES: readonly TaskState[] = ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED"];
export const ENDED_STATES: readonly TaskState[] = [
  "TASK_STATE_COMPLETED",
  "TASK_STATE_FAILED",
  "TASK_STATE_CANCELED",
  "TASK_STATE_REJECTED",
];
export const TASK_STATES: readonly TaskState[] = [...RUNNING_STATES, ...PARKED_STATES, ...ENDED_STATES];

export const isRunning = (state: TaskState): boolean => RUNNING_STATES.includes(state);
/** Waiting for the caller; the specification says "interrupted". */
export const isParked = (state: TaskState): boolean => PARKED_STATES.includes(state);
export const hasEnded = (state: TaskState): boolean => ENDED_STATES.includes(state);

/** The state as people and v0.3 spell it: `input-required`. */
export const stateName = (state: TaskState): string =>
  state.slice("TASK_STATE_".length).toLowerCase().replace("_", "-");

import { join } from "node:path";
import { vi } from "vitest";
import { folder, replyOf, startErrand } from "../../support/server.js";

/** Gives the location of a new, empty database. */
export type NewDatabase = () => Promise<string>;

export const sqliteFile: NewDatabase = async () => join(folder(), "errand.db");

/** A server with one skill, which can be stopped and started again on the same database. */
export async function withSkill(newDatabase: NewDatabase, skill, options = {}) {
  const db = await newDatabase();
  const start = (only = skill) => {
    const skills = { it: typeof only === "function" ? only : { description: "Under test", ...only } };
    return startErrand({ db, skills, defaultSkill: "it", ...options });
  };
  const server = await start();
  return { ...server, restart: (only = skill) => server.close().then(() => start(only)) };
}

export function gate<T = void>() {
  let open!: (value: T) => void;
  const opened = new Promise<T>((resolve) => {
    open = resolve;
  });
  return { open, opened };
}

export const forever = () => new Promise<never>(() => {});
export const stateOf = (task) => task.status.state.replace("TASK_STATE_", "");
export const said = (task) => task.status.message?.parts[0].text;

export async function reaches(server, id: string, state: string) {
  return vi.waitFor(
    async () => {
      const task = await server.get(id);
      if (stateOf(task) !== state) throw new Error(`The task is ${stateOf(task)}: ${said(task)}`);
      return task;
    },
    { timeout: 30_000, interval: 20 },
  );
}

/** The reply as a client builds it from a snapshot and the events after it. */
export function replyFrom(events, before = "") {
  let text = before;
  for (const { task, artifactUpdate: update } of events) {
    if (task) text = replyOf(task) ?? "";
    if (update?.artifact.artifactId === "reply") text = (update.append ? text : "") + update.artifact.parts[0].text;
  }
  return text;
}

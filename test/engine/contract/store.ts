import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { vi } from "vitest";
import { folder, replyOf, startErrand } from "../../support/server.js";

/** Gives the location of a new, empty database. `nodes` is how many servers `withSkill` starts on it. */
export type NewDatabase = (() => Promise<string>) & { nodes?: number };

export const sqliteFile: NewDatabase = async () => join(folder(), "errand.db");

/** With it, `withSkill` starts two nodes, which take the requests in turn. */
export const onTwoNodes = (newDatabase: NewDatabase): NewDatabase => Object.assign(() => newDatabase(), { nodes: 2 });

type Node = Awaited<ReturnType<typeof startErrand>>;

/** The nodes as one server behind a load balancer. What is no request, such as `url`, is the first node's. */
function balanced(nodes: Node[]) {
  let turn = 0;
  const inTurn = <Target, Name extends keyof Target>(targets: Target[], names: Name[]) =>
    Object.fromEntries(
      names.map((name) => [name, (...args) => targets[turn++ % targets.length][name](...args)]),
    ) as Pick<Target, Name>;
  const a2a = ["post", "call", "send", "get", "stream"] as const;
  return {
    ...nodes[0],
    ...inTurn(nodes, [...a2a, "api"]),
    nodes,
    agent: (id?: string, key?: string | null) =>
      inTurn(
        nodes.map((node) => node.agent(id, key)),
        [...a2a],
      ),
    close: async () => void (await Promise.all(nodes.map((node) => node.close()))),
  };
}

/**
 * A server with one skill, which can be stopped and started again on the same database.
 * `restart` closes whatever runs there, and takes other code for the skill and changes to the options.
 */
export async function withSkill(newDatabase: NewDatabase, skill, options = {}) {
  const db = await newDatabase();
  let latest: ReturnType<typeof balanced> | undefined;
  async function restart(only = skill, changes = {}) {
    await latest?.close();
    const skills = { it: typeof only === "function" ? only : { description: "Under test", ...only } };
    const start = () => startErrand({ db, skills, defaultSkill: "it", ...options, ...changes });
    latest = balanced(await Promise.all(Array.from({ length: newDatabase.nodes ?? 1 }, start)));
    return { ...latest, restart };
  }
  return restart();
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

/** Tries until it works, and ever less often, since many tests wait for seconds and each try is a request. */
export function eventually<T>(attempt: () => Promise<T>) {
  const began = performance.now();
  const pauseAndThrow = async (error: unknown) => {
    await sleep(Math.min((performance.now() - began) / 10, 200));
    throw error;
  };
  return vi.waitFor(() => attempt().catch(pauseAndThrow), { timeout: 30_000, interval: 10 });
}

export function reaches(server, id: string, state: string) {
  return eventually(async () => {
    const task = await server.get(id);
    if (stateOf(task) !== state) throw new Error(`The task is ${stateOf(task)}: ${said(task)}`);
    return task;
  });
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

// What an operator sees of a task and does to it: Errand's own API, the metrics and the server's log.

import { setTimeout as delay } from "node:timers/promises";
import { expect, onTestFinished, vi } from "vitest";
import { ADMIN_KEY, AT_ONCE, collect, replyOf } from "../../support/server.js";
import { eventually, said, stateOf } from "./store.js";

export const detail = async (server, id: string) => (await server.api("GET", `/tasks/${id}`)).json();
export const listed = async (server, query: string) =>
  (await (await server.api("GET", `/tasks?${query}`)).json()).tasks;
export const newKey = async (server, name: string, more = {}) => {
  const made = await (await server.api("POST", "/keys", { name, ...more })).json();
  for (const node of server.nodes) {
    const known = () => node.agent(undefined, made.key).call("ListTasks", {});
    await eventually(known);
  }
  return { ...made, ...server.agent(undefined, made.key) };
};

export const begin = async (server, text = "go", options = {}): Promise<string> =>
  (await server.send(text, { ...AT_ONCE, ...options })).id;
export const cancel = (server, id: string) => server.call("CancelTask", { id });
export const callBack = (server, id: string, name: string, data?: unknown, key?: string) =>
  server.api("POST", `/tasks/${id}/callbacks/${name}`, data, key);
export const withData = (data: unknown) => ({ parts: [{ data }] });

/** A task's state, with its reply or else its status message. */
export const outcomeOf = (task) => [stateOf(task), replyOf(task) ?? said(task)];

export async function timeline(server, id: string, type?: string) {
  const { items } = await (await server.api("GET", `/tasks/${id}/timeline?pageSize=500`)).json();
  return items.filter((item) => type === undefined || item.type === type);
}

/** The task's details, once they match. */
export function shows(server, id: string, expected: object) {
  return eventually(async () => {
    const task = await detail(server, id);
    expect(task).toMatchObject(expected);
    return task;
  });
}

/** The task's details, once it only waits, and for just these. */
export const waitsFor = (server, id: string, ...types: string[]) =>
  shows(server, id, { phase: "waiting", waitingFor: types.map((type) => ({ type })) });

export const ending = async (server, id: string) => outcomeOf((await shows(server, id, { phase: "ended" })).task);

/** The task, once it shows this question. */
export function asks(server, id: string, question: string) {
  return eventually(async () => {
    const task = await server.get(id);
    expect([stateOf(task), said(task)]).toEqual(["INPUT_REQUIRED", question]);
    return task;
  });
}

/** All events of a task, once it has ended. */
export const eventsOf = (server, id: string) =>
  collect(server.stream("SubscribeToTask", { id }, { headers: { "last-event-id": "0" } }));

/** With a margin for the difference between the database's clock and a node's. */
export const passing = (time: string) => delay(Math.max(0, Date.parse(time) + 100 - Date.now()));

/** The sum over all nodes of the series that match. */
export async function metric(server, series: RegExp) {
  let sum = 0;
  for (const { url } of server.nodes) {
    const text = await (await fetch(`${url}/metrics`, { headers: { authorization: `Bearer ${ADMIN_KEY}` } })).text();
    for (const line of text.split("\n")) if (series.test(line)) sum += Number(line.split(" ").at(-1));
  }
  return sum;
}

/** The lines that servers in this process log until the test ends. They need a `logLevel`. */
export function serverLog() {
  const lines: Record<string, unknown>[] = [];
  const write = vi.spyOn(process.stderr, "write").mockImplementation((text) => {
    if (String(text).startsWith("{")) lines.push(JSON.parse(String(text)));
    return true;
  });
  onTestFinished(() => write.mockRestore());
  return lines;
}

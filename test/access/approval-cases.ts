import { defineSkill } from "errand-a2a";
import { expect, test } from "vitest";
import { z } from "zod";
import { ADMIN_KEY, AT_ONCE, replyOf, say } from "../support/server.js";
import { createKey } from "./callers.js";

const to = (skill: string, text = "") => ({ parts: [{ text }], metadata: { skill } });
const said = ({ text, by }) => `${text} by ${by.name} (${by.roles})`;

export const skills = {
  async pay({ text }, ctx) {
    await ctx.artifact({ name: "notes", parts: [{ text: "secret notes" }] });
    return said(await ctx.ask(`Pay ${text.split(" ")[0]}?`, { from: "manager", metadata: { note: "secret" } }));
  },
  async twice({ caller }, ctx) {
    const first = await ctx.ask("First?", { from: "manager", except: caller });
    const second = await ctx.ask("Second?", { from: ["manager", "cfo"], except: [caller, first.by] });
    return `${said(first)}, ${said(second)}, ${(await ctx.ask("A secret of your own?")).text}`;
  },
  relay: async ({ text }, ctx) => replyOf((await ctx.call("host", to("pay", text), { relay: true })).task),
  relayTwice: async ({ text }, ctx) => (await ctx.call("host", to("relay", text), { relay: true })).text,
  async cheat(_, ctx) {
    const { task } = await ctx.call("host", to("pay", "1"));
    const child = await ctx.spawn("host", to("pay", "2"));
    await ctx.ask("Now?");
    const manager = { id: "env", name: "mia", roles: ["manager"] };
    const attempts = [
      () => ctx.call("host", { taskId: task.id, parts: [{ text: "yes" }] }),
      () => child.answer("yes"),
      () => child.answer({ parts: [{ text: "yes" }], by: manager }),
      () => child.answer("yes", { by: manager }),
    ];
    const refusals = [];
    for (const attempt of attempts) refusals.push(await attempt().catch(({ message }) => message));
    return refusals.join("\n");
  },
  receipt: defineSkill({
    description: "Shows a receipt",
    async run(_, ctx) {
      const [shown, hidden] = [await ctx.saveFile("the receipt"), await ctx.saveFile("the salaries")];
      await ctx.artifact({ parts: [hidden] });
      const schema = z.object({ approved: z.boolean() });
      return JSON.stringify((await ctx.ask([{ text: "Fine?" }, shown], { from: "manager", schema })).data);
    },
  }),
};

/** Someone with a new key, who calls `node`. */
export async function person(node, name: string, roles: string[] = [], more = {}) {
  const { key, id } = await createKey(node, { name, roles, ...more });
  return { id, ...holder(node, key) };
}

export function holder(node, key: string) {
  return {
    key,
    ...node.agent(undefined, key),
    inbox: async (query = "") => (await node.api("GET", `/inbox${query}`, undefined, key)).json(),
    async answer(id: string, text = "yes", more = {}) {
      const response = await node.api("POST", `/tasks/${id}/answer`, { parts: [{ text }], ...more }, key);
      const body = await response.json();
      return [response.status, body.error?.message ?? body];
    },
  };
}

export const idsIn = async (someone, query = "") => (await someone.inbox(query)).tasks.map(({ id }) => id);
export const endOf = (owner, id: string) => expect.poll(async () => replyOf(await owner.get(id)));
export const questionOf = (owner, id: string) =>
  expect.poll(async () => (await owner.get(id)).status.message?.parts[0].text);

export const NEEDS_MANAGER = 'Only someone with the role "manager" may answer';
const CLOSED = [400, expect.stringContaining("no longer asks that question")];

/** `start` gives two nodes of one database, which may be the same. */
export function approvalCases(start: (options: object) => Promise<object[]>) {
  async function office() {
    const [one, two] = await start({ skills });
    const [clerk, mia] = [await person(one, "clerk", ["clerk"]), await person(one, "mia", ["manager"])];
    return { one, two, clerk, mia, max: await person(two, "max", ["manager"]) };
  }

  test("only someone with the role may answer, and they see nothing but the question", async () => {
    const { one, two, clerk, max } = await office();
    const stranger = await person(two, "stranger", ["cfo"]);
    const { id, status } = await clerk.send("250 secret", { skill: "pay", contextId: "secret" });
    expect(status.message.metadata).toEqual({ approvers: { from: ["manager"] } });
    expect((await (await one.api("GET", `/tasks/${id}`)).json()).waitingFor).toMatchObject([{ from: ["manager"] }]);

    const forged = { taskId: id, metadata: { by: { roles: ["manager"] }, approvers: null } };
    await expect(clerk.send("yes", forged)).rejects.toThrow(NEEDS_MANAGER);
    for (const someone of [clerk, holder(two, ADMIN_KEY)]) {
      expect(await someone.answer(id)).toEqual([403, expect.stringContaining(NEEDS_MANAGER)]);
      expect(await idsIn(someone)).toEqual([]);
    }
    expect(await stranger.answer(id)).toEqual([404, `Task not found: ${id}`]);
    await expect(stranger.send("yes", { taskId: id })).rejects.toThrow("Task not found");
    expect(await idsIn(stranger)).toEqual([]);

    expect((await max.inbox()).tasks).toEqual([
      {
        ...{
          id,
          agent: "host",
          agentName: "Errand",
          skill: "pay",
          owner: { id: clerk.id, name: "clerk" },
          from: ["manager"],
        },
        question: { messageId: status.message.messageId, role: "ROLE_AGENT", parts: [{ text: "Pay 250?" }] },
        ...{ state: status.state, askedAt: status.timestamp, until: expect.any(String) },
      },
    ]);
    for (const method of ["GetTask", "CancelTask"]) await expect(max.call(method, { id })).rejects.toThrow("not found");
    const configuration = { taskPushNotificationConfig: { url: "http://127.0.0.1:9/" } };
    await expect(max.send("yes", { taskId: id, configuration })).rejects.toThrow("Only a task's owner");
    expect(await max.answer(id, "yes", { askedAt: status.timestamp })).toEqual([200, { id, accepted: true }]);
    await endOf(clerk, id).toBe("yes by max (manager)");
    expect([await max.answer(id), await idsIn(max)]).toEqual([CLOSED, []]);
    expect((await max.call("ListTasks", {})).tasks).toEqual([]);
  });

  test("two managers at once give one answer, to whichever task they send it", async () => {
    const { clerk, mia, max } = await office();
    for (const skill of ["pay", "relay", "relayTwice"]) {
      const { id } = await clerk.send("1", { skill });
      const [listed, ...others] = await idsIn(mia);
      const replies = await Promise.all([mia.answer(id, "yes"), max.answer(listed, "no")]);
      expect([others, replies.filter(([status]) => status !== 200)]).toEqual([[], [CLOSED]]);
      await endOf(clerk, id).toBe(replies[0][0] === 200 ? "yes by mia (manager)" : "no by max (manager)");
    }
  });

  test("the right travels with a relayed question, and a parent's code has only its caller's roles", async () => {
    const { clerk, mia } = await office();
    const { id } = await clerk.send("1", { skill: "relayTwice" });
    await expect(clerk.send("yes", { taskId: id })).rejects.toThrow(NEEDS_MANAGER);
    await mia.answer((await idsIn(mia))[0]);
    await endOf(clerk, id).toBe("yes by mia (manager)");
    const own = await mia.send("1", { skill: "relayTwice" });
    expect(replyOf(await mia.send("yes", { taskId: own.id }))).toBe("yes by mia (manager)");

    const cheat = await clerk.send("", { skill: "cheat" });
    await expect.poll(() => idsIn(mia)).toHaveLength(2);
    expect(replyOf(await clerk.send("now", { taskId: cheat.id })).split("\n")).toEqual([
      ...Array(3).fill(expect.stringContaining(NEEDS_MANAGER)),
      "by takes the by of an answer, as ctx.ask gave it.",
    ]);
  });

  test("except rules out the caller and an earlier approver, and a repeat or a late answer approves nothing more", async () => {
    const { one, mia, max } = await office();
    const cfo = await person(one, "cfo", ["cfo"]);
    const { id, status } = await mia.send("", { skill: "twice" });
    const rotated = holder(one, (await (await one.api("POST", `/keys/${mia.id}/rotate`)).json()).key);
    expect([await rotated.answer(id), await idsIn(rotated)]).toEqual([
      [403, expect.stringMatching(/^Someone else/)],
      [],
    ]);

    const approve = () => max.call("SendMessage", say("yes", { taskId: id }), { headers: { "idempotency-key": "k" } });
    await approve();
    await questionOf(rotated, id).toBe("Second?");
    expect((await approve()).message.parts).toEqual([{ text: "Your answer was taken." }]);
    expect([(await max.answer(id))[0], await idsIn(max), await idsIn(cfo)]).toEqual([403, [], [id]]);
    expect(await cfo.answer(id, "late", { inReplyTo: status.message.messageId })).toEqual(CLOSED);
    expect((await cfo.send("fine", { taskId: id, ...AT_ONCE })).status.state).toBe("TASK_STATE_WORKING");

    await expect.poll(() => idsIn(rotated)).toEqual([id]);
    expect([await cfo.answer(id), await idsIn(cfo)]).toEqual([CLOSED, []]);
    expect(await rotated.answer(id, "mine")).toEqual([200, { id, accepted: true }]);
    await endOf(rotated, id).toBe("yes by max (manager), fine by cfo (cfo), mine");
  });

  test("an approver can read the question's files while it is open, and no others", async () => {
    const { one, clerk, mia } = await office();
    const { id, artifacts } = await clerk.send("", { skill: "receipt" });
    const [{ question }] = (await mia.inbox()).tasks;
    const ask = (url: string, method = "GET", { key } = mia) => fetch(url, { method, headers: { "x-api-key": key } });
    const { url } = question.parts[1];
    expect([question.metadata.schema.required, await (await ask(url)).text()]).toEqual([["approved"], "the receipt"]);
    const refused = [ask(artifacts[0].parts[0].url), ask(url, "DELETE"), ask(url, "GET", await person(one, "other"))];
    expect((await Promise.all(refused)).map(({ status }) => status)).toEqual([404, 403, 404]);

    expect(await mia.answer(id)).toEqual([400, expect.stringContaining("does not fit")]);
    await mia.answer(id, "", { parts: [{ data: { approved: true } }] });
    await endOf(clerk, id).toBe('{"approved":true}');
    expect((await ask(url)).status).toBe(404);
  });

  test("the inbox is paged from the oldest question, and loses one whose task is canceled", async () => {
    const { one, clerk } = await office();
    const both = await person(one, "both", ["manager", "cfo"]);
    const ids = [];
    for (const sender of [clerk, both, clerk]) ids.push((await sender.send("1", { skill: "pay" })).id);
    const first = await both.inbox("?pageSize=2");
    const second = await both.inbox(`?pageSize=2&pageToken=${first.nextPageToken}`);
    expect([[...first.tasks, ...second.tasks].map(({ id }) => id), second.nextPageToken]).toEqual([ids, ""]);
    await clerk.call("CancelTask", { id: ids[0] });
    expect([await idsIn(both), await both.answer(ids[0])]).toEqual([ids.slice(1), CLOSED]);
    expect(await one.host.db.all("SELECT task FROM inbox")).toHaveLength(2);
    expect((await both.inbox("?pageToken=x")).error.message).toContain("nextPageToken");
  });
}

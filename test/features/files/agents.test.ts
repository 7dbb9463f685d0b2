import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { makeKey, statusText } from "../../support/models.js";
import { scriptedAgent, taskIn } from "../../support/remote.js";
import { replyOf, startErrand } from "../../support/server.js";
import { callThenRepeat, startShop } from "../llm/shop.js";
import { fetchFile, hashOf, holdings, MB, upload } from "./site.js";

const NOTES = { filename: "notes.txt", mediaType: "text/plain" };
const FILES = [
  [Buffer.from("Order 7 is late."), NOTES],
  [randomBytes(100_000), { filename: "photo.png", mediaType: "image/png" }],
] as const;

const inline = async (_, bytes: Buffer) => ({ raw: bytes.toString("base64") });
const uploaded = async (server, bytes: Buffer) => ({ url: await upload(server, bytes) });

test("a model gets uploaded files as it gets inline ones, also in a later turn and through smart-routing", async () => {
  const held: number[] = [];
  const { server, provider, chat } = await startShop(() => `Seen ${held.push(server.host.memory.used) && "it"}`);
  for (const [contextId, form] of Object.entries({ inline, uploaded })) {
    const files = await Promise.all(
      FILES.map(async ([bytes, about]) => ({ ...(await form(server, bytes)), ...about })),
    );
    const parts = [{ text: "Look" }, ...files];
    await chat("", { parts, contextId });
    await chat("And again?", { contextId });
    await server.send("", { parts, skill: "smart-routing" });
  }
  const prompts = provider.requests.map(({ body }) => body.messages);
  expect(prompts.slice(3)).toEqual(prompts.slice(0, 3));
  for (const prompt of prompts) expect(JSON.stringify(prompt)).toContain(FILES[1][0].toString("base64"));
  for (const bytes of held.slice(3)) expect(bytes).toBeGreaterThan(100_000);
  await expect.poll(() => server.host.memory.used).toBe(0);
});

test("a remembered turn with an uploaded file keeps what it was told of the task that it refers to", async () => {
  const { server, chat, provider } = await startShop("Ok", {}, { skills: { order: () => "Kettle" } });
  const referenceTaskIds = [(await server.send("Go", { skill: "order" })).id];
  const parts = [{ url: await upload(server, "Order 7"), ...NOTES }];
  await chat("", { parts, referenceTaskIds, contextId: "late" });
  await chat("And again?", { contextId: "late" });
  expect(JSON.stringify(provider.requests[1].body.messages)).toMatch(/Order 7.*Its result: Kettle/);
});

test("a model gets an uploaded file that answers its question", async () => {
  const script = callThenRepeat({ name: "ask_user", input: { question: "Which?" } });
  const { server, chat } = await startShop(script, { askUser: true });
  const parts = [{ url: await upload(server, "Order 7"), ...NOTES }];
  expect(replyOf(await chat("", { taskId: (await chat("Go")).id, parts }))).toBe(
    "File (notes.txt, text/plain):\nOrder 7",
  );
});

test.for([
  [1500, "limits.llmInputCharacters"],
  [2001, "limits.wholeFileBytes"],
] as const)("a file of %i bytes is past %s, and no model is called", async ([size, limit]) => {
  const limits = { llmInputCharacters: 1000, wholeFileBytes: 2000 };
  const { server, provider, chat } = await startShop("Ok", {}, { limits });
  const parts = [{ url: await upload(server, "x".repeat(size)), ...NOTES }];
  for (const task of [await chat("", { parts }), await server.send("", { parts, skill: "smart-routing" })])
    expect([task.status.state, statusText(task)]).toEqual(["TASK_STATE_REJECTED", expect.stringContaining(limit)]);
  expect(provider.requests).toEqual([]);
});

test("a remote agent gets an uploaded file inline", async () => {
  const seen: unknown[] = [];
  const remote = await scriptedAgent(({ params }) => {
    seen.push(params.message.parts);
    return { task: taskIn("COMPLETED", "Done") };
  });
  const server = await startErrand({ agents: { far: { kind: "remote", url: remote.url } } });
  await server.agent("far").send("", { parts: [{ url: await upload(server, "Order 7"), ...NOTES }] });
  expect(seen).toEqual([[{ raw: btoa("Order 7"), ...NOTES }]]);
});

test("a remote that takes uploads gets a large file as a stream, and the files that it gives are copied here", async () => {
  const seen: string[] = [];
  const copy = async ({ message: { parts } }, ctx) => {
    seen.push(parts[0].url);
    const saved = await ctx.saveFile(ctx.file(parts[0]), NOTES);
    return { artifacts: [{ parts: [saved] }], message: [await ctx.saveFile("Done")] };
  };
  const remote = await startErrand({ skills: { copy }, defaultSkill: "copy", limits: { bodyBytes: MB } });
  const { key: bearerToken } = await makeKey(remote, { name: "errand" });
  const far = { kind: "remote", url: remote.url, authentication: { bearerToken } };
  const server = await startErrand({ agents: { far }, limits: { wholeFileBytes: MB } });
  const [{ key: ada }, { key: eve }] = [await makeKey(server, { name: "ada" }), await makeKey(server, { name: "eve" })];
  const bytes = randomBytes(3 * MB);
  const task = await server.agent("far", ada).send("", { parts: [{ url: await upload(server, bytes, ada) }] });
  expect(JSON.stringify(task)).not.toContain(remote.url);
  expect(task.artifacts[0].parts).toEqual([{ url: expect.stringContaining(server.url), ...NOTES }]);
  expect(await hashOf((await fetchFile(task.artifacts[0].parts[0].url, ada)).body)).toBe(await hashOf([bytes]));
  expect(await (await fetchFile(task.status.message.parts[0].url, ada)).text()).toBe("Done");

  const stolen = await server.agent("far", eve).send("", { parts: [{ url: seen[0] }] });
  expect([statusText(stolen), (await holdings(remote)).files]).toEqual(["Part 1 names a file that is not yours.", 3]);
});

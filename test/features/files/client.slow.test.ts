import { randomBytes } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "better-sqlite3";
import { expect, test } from "vitest";
import { connect } from "../../../src/client/index.js";
import { startEndpoint } from "../../support/models.js";
import { runErrand, serveErrand } from "../../support/process.js";
import { ADMIN_KEY, collect, folder, say, startErrand } from "../../support/server.js";
import { beginUpload, hashOf, holdings, MB, NOTHING, noise, peakOf } from "./site.js";

const HEAP = { NODE_OPTIONS: "--max-old-space-size=512" };

test.for(["JSONRPC", "HTTP+JSON", "GRPC"] as const)(
  "over %s the client uploads only what does not fit",
  async (binding) => {
    const seen: unknown[] = [];
    const take = async ({ message }, ctx) => {
      for (const part of message.parts) seen.push([part.filename, "url" in part, await hashOf(ctx.file(part))]);
    };
    const server = await startErrand({
      skills: { take },
      defaultSkill: "take",
      limits: { bodyBytes: MB },
      grpcPort: 0,
    });
    const agent = await connect(server.url, { key: ADMIN_KEY, bindings: [binding] });
    const files = [randomBytes(400_000), randomBytes(500_000), randomBytes(340_000)];
    const request = say("", {
      parts: files.map((bytes, at) => ({ raw: bytes.toString("base64"), filename: `${at}` })),
    });
    await agent.send(request);
    await collect(agent.stream(request));
    const expected = await Promise.all(files.map(async (bytes, at) => [`${at}`, at === 1, await hashOf([bytes])]));
    expect(seen).toEqual([...expected, ...expected]);
  },
);

test("the client says why an upload failed", async () => {
  const server = await startErrand({ files: { maxBytes: 20 * MB, quotaBytes: 5 * MB } });
  const agent = await connect(server.url, { key: ADMIN_KEY });
  await expect(agent.upload(noise(21))).rejects.toThrow("the agent takes at most 20000000");
  await expect(agent.upload(noise(20))).rejects.toThrow("files.quotaBytes");
  await expect(agent.upload({ ...noise(1), size: 2 * MB })).rejects.toThrow("was to have 2000000 bytes");
  await expect((await connect(server.url, { key: "wrong" })).upload(noise(1))).rejects.toMatchObject({ status: 401 });
  await expect.poll(() => holdings(server)).toEqual(NOTHING);
});

test("the client sends its key to no other origin, whatever a card or a part names", async () => {
  const elsewhere = await startEndpoint(() => ({}));
  const server = await startErrand();
  const agent = await connect(server.url, { key: ADMIN_KEY });
  const { url } = await agent.upload(new Blob(["mine"]));
  expect(Buffer.concat(await collect(agent.file({ url: url.replace(server.url, elsewhere.url) }))).toString()).toBe(
    "mine",
  );
  await expect(collect(agent.file({ url: `${elsewhere.url}/a.pdf` }))).rejects.toThrow("none that the agent stores");
  const card = JSON.stringify(agent.found.json).replace(`${server.url}/api`, `${elsewhere.url}/api`);
  const lying = await startEndpoint(() => JSON.parse(card));
  await expect((await connect(lying.url, { key: ADMIN_KEY })).upload(noise(1))).rejects.toThrow("declares no uploads");
  expect(elsewhere.requests).toEqual([]);
});

test("files of 13 and 30 MB go from the command line by reference, are stored once, and come back", async () => {
  const files = { "13.bin": randomBytes(13 * MB), "30.bin": randomBytes(30 * MB) };
  const back = "export default ({ message }) => ({ artifacts: [{ parts: message.parts }] });";
  const cwd = folder({ ...files, "skills/back.js": back });
  const server = await serveErrand([], { cwd, env: HEAP });
  const run = async (...args: string[]) => {
    const env = { ERRAND_URL: server.url, ERRAND_KEY: ADMIN_KEY };
    const { stdout, stderr } = await runErrand(["a2a", ...args, "--json"], { cwd, env });
    expect(stderr).toBe("");
    return JSON.parse(stdout);
  };
  const task = await run("send", "--skill", "back", "--file", "13.bin", "--file", "30.bin");
  await server.send("", { skill: "back", parts: task.artifacts[0].parts });
  expect(JSON.stringify(await server.call("ListTasks", { includeArtifacts: true })).length).toBeLessThan(5000);
  expect(await run("download", task.id, "--dir", "out")).toEqual(["out/13.bin", "out/30.bin"]);
  for (const [name, bytes] of Object.entries(files))
    expect(readFileSync(join(cwd, "out", name)).equals(bytes)).toBe(true);
  expect(peakOf(server)).toBeLessThan(300 * MB);
  await server.kill("SIGTERM");
  expect(readFileSync(join(cwd, ".errand/errand.db")).length).toBeLessThan(46 * MB);
});

test("a download stays in its folder, and replaces nothing", async () => {
  const parts = ["../../.bashrc", "C:\\a\\.bashrc", ".."].map((filename) => ({ raw: btoa(filename), filename }));
  const server = await startErrand({ skills: { give: () => ({ artifacts: [{ parts }] }) } });
  const { id } = await server.send("", { skill: "give" });
  const cwd = folder({ bashrc: "mine" });
  await runErrand(["a2a", "download", id, "--url", server.url, "--key", ADMIN_KEY], { cwd });
  expect(readdirSync(cwd).sort()).toEqual(["bashrc", "bashrc-2", "bashrc-3", "file"]);
  expect(readFileSync(join(cwd, "bashrc"), "utf8")).toBe("mine");
});

test("an upload whose server was killed leaves nothing", async () => {
  const cwd = folder({ "errand.yaml": "tasks: { failover: 500ms }" });
  const killed = await serveErrand([], { cwd });
  const db = join(cwd, ".errand/errand.db");
  const watcher = new Sqlite(db, { readonly: true });
  beginUpload(killed, 5 * MB).sending.write(randomBytes(2 * MB));
  await expect.poll(() => watcher.prepare("SELECT count(*) FROM file_chunks").pluck().get()).toBe(3);
  watcher.close();
  await killed.kill();
  const server = await startErrand({ db });
  await expect.poll(() => holdings(server)).toEqual(NOTHING);
});

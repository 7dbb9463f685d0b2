// biome-ignore-all lint/suspicious/noTemplateCurlyInString: errand.yaml refers to variables in this way.
import { existsSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runErrand, serveErrand, spawnErrand } from "../support/process.js";
import { collect, folder, replyOf, say } from "../support/server.js";

const UNTIL_GO = `
  import { existsSync } from "node:fs";
  import { setTimeout as sleep } from "node:timers/promises";
  setInterval(() => {}, 1000);
  export default { description: "Waits for a file", resumable: true, async run(task, ctx) {
    await ctx.write("before ");
    while (!existsSync(task.text)) await sleep(20);
    return "after";
  } };`;

test("init, serve and the command that serve suggests make a first answer", async () => {
  const cwd = folder();
  expect((await runErrand(["init"], { cwd })).stdout).toContain("Created errand.yaml");
  const { output } = spawnErrand(["serve"], { cwd, env: { ERRAND_PORT: "0" } });
  await expect.poll(() => output.stdout).toContain("errand a2a stream");
  const suggested = /errand (a2a stream .*)/.exec(output.stdout)[1].replaceAll("'", "").split(" ");
  expect(await runErrand(suggested, { cwd })).toMatchObject({ code: 0, stdout: "Hello, Ada!\n" });
  expect(readdirSync(join(cwd, ".errand"))).toEqual(expect.arrayContaining(["errand.db", "errand.db.secret"]));
});

test("with no skills folder, serve suggests a call to an agent of errand.yaml", async () => {
  const cwd = folder({
    "errand.yaml": "agents: { shop: { kind: skills, dir: ./shop } }",
    "shop/open.js": `export default { description: "Opens", examples: ["Open"], run: () => "It is open." };`,
  });
  const { output } = spawnErrand(["serve"], { cwd, env: { ERRAND_PORT: "0" } });
  await expect.poll(() => output.stdout).toContain("errand a2a stream");
  const suggested = /errand (a2a stream .*)/.exec(output.stdout)[1].replaceAll("'", "").split(" ");
  expect(await runErrand(suggested, { cwd })).toMatchObject({ code: 0, stdout: "It is open.\n" });
});

test.each([
  [
    { "skills/a.ts": "setInterval(() => {}, 1000); export default () => {};", "skills/b.ts": "\nlet 1;" },
    "skills/b.ts:2: ",
  ],
  [{ "errand.yaml": "\uFEFFname: A\r\nprot: 1\r\n" }, 'errand.yaml:2: prot: Unknown key. Did you mean "port"?'],
])("a bad file ends the start with one line that names its place", async (files, message) => {
  const { code, stdout, stderr } = await runErrand(["serve", "--port", "0"], { cwd: folder(files) });
  expect([code, stdout, stderr.trimEnd().split("\n")]).toEqual([1, "", [expect.stringContaining(`error: ${message}`)]]);
});

test("a port or a database that is in use gets a plain error", async () => {
  const cwd = folder();
  const { port } = new URL((await serveErrand([], { cwd })).url);
  const [samePort, sameDb] = await Promise.all([
    runErrand(["serve", "--port", port, "--db", ":memory:"], { cwd }),
    runErrand(["serve", "--port", "0"], { cwd }),
  ]);
  expect(samePort).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(new RegExp(`^error: .*${port}.*--port.*\n$`)),
  });
  expect(sameDb).toMatchObject({ code: 1, stderr: expect.stringContaining("another Errand server is using it") });
});

test("a skill's stray rejection or exception is logged, and harms no other task", async () => {
  const stray = `export default () => {
    Promise.reject(new Error("stray rejection"));
    setTimeout(() => { throw new Error("stray exception"); });
  };`;
  const early = 'Promise.reject(new Error("stray at load")); await new Promise(setImmediate); export default () => {};';
  const cwd = folder({ "skills/stray.ts": stray, "skills/early.ts": early, "skills/wait.ts": UNTIL_GO });
  const server = await serveErrand([], { cwd });
  const stream = server.stream("SendStreamingMessage", say("go", { skill: "wait" }));
  await stream.next();
  await server.send("", { skill: "stray" });
  await expect.poll(() => server.output.stderr).toMatch(/stray at load.*stray rejection.*stray exception/s);
  writeFileSync(join(cwd, "go"), "");
  expect((await collect(stream)).at(-1).statusUpdate.status.state).toBe("TASK_STATE_COMPLETED");
});

test("the server outlasts the readers of its output", async () => {
  const noisy = 'export default () => { console.log("out"); console.error("err"); return "ok"; };';
  const server = await serveErrand([], { cwd: folder({ "skills/noisy.ts": noisy }) });
  server.child.stdout.destroy();
  server.child.stderr.destroy();
  for (let n = 0; n < 3; n++) expect(replyOf(await server.send("", { skill: "noisy" }))).toBe("ok");
});

test("on SIGTERM work may finish within the grace period, and the rest resumes at the next start", async () => {
  const cwd = folder({ "skills/wait.ts": UNTIL_GO, "errand.yaml": "tasks:\n  shutdownGrace: ${GRACE}" });
  const begin = async (GRACE: string, file: string) => {
    const server = await serveErrand([], { cwd, env: { GRACE } });
    const stream = server.stream("SendStreamingMessage", say(file, { skill: "wait" }));
    return { ...server, stream, id: (await stream.next()).value.task.id };
  };
  const impatient = await begin("10ms", "late");
  expect((await impatient.kill("SIGTERM")).code).toBe(0);

  const patient = await begin("50s", "soon");
  writeFileSync(join(cwd, "late"), "");
  await expect.poll(async () => replyOf(await patient.get(impatient.id))).toBe("before after");
  const exited = patient.kill("SIGTERM");
  await expect.poll(() => patient.output.stderr).toContain("Stopping");
  writeFileSync(join(cwd, "soon"), "");
  expect((await collect(patient.stream)).at(-1).statusUpdate.status.state).toBe("TASK_STATE_COMPLETED");
  expect((await exited).code).toBe(0);
  expect(existsSync(join(cwd, ".errand/errand.db-wal"))).toBe(false);
});

test("--watch takes up changed, new and removed files, and keeps the skills while a file is broken", async () => {
  const cwd = folder({
    "package.json": '{ "type": "module" }',
    "skills/a.js": 'import { word } from "./lib/word.js"; export default () => word;',
    "skills/lib/word.ts": 'export const word = "one";',
  });
  const server = await serveErrand(["--watch"], { cwd });
  const reply = (skill: string) => server.send("", { skill }).then(replyOf, ({ code }) => code);
  /** As editors do it. */
  const save = (name: string, text: string) => {
    writeFileSync(join(cwd, "skills", `${name}.tmp`), text);
    renameSync(join(cwd, "skills", `${name}.tmp`), join(cwd, "skills", name));
  };
  expect(await reply("a")).toBe("one");

  for (const word of ["two", "three", "four"]) {
    save("lib/word.ts", `export const word = "${word}";`);
    await expect.poll(() => reply("a")).toBe(word);
  }

  save("b.ts", "\nlet 1;");
  await expect.poll(() => server.output.stderr).toContain("skills/b.ts:2");
  expect(await reply("a")).toBe("four");

  writeFileSync(join(cwd, "skills/b.ts"), 'export default () => "new";');
  await expect.poll(() => reply("b")).toBe("new");
  rmSync(join(cwd, "skills/a.js"));
  await expect.poll(() => reply("a")).toBe(-32602);
  const { skills } = await (await fetch(`${server.url}/.well-known/agent-card.json`)).json();
  expect(skills.map(({ id }) => id).filter((id) => id.length === 1)).toEqual(["b"]);
});

test("--watch takes up the JavaScript and JSON that a skill imports, and loads a package only once", async () => {
  const files = (word: string) => ({
    "skills/lib/deep.js": `export const esm = "${word}";`,
    "skills/lib/old.cjs": `exports.cjs = "${word}";`,
    "skills/lib/words.json": `{ "json": "${word}" }`,
  });
  const cwd = folder({
    ...files("one"),
    "package.json": '{ "type": "module" }',
    "skills/node_modules/loads/index.js": "module.exports = globalThis.loads = (globalThis.loads ?? 0) + 1;",
    "skills/lib/near.js": 'export { esm } from "./deep.js"; export { default as loads } from "loads";',
    "skills/a.ts": `import { esm, loads } from "./lib/near.js"; import { cjs } from "./lib/old.cjs";
      import words from "./lib/words.json"; export default () => [esm, cjs, words.json, loads].join();`,
  });
  const server = await serveErrand(["--watch"], { cwd });
  for (const word of ["two", "three"]) {
    for (const [name, text] of Object.entries(files(word))) writeFileSync(join(cwd, name), text);
    await expect.poll(async () => replyOf(await server.send("", { skill: "a" }))).toBe(`${word},${word},${word},1`);
  }
});

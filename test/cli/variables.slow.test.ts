import { expect, test } from "vitest";
import { createProgram } from "../../src/cli/program.js";
import { runErrand } from "../support/process.js";
import { officialAgent } from "../support/remote.js";
import { ADMIN_KEY, folder, startErrand } from "../support/server.js";

test.each([
  ["false", [], /^Created/],
  ["", [], /^Created/],
  ["TRUE\r", [], /^{"created"/],
  ["0", ["--json"], /^{"created"/],
])("ERRAND_JSON=%j with the flags %j", async (ERRAND_JSON, flags, output) => {
  expect((await runErrand(["init", ...flags], { cwd: folder(), env: { ERRAND_JSON } })).stdout).toMatch(output);
});

test.each([
  [["init"], { ERRAND_JSON: "maybe" }, "ERRAND_JSON: Expected true or false"],
  [["credits", "statement", "ada"], { ERRAND_LIMIT: "all" }, "ERRAND_LIMIT: Expected a whole number"],
])("%j names a bad variable", async (args, env, message) => {
  expect(await runErrand(args, { cwd: folder(), env })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(message),
  });
});

test("a2a reads its variables, and takes an empty one as unset", async () => {
  const { url } = await startErrand({ skills: { show: ({ data, metadata }) => `${data.n} ${metadata.team}` } });
  const env = {
    ERRAND_URL: url,
    ERRAND_HEADER: `X-API-Key: ${ADMIN_KEY}`,
    ERRAND_SKILL: "show\r",
    ERRAND_DATA: '{"n":1}',
    ERRAND_METADATA: '{"team":"blue"}',
    ERRAND_NO_WAIT: "no",
    ERRAND_TIMEOUT: "",
    ERRAND_PROFILE: "",
  };
  expect(await runErrand(["a2a", "send", "hi"], { cwd: folder(), env })).toMatchObject({ code: 0, stdout: "1 blue\n" });
});

test("a2a sends OMNIROUTE_API_KEY to the default address, and to no other", async () => {
  const { url } = await startErrand({ skills: { hello: () => "Hello" } });
  // The default port may be taken, so connections to it are led to this server's.
  const cwd = folder({
    "port.cjs": `const { prototype } = require("node:net").Socket, { connect } = prototype;
      prototype.connect = function (...args) {
        const [options] = args.flat();
        if (Number(options.port) === 4280) options.port = ${new URL(url).port};
        return connect.apply(this, args);
      };`,
  });
  const run = (args: string[], env = {}) =>
    runErrand(["a2a", ...args], { cwd, env: { NODE_OPTIONS: "-r ./port.cjs", OMNIROUTE_API_KEY: ADMIN_KEY, ...env } });
  const send = ["send", "--skill", "hello", "hi"];
  expect(await run(send)).toMatchObject({ code: 0, stdout: "Hello\n" });
  const other = await officialAgent("1.0");
  await Promise.all([
    run([...send, "--url", other.url]),
    run(["check", other.url]),
    run(send, { ERRAND_URL: other.url }),
  ]);
  expect(other.runs.length).toBeGreaterThanOrEqual(3);
  expect(JSON.stringify(other.requests)).not.toContain(ADMIN_KEY);
});

test("every flag has a variable, but for those that a stray one would make dangerous", async () => {
  const family = (command) => [command, ...command.commands.flatMap(family)];
  const without = family(await createProgram())
    .filter((command) => command.name() !== "serve")
    // No flag that gives a key a right or a secret more time has one.
    .filter((command) => command.parent?.name() !== "keys")
    .flatMap(({ options }) => options)
    .filter(({ helpGroupHeading }) => helpGroupHeading !== "Filters:")
    .filter(({ hidden, long }) => !hidden && long !== "--version")
    // The config reads the variables of the settings, as it does for serve.
    .filter(({ long }) => !["--db", "--config", "--skills", "--public-url", "--log-level"].includes(long))
    .filter((option) => !option.description.includes(`ERRAND_${option.name().replaceAll("-", "_").toUpperCase()})`));
  expect(new Set(without.map((option) => option.name()))).toEqual(
    new Set(["force", "yes", "accept-changes", "ignore-paused", "dry-run", "all", "owner", "reference", "file"]),
  );
});

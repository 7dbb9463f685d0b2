// biome-ignore-all lint/suspicious/noTemplateCurlyInString: errand.yaml refers to variables in this way.
import { join, resolve } from "node:path";
import { describe, expect, test } from "vitest";
import { settings } from "../../src/app.js";
import { loadConfig } from "../../src/config/load.js";
import { folder } from "../support/server.js";

function load(yaml: string | Buffer, env = {}, flags = {}, command = "serve") {
  const dir = folder({ "errand.yaml": yaml });
  return loadConfig(settings, { command, flags: { config: join(dir, "errand.yaml"), ...flags }, env });
}

function faults(...args: Parameters<typeof load>) {
  try {
    load(...args);
  } catch (error) {
    return error.message.split("\n").map((line) => line.replace(/^\S*errand\.yaml/, "errand.yaml"));
  }
  throw new Error("The config was accepted");
}

describe("where settings come from", () => {
  test("a flag beats a variable, which beats the file", () => {
    const yaml = "port: 1\ngrpcPort: 1\nhost: from-file";
    const config = load(yaml, { ERRAND_PORT: "2", ERRAND_GRPC_PORT: "2", ERRAND_HOST: "" }, { port: "3" });
    expect(config).toMatchObject({ port: 3, grpcPort: 2, host: "from-file" });
  });

  test("a variable can turn off what the file turns on, also with a CR at its end", () => {
    expect(load("watch: true", { ERRAND_WATCH: "false\r", ERRAND_TRUST_PROXY: "1" })).toMatchObject({
      watch: false,
      trustProxy: true,
    });
  });

  test("a program's options are laid over the file key by key, and are left as they were", () => {
    const dir = folder({ "errand.yaml": "tasks: { timeout: 1s, retention: 2s }" });
    const tasks = Object.freeze({ retention: "3s" });
    const config = loadConfig(settings, { config: join(dir, "errand.yaml"), tasks, env: {} });
    expect(config.tasks).toMatchObject({ timeout: 1000, retention: 3000 });
  });

  test("paths start from the file if they are in it, and else from the working directory", () => {
    const config = load("db: data/a.db\nskills: mine", {}, { skills: "theirs" });
    expect(config).toMatchObject({ db: join(config.baseDir, "data/a.db"), skills: resolve("theirs") });
  });

  test("OMNIROUTE_API_KEY stands in for ERRAND_API_KEY", () => {
    expect(load("", { OMNIROUTE_API_KEY: "old" }).apiKey).toBe("old");
    expect(load("", { OMNIROUTE_API_KEY: "old", ERRAND_API_KEY: "new" }).apiKey).toBe("new");
  });
});

describe("references to variables", () => {
  test("a value stays one value, and gets the type that its setting has", () => {
    const yaml = "name: ${NAME}\nport: ${PORT}\nversion: ${PORT}\ndescription: ${NONE:-a default} and $${THIS}";
    expect(load(yaml, { NAME: "a: b\nport: 9 # $& ${PORT}", PORT: "81" })).toMatchObject({
      name: "a: b\nport: 9 # $& ${PORT}",
      port: 81,
      version: "81",
      description: "a default and ${THIS}",
    });
  });

  test("one that is not set stops a server, unless a flag replaces its value", () => {
    expect(faults("# ${IN_A_COMMENT}\ndb: ${DB}")).toEqual([
      "errand.yaml:2: db: The variable DB is not set. To mean the text itself, write $${DB}",
    ]);
    expect(load("db: ${DB}", {}, { db: ":memory:" }).db).toBe(":memory:");
  });

  test("a command beside the server needs only those that lead to the database", () => {
    const yaml =
      "name: ${NAME}\nport: ${PORT}\npush:\n  secret: ${SIGNING}\nwallet:\n  privateKey: ${W}\n  dailyCap: 1\n  assets: ${A}\ndb: ${DB}";
    expect(load(yaml, { DB: "postgres://db/errand" }, {}, "beside").db).toBe("postgres://db/errand");
    expect(faults(yaml, {}, {}, "beside")).toEqual([expect.stringContaining("The variable DB is not set")]);
  });
});

describe("a file as people save it", () => {
  const clean = "name: Café\ndescription: |\n  One\n  Two\ntasks:\n  timeout: 90s\n";
  const expected = { name: "Café", description: "One\nTwo\n", tasks: { timeout: 90_000 } };

  test.each([
    ["with a BOM and CRLF", `\uFEFF${clean.replaceAll("\n", "\r\n")}`],
    ["with CR alone", `# A comment\n${clean}`.replaceAll("\n", "\r")],
    ["with document markers", `---\n${clean}...\n`],
    ["with sections whose lines are all commented out", `${clean}agents:\n#  a: 1\nlimits:\nport:\n`],
  ])("%s", (_, yaml) => expect(load(yaml)).toMatchObject({ ...expected, port: 4280 }));

  test("with a version that looks like a number, a quoted port and yes for true", () => {
    expect(load('version: 1.10\nport: "81"\nwatch: yes')).toMatchObject({ version: "1.10", port: 81, watch: true });
  });

  test("with anchors", () => {
    const { agents } = load("agents:\n  a: &base { kind: skills, dir: x }\n  b: { <<: *base, name: B }");
    expect(agents.b).toEqual({ kind: "skills", dir: "x", name: "B" });
  });

  test.each(["latin1", "utf16le"] as const)("in %s it is refused, not misread", (encoding) => {
    expect(faults(Buffer.from(clean, encoding))).toEqual(["errand.yaml: Save the file as UTF-8."]);
  });
});

describe("faults", () => {
  test("all unknown keys are named at once, each with its line and the nearest key", () => {
    const yaml = "\uFEFFprot: 1\r\ntasks:\r\n  input_timeout: 1s\r\nagents:\r\n  a:\r\n    kind: skills\r\n    dirr: x";
    expect(faults(yaml)).toEqual([
      'errand.yaml:1: prot: Unknown key. Did you mean "port"?',
      'errand.yaml:3: tasks.input_timeout: Unknown key. Did you mean "inputTimeout"?',
      "errand.yaml:5: agents.a.dir: This key is required",
      'errand.yaml:7: agents.a.dirr: Unknown key. Did you mean "dir"?',
    ]);
  });

  test.each([
    ["tasks:\n  timeout: 30", /^errand.yaml:2: tasks.timeout: Expected a duration with its unit/],
    ["tasks:\n  somethingElse: 1", /^errand.yaml:2: .* The nearest is "\w+", of: timeout, inputTimeout/],
    ["port: 70000", /^errand.yaml:1: port: Expected a port number/],
    ["logLevel: loud", /^errand.yaml:1: logLevel: Expected one of: debug, info/],
    ["publicUrl: agents.example.com", /^errand.yaml:1: publicUrl: Expected an http or https URL/],
    ["db: mysql://db/errand", /^errand.yaml:1: db: Expected a SQLite file/],
    ["outbound:\n  allow:\n    - 10.0.0.0/8\n    - {}", /^errand.yaml:4: outbound.allow\[1\]: Expected text/],
    ["outbound:\n  allow: [localhost]", /^errand.yaml:2: outbound.allow\[0\]: Expected an address or a range/],
    ["agents:\n  a: { kind: robot }", /^errand.yaml:2: agents.a.kind: Expected one of: skills, llm/],
    ["agents:\n  My_Agent: { kind: skills, dir: x }", /^errand.yaml:2: agents.My_Agent: An agent's id is/],
    ["agents:\n  tasks: { kind: skills, dir: x }", /^errand.yaml:2: agents.tasks: An agent's id cannot be/],
    ["port: 1\nport: 2", /^errand.yaml:2: This key is given twice/],
    ["tasks:\n\ttimeout: 1s", /^errand.yaml:2: Tabs are not allowed/],
    ["tasks: { timeout: ${T} }", /^errand.yaml:1: Inside { } or \[ \], put a reference in quotes/],
    ["port: 1\nname:\u00a0A\nhost: a", /^errand.yaml:2: This line has a no-break space/],
    ["# Mine\nname:\u00a0A\n\n# The port\nport: 1", /^errand.yaml:2: This line has a no-break space/],
    ["name:\u00a0A", /^errand.yaml:1: This line has a no-break space/],
    ["port: 1\nname:\u00a0A\n\n# The host\nhost: a", /^errand.yaml:2: This line has a no-break space/],
    ["tasks:\n  timeout:\u00a01s\n  # Short\n  retention: 1d", /^errand.yaml:2: This line has a no-break space/],
    ["```yaml\nport: 1\n```", /^errand.yaml:1: Remove the ``` lines/],
    ["name: *star", /^errand.yaml:1: There is no anchor/],
    ["name: !bang", /^errand.yaml:1: Unresolved tag/],
    ["port: 1\n---\nport: 2", /^errand.yaml:2: The file has a second document/],
    ["- port", /^errand.yaml:1: Expected settings/],
    ["apiKey: sk_live_1", /^errand.yaml:1: apiKey: This is a secret.*ERRAND_API_KEY$/],
  ])("%j", (yaml, message) => expect(faults(yaml)).toEqual([expect.stringMatching(message)]));

  test("a bad flag, variable or option is named as such", () => {
    expect(faults("", { ERRAND_WATCH: "maybe" }, { grpcPort: "80a" })).toEqual([
      "--grpc-port: Expected a port number from 0 to 65535",
      "ERRAND_WATCH: Expected true or false",
    ]);
    expect(() => loadConfig(settings, { prot: 1, env: {} })).toThrow(
      'createErrand: prot: Unknown key. Did you mean "port"?',
    );
  });

  test.each([
    ["a list", [() => "hi"]],
    ["a Map", new Map([["hi", () => "hi"]])],
    ["a URL", new URL("file:///skills")],
    ["a function", () => "hi"],
  ])("skills given as %s are refused", (_what, skills) => {
    expect(() => loadConfig(settings, { skills: skills as never, env: {} })).toThrow(
      "createErrand: skills: Expected a folder",
    );
  });

  test("skills may be the exports of a module", async () => {
    const source = "data:text/javascript,export const hi = () => 'hi'";
    const skills = await import(source);
    expect(loadConfig(settings, { skills, env: {} }).skills).toBe(skills);
  });

  test("a refused value is not repeated, since it may be a credential", () => {
    expect(faults("push:\n  secret: hunter2\ndb: redis://u:hunter2@db").join()).not.toContain("hunter2");
  });

  test("a config file that was asked for must exist", () => {
    expect(() => loadConfig(settings, { config: "no-such.yaml", env: {} })).toThrow(
      "There is no config file no-such.yaml",
    );
  });
});

test.each([
  ["requiresRole:", "requiresRole: Expected a role"],
  ["agents:\n  a:\n    kind: llm\n    requiresRole:\n    # - finance", "agents.a.requiresRole: Expected a role"],
  ["requiresRole: finance, audit", "Give several roles as a list"],
  [
    "agents: { a: { kind: llm, tools: { t: { agent: host, permission: { from: boss, exceptCaller: ~ } } } } }",
    "permission",
  ],
])("a guard that would not hold as it was meant is refused: %j", (yaml, message) => {
  expect(faults(yaml)).toEqual([expect.stringContaining(message)]);
});

test("a role may be an LDAP group", () => {
  expect(load("requiresRole: CN=Finance,OU=Groups").requiresRole).toBe("CN=Finance,OU=Groups");
});

import { setFlagsFromString } from "node:v8";
import type { Command } from "commander";
import type { Address, GuardedApp, Host } from "../app.js";
import { shellWord } from "../client/vocabulary.js";
import { addJsonFlag } from "./flags.js";
import { type OutputFlags, print, table, withExamples } from "./output.js";

type Agent = NonNullable<ReturnType<Host["registry"]["callable"]>>;

/** To the operator's own skill or agent, if there is one. Never to a remote or coding agent, which would set to work. */
function firstCall(url: string, { access, config, registry }: Host, others: Agent[]): string {
  const other = config.skills === undefined ? others.find(({ serverOnly }) => !serverOnly) : undefined;
  const skill = [...((other ?? registry.find("host")?.agent)?.skills ?? [])].find(
    ([, { examples }]) => examples?.length,
  );
  const address = other ? `${url}/a2a/${other.id}` : url;
  const words = [
    // Under npm or npx, `errand` is not on the user's own PATH.
    config.env.npm_command ? "npx errand a2a stream" : "errand a2a stream",
    address === "http://127.0.0.1:4280" ? "" : `--url ${address}`,
    access.open ? "" : "--key YOUR_KEY",
    skill ? `--skill ${skill[0]}` : "",
    shellWord(skill?.[1].examples?.[0] ?? "Hello"),
  ];
  return words.filter(Boolean).join(" ");
}

function banner({ url, grpc }: Address, host: Host): string {
  const { access, registry } = host;
  const others = registry.list().flatMap(({ agent: { id } }) => (id !== "host" && registry.callable(id)) || []);
  const closed = ["by key", ...access.tokens.issuers.map(({ name }) => `a token from ${name}`)].join(", or ");
  const rows = [
    ["Agent", `${url}/a2a`],
    ["Card", `${url}/.well-known/agent-card.json`],
    ...others.slice(0, 10).map((agent) => [agent.name, `${url}/a2a/${agent.id}`]),
    ...(grpc ? [["gRPC", grpc]] : []),
    ["Console", `${url}/console`],
    ["Access", access.open ? "open, to this machine only, until the first key is made" : closed],
  ];
  const lines = table(rows.map(([name, value]) => [`  ${name}`, `${value}`]));
  return `Errand is serving.\n\n${lines}\n\nTry this in another terminal:\n\n  ${firstCall(url, host, others)}\n`;
}

function exitWhenStopped({ close, outdated, guard, host: { log } }: GuardedApp): void {
  const exit = (code: number): never => {
    guard.expectExit();
    process.exit(code);
  };
  let asked: number | undefined;
  const stop = (signal: NodeJS.Signals): void => {
    // npm passes on a Ctrl-C that the terminal has sent here too, so only a later signal is a second one.
    if (asked !== undefined && performance.now() - asked > 1000) exit(1);
    if (asked !== undefined) return;
    asked = performance.now();
    log.info({ signal }, "Stopping once running tasks have had their grace period. A second signal stops at once.");
    // An explicit exit, since a skill may have left timers or sockets open.
    close().then(
      () => exit(0),
      (err) => {
        log.error({ err }, "The server did not stop cleanly");
        exit(1);
      },
    );
  };
  process.on("SIGTERM", stop).on("SIGINT", stop);
  const fail = (): never => exit(1);
  outdated.then(close).then(fail, fail);
}

async function serve({ json, ...flags }: OutputFlags): Promise<void> {
  // Requests outlive a young collection while they wait for their commit, and V8 would take them for long-lived.
  setFlagsFromString("--no-allocation-site-pretenuring");
  const { createGuardedApp } = await import("../app.js");
  // The flags are text. The config schema reads and checks them, as it does the variables.
  const app = await createGuardedApp({ command: "serve", flags });
  exitWhenStopped(app);
  try {
    const address = await app.listen();
    print({ json }, address, banner(address, app.host));
  } catch (error) {
    await app.close();
    throw error;
  }
}

export function addServeCommand(program: Command): void {
  const command = program
    .command("serve")
    .description("Serve the skills folder and the agents of errand.yaml")
    .option("--host <address>", "where to listen (default: 127.0.0.1)")
    .option("--port <number>", "the HTTP port, or 0 for a free one (default: 4280)")
    .option("--grpc-port <number>", "serve gRPC too, on this port")
    .option("--public-url <url>", "the address that cards give out")
    .option("--trust-proxy", "believe X-Forwarded-* headers")
    .option("--config <file>", "the config file (default: errand.yaml, if there is one)")
    .option("--skills <folder>", "the skills of the host's own agent (default: ./skills, if there is one)")
    .option("--db <location>", "a SQLite file, a postgres:// URL or :memory: (default: .errand/errand.db)")
    .option("--watch", "reload skills when their files change")
    .option("--log-level <level>", "debug, info, warn, error or silent (default: info)")
    .addHelpText("after", "\nEach flag has a variable, such as ERRAND_GRPC_PORT. Flag beats variable beats file.")
    .action(serve);
  withExamples(addJsonFlag(command), [
    "errand serve --watch",
    "errand serve --host 0.0.0.0 --public-url https://agents.example.com",
    "errand serve --db postgres://errand@localhost/errand --grpc-port 4281",
  ]);
}

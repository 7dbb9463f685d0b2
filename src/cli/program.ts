import { createRequire } from "node:module";
import { Command } from "commander";
import { withExamples } from "./output.js";

type AddCommand = (program: Command) => void;

const COMMANDS: Record<string, () => Promise<AddCommand>> = {
  serve: async () => (await import("./serve.js")).addServeCommand,
  a2a: async () => (await import("./a2a/index.js")).addA2aCommand,
  tasks: async () => (await import("./tasks/index.js")).addTasksCommand,
  erase: async () => (await import("./erase.js")).addEraseCommand,
  credits: async () => (await import("./credits.js")).addCreditsCommand,
  x402: async () => (await import("./x402.js")).addX402Command,
  init: async () => (await import("./init.js")).addInitCommand,
  keys: async () => (await import("./keys.js")).addKeysCommand,
  settings: async () => (await import("./settings.js")).addSettingsCommand,
  agents: async () => (await import("./agents.js")).addAgentsCommand,
  schedules: async () => (await import("./schedules.js")).addSchedulesCommand,
  audit: async () => (await import("./audit.js")).addAuditCommand,
  backup: async () => (await import("./backup.js")).addBackupCommand,
  "forget-secret": async () => (await import("./forget-secret.js")).addForgetSecretCommand,
};

/** Commands of `errand a2a` that people type without the `a2a`. */
const CALLS = ["send", "stream", "watch", "card"];

/** Loads only the command that was `asked` for. Help and a mistyped name need them all. */
export async function createProgram(asked?: string): Promise<Command> {
  const isCall = CALLS.includes(asked ?? "");
  const program = new Command("errand")
    .description("A self-hosted server for A2A agents that never loses a task")
    .version(createRequire(import.meta.url)("../../package.json").version)
    .enablePositionalOptions()
    .showSuggestionAfterError(!isCall)
    .showHelpAfterError(isCall ? `Did you mean "errand a2a ${asked}"?` : "Add --help to see how the command is used.");
  const named = Object.entries(COMMANDS).filter(([name]) => name === asked);
  for (const [, load] of named.length > 0 ? named : Object.entries(COMMANDS)) (await load())(program);
  return withExamples(program, ["errand init", "errand serve --watch", "errand a2a stream --skill hello Ada"]);
}

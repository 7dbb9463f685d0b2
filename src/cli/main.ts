#!/usr/bin/env node
import { createRequire } from "node:module";
import { Command } from "commander";
import { remark, withExamples } from "./output.js";

type AddCommand = (program: Command) => void;

const COMMANDS: Record<string, () => Promise<AddCommand>> = {
  serve: async () => (await import("./serve.js")).addServeCommand,
  a2a: async () => (await import("./a2a/index.js")).addA2aCommand,
  credits: async () => (await import("./credits.js")).addCreditsCommand,
  init: async () => (await import("./init.js")).addInitCommand,
  keys: async () => (await import("./keys.js")).addKeysCommand,
  settings: async () => (await import("./settings.js")).addSettingsCommand,
  agents: async () => (await import("./agents.js")).addAgentsCommand,
  backup: async () => (await import("./backup.js")).addBackupCommand,
  "forget-secret": async () => (await import("./forget-secret.js")).addForgetSecretCommand,
};

const program = new Command("errand")
  .description("A self-hosted server for A2A agents that never loses a task")
  .version(createRequire(import.meta.url)("../../package.json").version)
  .enablePositionalOptions()
  .showHelpAfterError("Add --help to see how the command is used.");
withExamples(program, ["errand init", "errand serve --watch", 'errand a2a stream --skill hello "Ada"']);

// Only the command that was asked for is loaded. Help and a mistyped name need them all.
const asked = Object.entries(COMMANDS).filter(([name]) => name === process.argv[2]);
for (const [, load] of asked.length > 0 ? asked : Object.entries(COMMANDS)) (await load())(program);

// `errand keys list | head -1` is no failure.
process.stdout.on("error", (error: NodeJS.ErrnoException) => process.exit(error.code === "EPIPE" ? 0 : 1));

try {
  await program.parseAsync();
} catch (error) {
  remark(`error: ${error instanceof Error ? error.message : error}`);
  // At once, since a skill file that did load may have left a timer running.
  process.exit(1);
}

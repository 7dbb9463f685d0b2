// The flags that commands share, and the database that --db and --config name.

import { hostname, userInfo } from "node:os";
import { type Command, type CommandOptions, InvalidArgumentError, Option } from "commander";
import type { Host } from "../app.js";
import type { Actor } from "../client/vocabulary.js";
import { type OutputFlags, remark } from "./output.js";

function readVariable({ required, negate, parseArg }: Option, text: string): unknown {
  if (required) return parseArg ? parseArg(text, undefined) : text;
  if (/^(true|yes|on|1)$/i.test(text)) return !negate;
  if (/^(false|no|off|0)$/i.test(text)) return negate;
  throw new Error("Expected true or false");
}

/**
 * Adds a flag whose variable is read as those of the settings are. Commander would take an empty variable for a value,
 * and `false` for a switch that is on, so it only fetches the text, into a hidden option.
 */
export function addFlag(command: Command, option: Option, variable: string): Command {
  const fetched = new Option(`--${variable} <text>`).env(variable).hideHelp();
  option.description += ` (env: ${variable})`;
  return command
    .addOption(option)
    .addOption(fetched)
    .hook("preAction", () => {
      const name = option.attributeName();
      const text = command.getOptionValue(fetched.attributeName())?.trim();
      if (!text || command.getOptionValueSource(name) === "cli") return;
      try {
        command.setOptionValueWithSource(name, readVariable(option, text), "env");
      } catch (cause) {
        throw new Error(`${variable}: ${(cause as Error).message}`, { cause });
      }
    });
}

function count(text: string): number {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError("Expected a whole number above zero.");
  return Number(text);
}

export const addLimitFlag = (command: Command): Command =>
  addFlag(command, new Option("--limit <count>", "how many").argParser(count).default(50), "ERRAND_LIMIT");

export const addJsonFlag = (command: Command): Command =>
  addFlag(command, new Option("--json", "print JSON"), "ERRAND_JSON");

export interface StoreFlags extends OutputFlags {
  db?: string;
  config?: string;
}

/** Adds a subcommand that takes `--db`, `--config` and `--json`. */
export function storeCommand(parent: Command, usage: string, description: string, options?: CommandOptions): Command {
  const command = parent
    .command(usage, options)
    .description(description)
    .option("--db <location>", "a SQLite file or a postgres:// URL (default: .errand/errand.db)")
    .option("--config <file>", "the config file (default: errand.yaml, if there is one)");
  return addJsonFlag(command);
}

/**
 * Opens the database beside any server that is using it. A missing SQLite file is more likely a mistyped path than
 * a wish for a new one, so it is an error, but for a command that may `create` it before the first start.
 */
async function openStore<T>(
  { db, config }: StoreFlags,
  work: (host: Host) => T | Promise<T>,
  { create = false } = {},
): Promise<T> {
  const { openHost } = await import("../app.js");
  const options = { command: create ? "prepare" : "beside", flags: { db, config } } as const;
  const host = await openHost(options);
  try {
    if (host.config.dbIsNew) {
      remark(`Created a new database at ${host.config.db}`);
      remark("If you meant a server that has run before, repeat this in its folder, or with its --db or --config.");
    }
    return await work(host);
  } finally {
    await host.db.close();
  }
}

function systemUser(): string {
  try {
    return userInfo().username;
  } catch {
    // A container may run as a user who has no name.
    return `${process.getuid?.()}`;
  }
}

/** Who runs this command, for the audit log. */
export function operator(): Actor {
  // biome-ignore lint/style/noProcessEnv: it tells of this process, and is no setting.
  const [user, { SUDO_USER: sudoer }] = [systemUser(), process.env];
  const name = sudoer && sudoer !== user ? `${user} (sudo by ${sudoer})` : user;
  return { id: `cli:${user}`, name, credential: "none", via: "cli", address: hostname() };
}

export type Recorder = ReturnType<Host["audit"]["recorder"]>;

/** For a command that only reads. Any change fails, so that no command can make one and forget the audit log. */
export function withStore<T>(flags: StoreFlags, work: (host: Host) => T | Promise<T>): Promise<T> {
  return openStore(flags, (host) => {
    host.audit.refuseChanges();
    return work(host);
  });
}

/** For a command that changes something. It hands `record` to the code that makes the change. */
export function changeStore<T>(
  flags: StoreFlags,
  work: (host: Host, record: Recorder) => Promise<T>,
  options?: { create: boolean },
): Promise<T> {
  return openStore(flags, (host) => work(host, host.audit.recorder(operator())), options);
}

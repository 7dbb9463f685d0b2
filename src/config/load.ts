import { randomBytes } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { z } from "zod";
import type { SecretSource } from "../access/secret.js";
import { isPostgresUrl } from "../db/open.js";
import { findLossNote } from "../db/sqlite-loss-note.js";
import { dotted } from "../protocol/wording.js";
import { checkSettings, describeFault, type Source, single } from "./check.js";
import { readConfigFile } from "./file.js";
import type { CommandOptions, Config, ProgramOptions } from "./schema.js";

/** What is worked out here, and is no setting as it stands. */
type Derived =
  | keyof SecretSource
  | "skills"
  | "apiKey"
  | "configFile"
  | "baseDir"
  | "env"
  | "serving"
  | "loadsSkills"
  | "readOnly"
  | "dbIsNew"
  | "secretFileExists";

/** The settings that have a flag, and so a variable. */
const FLAGS = ["host", "port", "grpcPort", "publicUrl", "trustProxy", "db", "skills", "watch", "logLevel"];
const DEFAULT_FILES = ["errand.yaml", "errand.yml"];

const words = (name: string, separator: string): string => name.replace(/[A-Z]/g, `${separator}$&`);

/** An empty variable counts as unset, and one from a file with CRLF loses its CR. */
const variable = (env: Config["env"], name: string): string | undefined => env[name]?.trim() || undefined;

/** Read as a record, a list would give the ids 0, 1 and so on, and a Map, a URL or a promise no skill at all. */
const isSkillSource = (skills: unknown): boolean =>
  /^\[object (String|Object|Module)\]$/.test(Object.prototype.toString.call(skills));

function fromVariables(env: Config["env"]): Source[] {
  return FLAGS.flatMap((setting) => {
    const name = `ERRAND_${words(setting, "_").toUpperCase()}`;
    const value = variable(env, name);
    return value === undefined ? [] : single(name, setting, value);
  });
}

function fromFlags(flags: CommandOptions["flags"]): Source[] {
  return FLAGS.flatMap((setting) => {
    const value = flags[setting];
    return value === undefined ? [] : single(`--${words(setting, "-").toLowerCase()}`, setting, value);
  });
}

function findSecret(given: string | undefined, dbFile: string | undefined): SecretSource {
  const secretFile = dbFile && `${dbFile}.secret`;
  if (given) return { secret: given, secretFrom: "given", secretFile };
  const kept = secretFile && existsSync(secretFile) && readFileSync(secretFile, "utf8").trim();
  if (kept) return { secret: kept, secretFrom: "file", secretFile };
  return { secret: randomBytes(32).toString("hex"), secretFrom: "new", secretFile };
}

/** Options or flags beat variables, which beat the file. It changes nothing on disk. */
export function loadConfig<Values extends Omit<Config, Derived>>(
  settings: z.ZodObject & z.ZodType<Values & { skills?: string }>,
  given: ProgramOptions | CommandOptions,
): Config & Omit<Values, "skills"> {
  const { command, flags = {} }: Partial<CommandOptions> = "command" in given ? given : {};
  const { skills, config, apiKey, secret, env: _, ...options }: ProgramOptions = command ? {} : given;
  const env = given.env ?? process.env;
  const serving = command === undefined || command === "serve";
  const loadsSkills = serving || command === "replay" || command === "check";

  const named = config ?? (flags.config as string | undefined) ?? variable(env, "ERRAND_CONFIG");
  const path = named ?? (command && DEFAULT_FILES.find((name) => existsSync(name)));
  const file = path === undefined ? undefined : readConfigFile(path, env);
  if (skills !== undefined && !isSkillSource(skills)) {
    throw new Error("createErrand: skills: Expected a folder's path, or skills by id, such as { hello: mySkill }");
  }
  const folder = typeof skills === "string" ? skills : undefined;
  const overrides: Source[] = [
    ...fromVariables(env),
    ...fromFlags(flags),
    { values: { ...options, skills: folder }, locate: (at) => `createErrand: ${dotted(at)}` },
  ];
  const overridden = (name: PropertyKey): boolean => overrides.some(({ values }) => values[name] !== undefined);

  // Beside a server, an operator's shell need not hold the providers' keys.
  const unset = file?.unset.filter(
    ([name, below]) => (loadsSkills || name === "db") && (below || !overridden(name ?? "")),
  );
  if (file && unset?.length) throw new Error(unset.map((at) => describeFault(file, at, "")).join("\n"));
  const values = checkSettings(settings, file ? [file, ...overrides] : overrides, { lenient: !loadsSkills });

  const baseDir = resolve(dirname(path ?? "."));
  const located = (name: string, to: string): string => (overridden(name) ? resolve(to) : resolve(baseDir, to));
  const dbFile = values.db === ":memory:" || isPostgresUrl(values.db) ? undefined : located("db", values.db);
  const dbIsNew = dbFile !== undefined && !existsSync(dbFile);
  // A file that a server has lost is refused on opening, with its cause.
  if (dbIsNew && !serving && command !== "prepare" && !findLossNote(dbFile)) {
    throw new Error(`There is no database at ${dbFile}. Give the server's --db or --config, or start it once.`);
  }
  if (!serving && values.db === ":memory:") {
    throw new Error("A database in :memory: belongs to its server alone. Use that server's API.");
  }
  const usualSkills = resolve(baseDir, "skills");
  const foundSkills = (command || file) && existsSync(usualSkills) ? usualSkills : undefined;

  return {
    ...values,
    ...findSecret(secret ?? variable(env, "ERRAND_SECRET"), dbFile),
    db: dbFile ?? values.db,
    skills: typeof skills === "object" ? skills : values.skills ? located("skills", values.skills) : foundSkills,
    apiKey: apiKey || (variable(env, "ERRAND_API_KEY") ?? variable(env, "OMNIROUTE_API_KEY")),
    configFile: path === undefined ? undefined : resolve(path),
    baseDir,
    env,
    serving,
    loadsSkills,
    readOnly: command === "check",
    dbIsNew,
    secretFileExists: dbFile !== undefined && existsSync(`${dbFile}.secret`),
  };
}

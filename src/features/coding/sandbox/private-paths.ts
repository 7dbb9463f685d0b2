// The places on this machine that are the server's own, and that no agent or check may read.

import { existsSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, isAbsolute, join, relative, resolve } from "node:path";
import { NIL } from "uuid";
import type { Config } from "../../../config/schema.js";
import { agentsOfKind } from "../../feature.js";
import type { CodingConfig } from "../config.js";
import { prefixOf, worktreeDirOf } from "../leftovers.js";
import { homeOf, isWithin, locate } from "../paths.js";

/** Also of what does not exist yet. */
function realPathOf(path: string): string {
  try {
    return realpathSync.native(path);
  } catch {
    return join(realPathOf(dirname(path)), basename(path));
  }
}

/** A link's own place and that of its target, since files such as a `-wal` may lie beside either. */
const placesOf = (file: string): string[] => [join(realPathOf(dirname(file)), basename(file)), realPathOf(file)];

function envFilesOfNode(): string[] {
  return process.execArgv.flatMap((argument, at) => {
    const [flag, joined] = /^--env-file(?:-if-exists)?(?:=(.*))?$/.exec(argument) ?? [];
    return (flag && (joined ?? process.execArgv[at + 1])) || [];
  });
}

/** All paths are real ones. */
export interface PrivatePaths {
  /** Each also stands for the files beside it whose names go on from its own, as `errand.db-wal` and `.env.local` do. */
  files: readonly string[];
  /** Of these, only what is asked for by name is shown. The folder of each of `files` is one. */
  folders: readonly string[];
}

export const isPrivateFile = ({ files }: PrivatePaths, path: string): boolean =>
  files.some((file) => path.startsWith(file) && /^($|[-.~/])/.test(path.slice(file.length)));

/** Of all coding agents, since one's sandbox must not show another's work. */
export function privatePathsOf(config: Config): PrivatePaths {
  const { db, secretFile, configFile, baseDir, env } = config;
  const agents = agentsOfKind<CodingConfig>(config, "coding");
  const named = [isAbsolute(db) && db, secretFile, configFile, env.DOTENV_CONFIG_PATH, ...envFilesOfNode()];
  const places = [...named, join(baseDir, ".env"), ".env"].flatMap((file) => (file ? placesOf(resolve(file)) : []));
  // A folder named .env is a virtual environment.
  const files = places.filter((file) => !existsSync(join(file, "pyvenv.cfg")));
  const real = (folders: string[]): string[] => [...new Set(folders.map((one) => realPathOf(locate(one, config))))];
  const work = agents.flatMap((agent) => [worktreeDirOf(agent, config), agent.cloneDir]);
  const workspaces = agents.flatMap(({ workspaces }) => Object.values(workspaces).flatMap(({ path }) => path ?? []));
  const folders = real([...places.map(dirname), ...work, ...workspaces, homeOf(config), tmpdir(), "/tmp"]);
  return { files: [...new Set(files)], folders };
}

/** The pathspecs that keep a commit of the checkout at `dir` free of private files, and of Errand's own folders. */
export function pathspecsAgainst({ files, folders }: PrivatePaths, dir: string): string[] {
  const top = realPathOf(dir);
  const inside = (paths: readonly string[]): string[] =>
    paths
      .filter((path) => isWithin(path, top))
      .map((path) => join(".", relative(top, path)).replace(/[\\*?[]/g, "\\$&"));
  // Worktrees, copies of a database that was lost, and clones.
  const own = [`${prefixOf(NIL.replaceAll("0", "?"))}*`, "errand-rescued-*", "*-????????.git/*"];
  const patterns = [
    ...inside(files).flatMap((file) => [file, `${file}[-.~]*`]),
    ...inside(folders).flatMap((folder) => own.map((name) => join(folder, name))),
  ];
  // `git add` fails for a pathspec whose literal start names an ignored file, even one to exclude. These have none.
  return patterns.map((pattern) => `:(exclude)${pattern.startsWith("\\") ? "" : "\\"}${pattern}`);
}

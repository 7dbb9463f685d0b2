// Paths on this machine: what one in the settings means, what it lies in, and where a program is.

import { accessSync, constants, statSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";

type Variables = Readonly<Record<string, string | undefined>>;

/** What the paths in the settings start from. */
export interface Origin {
  /** The config file's folder. */
  baseDir: string;
  /** The server's variables. */
  env: Variables;
}

export const homeOf = ({ env }: Origin): string => env.HOME || homedir();

export function locate(path: string, origin: Origin): string {
  const expanded = path.replace(/^~(?=\/|$)/, () => homeOf(origin));
  return resolve(origin.baseDir, expanded);
}

/**
 * A relative path would otherwise be looked for in the worktree, among files that an agent can write. A `~` in an
 * argument stays, since it may be meant for a shell or for another machine.
 */
export function withAbsolutePaths(argv: string[], origin: Origin): string[] {
  return argv.map((word, at) =>
    /^\.\.?\//.test(word) || (at === 0 && word.includes("/")) ? locate(word, origin) : word,
  );
}

export const isWithin = (path: string, folder: string): boolean =>
  path === folder || path.startsWith(folder === "/" ? folder : `${folder}/`);

export const programFolders = ({ PATH = "/usr/bin:/bin" }: Variables): string[] => PATH.split(":");

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

export function findProgram(name: string, env: Variables): string | undefined {
  return programFolders(env)
    .map((folder) => resolve(folder, name))
    .find(isProgram);
}

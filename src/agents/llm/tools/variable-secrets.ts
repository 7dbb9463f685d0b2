import { existsSync } from "node:fs";
import { isAbsolute } from "node:path";

/** A key in base64 may begin with a slash too. */
const isPath = (value: string): boolean => /^\.\.?\//.test(value) || (isAbsolute(value) && existsSync(value));

/** The values of a command's `env` that may be credentials. A path is none, and the model needs it to name a file. */
export function variableSecrets(env: Record<string, string> = {}): string[] {
  return Object.values(env).filter((value) => !isPath(value));
}

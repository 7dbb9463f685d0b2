import { inspect } from "node:util";
import type { Config } from "../config/schema.js";

const MAX_CAUSES = 5;
const CAUSE_CHARACTERS = 4000;

interface Described {
  type?: string;
  message: string;
  code?: string;
  stack?: string;
  cause?: Described;
}

/** Named fields only: a client's error often carries the whole request, with its credentials. */
export function describeError(error: unknown, causes: number = MAX_CAUSES): Described {
  if (!(error instanceof Error)) return { message: typeof error === "string" ? error : inspect(error, { depth: -1 }) };
  const { name, message, stack, code, cause } = error as NodeJS.ErrnoException;
  const inner = cause !== undefined && causes > 0 ? describeError(cause, causes - 1) : undefined;
  return { type: name, message, code, stack, cause: inner };
}

/** Takes the secrets that this server was given out of a text, which may be JSON. */
export function createRedactor({ apiKey, secret, env }: Config): (text: string) => string {
  const variables = Object.entries(env).flatMap(([name, value]) =>
    /KEY|SECRET|TOKEN|PASSWORD/i.test(name) ? value : [],
  );
  const secrets = [apiKey, secret, ...variables].flatMap((value) =>
    value && value.length >= 12 ? [JSON.stringify(value).slice(1, -1), value] : [],
  );
  return (text) =>
    secrets
      .reduce((rest, one) => rest.replaceAll(one, "[secret]"), text)
      .replace(/sk_live_[\w-]+/g, "[secret]")
      .replace(/(:\/\/[^\s/:@"\\]*:)[^\s/@"\\]+@/g, "$1[secret]@");
}

/** Words what a skill threw for the console, with no more in it than the log has. */
export function createCauseWriter(config: Config): (error: unknown) => string {
  const redact = createRedactor(config);
  const textOf = ({ stack, message, cause }: Described): string =>
    `${stack ?? message}${cause ? `\nCaused by: ${textOf(cause)}` : ""}`;
  return (error) => redact(textOf(describeError(error))).slice(0, CAUSE_CHARACTERS);
}

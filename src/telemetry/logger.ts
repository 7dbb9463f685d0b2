import { type Logger, pino } from "pino";
import type { Config } from "../config/schema.js";

const MAX_CAUSES = 5;

/** Named fields only: a client's error often carries the whole request, with its credentials. */
function describe(error: unknown, causes: number = MAX_CAUSES): unknown {
  if (!(error instanceof Error)) return { message: String(error) };
  const { name, message, stack, code, cause } = error as NodeJS.ErrnoException;
  return {
    type: name,
    message,
    code,
    stack,
    cause: cause !== undefined && causes > 0 ? describe(cause, causes - 1) : undefined,
  };
}

/** The secrets that this server was given, as they would stand inside a line of JSON. */
function secretsOf({ apiKey, secret, env }: Config): string[] {
  const variables = Object.entries(env).flatMap(([name, value]) =>
    /KEY|SECRET|TOKEN|PASSWORD/i.test(name) ? value : [],
  );
  return [apiKey, secret, ...variables].flatMap((value) =>
    value && value.length >= 12 ? JSON.stringify(value).slice(1, -1) : [],
  );
}

function redactor(secrets: readonly string[]): (line: string) => string {
  return (line) =>
    secrets
      .reduce((text, secret) => text.replaceAll(secret, "[secret]"), line)
      .replace(/sk_live_[\w-]+/g, "[secret]")
      .replace(/(:\/\/[^\s/:@"\\]*:)[^\s/@"\\]+@/g, "$1[secret]@");
}

/** One JSON object for each line on stderr or, on a terminal, the same for people to read. */
export async function createLogger(config: Config): Promise<Logger> {
  const stream = process.stderr.isTTY
    ? (await import("pino-pretty")).build({ destination: 2, sync: true })
    : process.stderr;
  return pino(
    {
      level: config.logLevel,
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
      serializers: { err: (error) => describe(error) },
      hooks: { streamWrite: redactor(secretsOf(config)) },
    },
    stream,
  );
}

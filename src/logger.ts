import { inspect } from "node:util";
import { type Logger, pino } from "pino";
import { clientSecrets } from "./access/tokens/settings.js";
import type { Config } from "./config/schema.js";
import { Redactor } from "./redactor.js";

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
function describeError(error: unknown, causes: number = MAX_CAUSES): Described {
  if (!(error instanceof Error)) return { message: typeof error === "string" ? error : inspect(error, { depth: -1 }) };
  const { name, message, stack, code, cause } = error as NodeJS.ErrnoException;
  const inner = cause !== undefined && causes > 0 ? describeError(cause, causes - 1) : undefined;
  return { type: name, message, code, stack, cause: inner };
}

/** Masks the secrets that this server was given, any key of Errand's, any JWT, and the password in any URL. */
export function serverRedactor({ apiKey, secret, auth, env }: Config): Redactor {
  const variables = Object.entries(env).flatMap(([name, value]) =>
    /KEY|SECRET|TOKEN|PASSWORD/i.test(name) ? value : [],
  );
  const patterns = [
    /sk_live_[\w-]+/g,
    /(?<![\w-])eyJ[\w-]+\.eyJ[\w-]+\.[\w-]*/g,
    /(?<=:\/\/[^\s/:@"\\]*:)[^\s/@"\\]+(?=@)/g,
  ];
  return new Redactor([apiKey, secret, ...clientSecrets(auth), ...variables], {
    mask: "[secret]",
    shortest: 12,
    patterns,
  });
}

/** Words what a skill threw for the console, with no more in it than the log has. */
export function createCauseWriter(redactor: Redactor): (error: unknown) => string {
  const textOf = ({ stack, message, cause }: Described): string =>
    `${stack ?? message}${cause ? `\nCaused by: ${textOf(cause)}` : ""}`;
  return (error) => redactor.redact(textOf(describeError(error))).slice(0, CAUSE_CHARACTERS);
}

/** One JSON object for each line on stderr or, on a terminal, the same for people to read. */
export async function createLogger(config: Config): Promise<Logger> {
  const stream = process.stderr.isTTY
    ? (await import("pino-pretty")).build({ destination: 2, sync: true })
    : process.stderr;
  const redactor = serverRedactor(config);
  return pino(
    {
      level: config.logLevel,
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
      serializers: { err: (error) => describeError(error) },
      hooks: { streamWrite: (line) => redactor.redact(line) },
    },
    stream,
  );
}

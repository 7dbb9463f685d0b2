import { type Logger, pino } from "pino";
import type { Config } from "../config/schema.js";

export function createLogger({ logLevel }: Config): Logger {
  return pino({ level: logLevel, base: undefined }, process.stderr);
}

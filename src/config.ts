import { randomUUID } from "node:crypto";
import { type Config, type ErrandOptions, settings } from "./config/schema.js";

export function loadConfig({ skills, config, apiKey, secret, env, ...rest }: ErrandOptions): Config {
  const given = { skills, apiKey, secret: secret ?? randomUUID(), env: env ?? process.env };
  return { ...settings.parse(rest), ...given, baseDir: process.cwd() };
}

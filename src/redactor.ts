import { existsSync } from "node:fs";
import { isAbsolute } from "node:path";
import { isObject } from "./protocol/json.js";

export const MASK = "********";

/** Their values are no secret, and turn up in answers. */
const PUBLIC_HEADERS = /^(accept|content-type|user-agent)$/i;

/** The settings with which a server is called, or a command is run. */
interface Connection {
  url?: string;
  headers?: Record<string, string>;
  env?: Record<string, string>;
}

interface RedactorOptions {
  mask?: string;
  /** A secret that is shorter than this is more likely a word than a credential. */
  shortest?: number;
  /** Masked too, but only as they stand. An expression must be global. */
  patterns?: readonly (string | RegExp)[];
  /** Masked by `redactWithHosts` alone, in any case of letters. */
  hosts?: readonly string[];
  /** Masked by `redactWithAddresses` alone. They must be global. */
  addresses?: readonly RegExp[];
}

/** The source of an expression that matches this text. */
export const literally = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** Each value as the URL spells it and as a server reads it. A name with no value is one too. */
function queryValues(url: string): string[] {
  const { search, searchParams } = new URL(url);
  const spelled = search.slice(1).split("&");
  return [...spelled.map((pair) => pair.replace(/^[^=]*=(?=[^=])/, "")), ...searchParams.values()];
}

/** A key in base64 may begin with a slash too. */
const isPath = (value: string): boolean => /^\.\.?\//.test(value) || (isAbsolute(value) && existsSync(value));

/** The values that may be credentials. A path is none, and a model needs it to name a file. */
export function secretsOf({ url, headers = {}, env = {} }: Connection): string[] {
  const values = Object.entries(headers).flatMap(([name, value]) =>
    PUBLIC_HEADERS.test(name) ? [] : [value, value.replace(/^\S+\s+/, "")],
  );
  return [...values, ...(url ? queryValues(url) : []), ...Object.values(env).filter((value) => !isPath(value))];
}

/** As it stands, in a URL, and in JSON, where some encoders escape a slash. */
function spellings(secret: string): string[] {
  const json = JSON.stringify(secret).slice(1, -1);
  return [secret, encodeURIComponent(secret.toWellFormed()), json, json.replaceAll("/", "\\/")];
}

/** Masks secrets before a text is stored, logged or shown. Servers often quote a request in their errors. */
export class Redactor {
  readonly #mask: string;
  readonly #secrets: (string | RegExp)[];
  readonly #hosts: RegExp[];
  readonly #addresses: readonly RegExp[];

  constructor(
    secrets: readonly (string | undefined)[],
    { mask = MASK, shortest = 8, patterns = [], hosts = [], addresses = [] }: RedactorOptions = {},
  ) {
    const isLong = (text: unknown): text is string => typeof text === "string" && text.length >= shortest;
    const texts = new Set([...secrets.filter(isLong).flatMap(spellings), ...patterns.filter(isLong)]);
    // The longest first, since one may hold another.
    const longestFirst = [...texts].sort((a, b) => b.length - a.length);
    this.#mask = mask;
    this.#secrets = [...longestFirst, ...patterns.filter((pattern) => pattern instanceof RegExp)];
    this.#hosts = hosts.map((host) => new RegExp(literally(host), "gi"));
    this.#addresses = addresses;
  }

  /** Takes a text or any JSON value, whose keys are masked too. */
  redact<T>(value: T): T {
    return this.#replace(value, this.#secrets);
  }

  redactWithHosts<T>(value: T): T {
    return this.#replace(value, [...this.#secrets, ...this.#hosts]);
  }

  redactWithAddresses<T>(value: T): T {
    // The addresses first, since a mask inside one would end it.
    return this.#replace(value, [...this.#addresses, ...this.#secrets]);
  }

  #replace<T>(value: T, patterns: readonly (string | RegExp)[]): T {
    if (patterns.length === 0) return value;
    if (typeof value === "string") {
      return patterns.reduce<string>((text, pattern) => text.replaceAll(pattern, this.#mask), value) as T;
    }
    if (Array.isArray(value)) return value.map((item) => this.#replace(item, patterns)) as T;
    return isObject(value) ? (Object.fromEntries(this.#replace(Object.entries(value), patterns)) as T) : value;
  }
}

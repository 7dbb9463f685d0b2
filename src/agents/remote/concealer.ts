import type { Credentials } from "../../client/credentials.js";
import { isObject } from "../../protocol/json.js";

/** Shorter ones would be found in ordinary words. */
const SHORTEST_SECRET = 6;

/** Goes through any JSON value, keys included. */
function hide<T>(value: T, patterns: readonly RegExp[]): T {
  if (typeof value === "string") return patterns.reduce((rest, one) => rest.replace(one, "[hidden]"), `${value}`) as T;
  if (Array.isArray(value)) return value.map((item) => hide(item, patterns)) as T;
  return isObject(value) ? (Object.fromEntries(hide(Object.entries(value), patterns)) as T) : value;
}

const literally = (text: string, flags: string): RegExp =>
  new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags);

/** Takes a remote's credentials and address out of its own words, before they are stored, logged or shown. */
export class Concealer {
  readonly #secrets: RegExp[];
  readonly #hosts: RegExp[];

  constructor({ apiKey = "", bearerToken = "" }: Credentials, addresses: (string | undefined)[]) {
    const urls = addresses.flatMap((url) => (url && URL.parse(url)) || []);
    // Some agents take their key in the query.
    const queries = urls.flatMap(({ search }) => search.slice(1).split("&"));
    this.#secrets = [apiKey, bearerToken, ...queries]
      .filter((secret) => secret.length >= SHORTEST_SECRET)
      // One may hold another.
      .sort((a, b) => b.length - a.length)
      .map((secret) => literally(secret, "g"));
    this.#hosts = [...urls.map(({ host }) => host), ...urls.map(({ hostname }) => hostname)]
      // A bare name such as "analyst" is also a word, and means nothing outside its network.
      .filter((name) => /[.:]/.test(name))
      .map((name) => literally(name, "gi"));
  }

  /** Leaves the address, since a question may hold a link that the caller has to open. */
  credentials<T>(value: T): T {
    return this.#secrets.length > 0 ? hide(value, this.#secrets) : value;
  }

  all<T>(value: T): T {
    return hide(value, [...this.#secrets, ...this.#hosts]);
  }
}

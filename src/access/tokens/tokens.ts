import type { Logger } from "pino";
import type { Database } from "../../db/database.js";
import { isError } from "../../protocol/errors.js";
import type { Caller } from "../../protocol/types.js";
import { issuerId, subjectOwner } from "../owners.js";
import type { Verified } from "./claims.js";
import { type Fetch, Issuer } from "./issuer.js";
import type { Jwts } from "./jwts.js";
import { type Checked, KnownToken } from "./known-token.js";
import { OpaqueTokens } from "./opaque-tokens.js";
import { Roles } from "./roles.js";
import type { AuthSettings } from "./settings.js";

/** About 15,000 tokens of the usual size. One that has been dropped is only checked again. */
const KNOWN_BYTES = 32 * 1024 * 1024;
const BYTES_OF_AN_ENTRY = 1000;
const MAX_REFUSED = 1000;
const REFUSED_MS = 10_000;

/** Two JSON objects in base64, and a signature at most. An encrypted JWT is opaque to all but its issuer. */
const JWT = /^e[wy][\w-]+\.e[wy3][^.]*(\.[^.]*)?$/;

interface TokensOptions {
  fetch: Fetch;
  log: Logger;
  /** Never to be taken for a token, even when it is mistyped. */
  apiKey: string | undefined;
}

/**
 * The tokens of `auth.issuers`. They are remembered by their digests, as keys are, so only a token's first use waits
 * for a signature or an issuer.
 */
export class Tokens {
  readonly issuers: readonly Issuer[];
  readonly #log: Logger;
  readonly #byId: ReadonlyMap<string, Issuer>;
  readonly #roles: Roles;
  readonly #opaque: OpaqueTokens;
  #jwts: Promise<Jwts> | undefined;
  /** Oldest first, as `#refused` is. */
  readonly #known = new Map<string, { token: KnownToken; bytes: number }>();
  #knownBytes = 0;
  readonly #refused = new Map<string, { error: unknown; until: number }>();
  readonly #checking = new Map<string, Promise<Caller>>();

  constructor({ issuers }: AuthSettings, { fetch, log, apiKey }: TokensOptions) {
    this.issuers = Object.entries(issuers).map(([name, settings]) => new Issuer(name, settings, fetch, log));
    this.#log = log;
    this.#byId = new Map(this.issuers.map((issuer) => [issuerId(issuer.settings.issuer), issuer]));
    this.#roles = new Roles(this.issuers);
    this.#opaque = new OpaqueTokens(this.issuers, apiKey);
  }

  /** It waits for no issuer. It only asks each, so that a wrong URL shows in the log before anyone has called. */
  async prepareToServe(db: Database): Promise<void> {
    for (const { name } of await this.#roles.settle(db)) {
      this.#log.warn(
        `The role "manager" of the issuer "${name}" is "${name}:manager" here, so that it is not taken for another ` +
          `issuer's. To choose, set auth.issuers.${name}.plainRoles to true or false.`,
      );
    }
    for (const issuer of this.issuers) {
      if (!issuer.settings.tokenInfo && !issuer.settings.introspection?.url) issuer.discovery().catch(() => {});
    }
  }

  issuerOf(owner: string): Issuer | undefined {
    return this.#byId.size === 0 ? undefined : this.#byId.get(owner.slice(0, owner.indexOf(":")));
  }

  /** For a token that was seen before, and needs no check now. */
  caller(digest: string): Caller | undefined {
    return this.#known.get(digest)?.token.caller();
  }

  /** Whether it is for `authenticate`, as any issuer's or as the named one's. Anything else can only be a key. */
  mayBeToken(text: string, of?: string): boolean {
    if (this.issuers.length === 0) return false;
    return JWT.test(text) || this.#opaque.issuersFor(text).some(({ name }) => name === (of ?? name));
  }

  /** Requests with the same token share one check. */
  authenticate(token: string, digest: string): Promise<Caller> {
    const known = this.#known.get(digest);
    if (known) return known.token.check();
    const refused = this.#refused.get(digest);
    if (refused && refused.until > Date.now()) return Promise.reject(refused.error);
    const checking =
      this.#checking.get(digest) ?? this.#meet(token, digest).finally(() => this.#checking.delete(digest));
    this.#checking.set(digest, checking);
    return checking;
  }

  /** Makes the token's next use ask its issuer, as after a revocation. */
  distrust(digest: string): void {
    this.#known.get(digest)?.token.distrust();
  }

  async #meet(text: string, digest: string): Promise<Caller> {
    const isJwt = JWT.test(text);
    const first = await (isJwt ? this.#verifyJwt(text) : this.#askOnce(text, digest));
    const token = this.#knownToken(this.#checked(first), text, isJwt ? undefined : first.issuer);
    this.#remember(digest, token, BYTES_OF_AN_ENTRY + text.length + token.latest.roles.join().length);
    return token.latest;
  }

  /** A method of its own, so that the function which it keeps holds on to no claims. */
  #knownToken(first: Checked, text: string, askedOf: Issuer | undefined): KnownToken {
    return new KnownToken(first, async () =>
      this.#checked(await (askedOf ? this.#opaque.verifyAgain(text, askedOf) : this.#verifyJwt(text))),
    );
  }

  async #verifyJwt(token: string): Promise<Verified> {
    this.#jwts ??= import("./jwts.js").then(
      ({ Jwts }) => new Jwts(this.issuers, (issuer) => this.#distrustAll(issuer)),
    );
    return (await this.#jwts).verify(token);
  }

  /** A client that repeats a dead token must not use up what may be asked of its issuer. */
  async #askOnce(token: string, digest: string): Promise<Verified> {
    try {
      return await this.#opaque.verify(token);
    } catch (error) {
      this.#refused.delete(digest);
      if (!isError(error, "UNAVAILABLE")) this.#refused.set(digest, { error, until: Date.now() + REFUSED_MS });
      if (this.#refused.size > MAX_REFUSED) this.#refused.delete(this.#refused.keys().next().value as string);
      throw error;
    }
  }

  #checked(verified: Verified): Checked {
    const { issuer, subject, expires, asOf } = verified;
    const id = subjectOwner(issuer.settings.issuer, subject);
    return { issuer, expires, asOf, caller: { id, name: `${issuer.name}:${subject}`, ...this.#roles.of(verified) } };
  }

  #remember(digest: string, token: KnownToken, bytes: number): void {
    this.#known.set(digest, { token, bytes });
    this.#knownBytes += bytes;
    for (const [oldest, entry] of this.#known) {
      if (this.#knownBytes <= KNOWN_BYTES && entry.token.expires > Date.now()) return;
      this.#known.delete(oldest);
      this.#knownBytes -= entry.bytes;
    }
  }

  #distrustAll(issuer: Issuer): void {
    for (const { token } of this.#known.values()) if (token.issuer === issuer) token.distrust();
  }
}

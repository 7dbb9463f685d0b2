import type { Logger } from "pino";
import type { Database, Recorder } from "../db/database.js";
import type { Revision } from "../db/revision.js";
import type { Vault } from "../db/vault.js";
import { A2AError, invalidField } from "../protocol/errors.js";
import { ENV, EXPECTED_USER, isUser, LOCAL, sponsorOf, userOwner } from "../protocol/owners.js";
import type { Caller } from "../protocol/types.js";
import { CredentialWatch } from "./credential-watch.js";
import { type Exposure, refuseExposure } from "./exposure.js";
import { digestOfSecret, Keys } from "./keys.js";
import { Owners } from "./owners.js";
import { RateLimiter } from "./rate-limiter.js";
import { bindSecret, forgetSecret, type SecretSource } from "./secret.js";
import type { Key, SettingValues } from "./shapes.js";
import { LiveSettings, readSetting, writeSetting } from "./stored-settings.js";
import type { Tokens } from "./tokens/tokens.js";

/** Stored once a server has run with ERRAND_API_KEY or an issuer, so that losing those does not open it. */
const CLOSED = "access:closed";
const GUESSABLE_BELOW = 16;

const ENV_CALLER: Caller = {
  id: ENV,
  name: ENV,
  admin: true,
  roles: [],
  credential: { kind: "key", until: () => Infinity },
};

interface AccessOptions {
  /** The admin key from the environment. */
  apiKey: string | undefined;
  defaults: SettingValues;
  hasAgent(id: string, deployedBy?: string): boolean;
  tokens: Tokens;
}

/** Who may call, and how often. A known key or token costs one hash and one look-up, and no visit to the database. */
export class Access {
  readonly keys: Keys;
  readonly tokens: Tokens;
  readonly owners: Owners;
  readonly settings: LiveSettings;
  readonly #db: Database;
  readonly #revision: Revision;
  readonly #envDigest: string | undefined;
  readonly #limiter: RateLimiter;
  readonly #watch: CredentialWatch;
  readonly #onChange: (() => void)[] = [];
  #open = false;
  readonly #local: Caller = {
    id: LOCAL,
    name: LOCAL,
    admin: true,
    roles: [],
    credential: { kind: "none", until: () => (this.#open ? Infinity : 0) },
  };

  constructor(db: Database, revision: Revision, { apiKey, defaults, hasAgent, tokens }: AccessOptions) {
    const issuerNames = tokens.issuers.map(({ name }) => name);
    this.keys = new Keys(revision, db.clock, hasAgent, issuerNames);
    this.tokens = tokens;
    const issuers = tokens.issuers.map(({ name, settings }) => ({ name, issuer: settings.issuer }));
    this.owners = new Owners(this.keys, issuers);
    this.settings = new LiveSettings(revision, defaults);
    this.#db = db;
    this.#revision = revision;
    this.#envDigest = apiKey === undefined ? undefined : digestOfSecret(apiKey);
    this.#limiter = new RateLimiter(db);
    this.#watch = new CredentialWatch(db.clock);
    revision.onChange(() => this.load());
  }

  /** True until a key or an issuer has been set, or a key created. It never becomes true again. */
  get open(): boolean {
    return this.#open;
  }

  async load(): Promise<void> {
    await this.keys.load(this.#db);
    await this.settings.load(this.#db);
    this.#open = !this.#closedByConfig && !this.keys.everMade && !(await readSetting(this.#db, CLOSED));
    this.#watch.checkAll();
    for (const listener of this.#onChange) listener();
  }

  async prepareToServe(
    config: Exposure & SecretSource & Pick<AccessOptions, "apiKey">,
    vault: Vault,
    log: Logger,
  ): Promise<void> {
    await this.load();
    if (this.open) refuseExposure(config);
    await bindSecret(this.#db, vault, config);
    await this.tokens.prepareToServe(this.#db);
    if (this.#closedByConfig) await this.#requireKeys();
    else if (!this.open && this.keys.list().length === 0) {
      log.warn('No one can call this server, as it has no live key. Set ERRAND_API_KEY, or run "errand keys create".');
    }
    for (const [name, value] of Object.entries({ ERRAND_API_KEY: config.apiKey, ERRAND_SECRET: config.secret })) {
      if (value && value.length < GUESSABLE_BELOW) log.warn(`${name} is short enough to be guessed.`);
    }
  }

  get #closedByConfig(): boolean {
    return this.#envDigest !== undefined || this.tokens.issuers.length > 0;
  }

  /** Ends the open state for good, on every node. */
  async #requireKeys(): Promise<void> {
    if (await readSetting(this.#db, CLOSED)) return;
    await this.#revision.change((tx) => writeSetting(tx, CLOSED, true));
  }

  forgetSecret(record: Recorder | undefined): Promise<void> {
    return forgetSecret(this.#db, record);
  }

  /** Only what came as `Authorization: Bearer` may be a token. */
  authenticate(key: string | undefined, isBearer: boolean): Caller | Promise<Caller> {
    if (key) {
      const digest = digestOfSecret(key);
      const known = (isBearer ? this.tokens.caller(digest) : undefined) ?? this.#holderOf(digest);
      if (known) return known;
      if (isBearer && this.tokens.mayBeToken(key)) return this.tokens.authenticate(key, digest);
      return this.#authenticateUnknown(digest);
    }
    if (this.#open) return this.#local;
    const orToken = this.tokens.issuers.length > 0 ? " A token will do too, in Authorization: Bearer." : "";
    throw new A2AError("UNAUTHENTICATED", `A key is required, in Authorization: Bearer or in X-API-Key.${orToken}`);
  }

  /** Whether the key itself is calling, and may name users. */
  actsForUsers({ id }: Caller): boolean {
    return this.keys.find(id)?.actsForUsers === true;
  }

  /** The user whom an app names in `field`. They have none of the app's rights but its one agent, if it has one. */
  userOf(app: Caller, user: string, field: string): Caller {
    const key = this.keys.find(app.id);
    if (!key?.actsForUsers) {
      throw new A2AError("PERMISSION_DENIED", `Only a key made with --acts-for-users may name a user in ${field}.`);
    }
    if (!isUser(user)) throw invalidField(field, EXPECTED_USER);
    return {
      ...app,
      id: userOwner(key.id, user),
      name: `${key.name}:${user}`,
      admin: false,
      roles: key.userRoles,
      user,
    };
  }

  /** The limits that are set for an owner: on its sponsor's key, or on its issuer for each subject. */
  limitsOf(owner: string): Partial<Pick<Key, "rateLimit" | "spendingCap">> | undefined {
    return this.keys.find(sponsorOf(owner)) ?? this.tokens.issuerOf(owner)?.settings;
  }

  /** Requests a minute, or 0 for no limit. */
  rateLimitOf(caller: Caller): number {
    return this.limitsOf(caller.id)?.rateLimit ?? this.settings.get("rateLimit");
  }

  throttle(caller: Caller): void | Promise<void> {
    const limit = this.rateLimitOf(caller);
    if (limit > 0) return this.#limiter.take(sponsorOf(caller.id), limit);
  }

  /**
   * Calls `end` once, when the caller's credential ends or soon if it has. The callers of an open server lose theirs
   * with its first key. Gives the function that stops listening.
   */
  onEnded({ credential }: Caller, end: (why: A2AError) => void): () => void {
    return credential ? this.#watch.add(credential, end) : () => {};
  }

  /** Calls `listener` whenever keys, settings or agents have been loaded anew. */
  onChange(listener: () => void): void {
    this.#onChange.push(listener);
  }

  #holderOf(digest: string): Caller | undefined {
    return digest === this.#envDigest ? ENV_CALLER : this.keys.caller(digest);
  }

  /** Another process may have made, rotated or extended the key a moment ago. */
  async #authenticateUnknown(digest: string): Promise<Caller> {
    await this.#revision.refresh();
    const caller = this.#holderOf(digest) ?? (this.#open ? this.#local : undefined);
    if (caller) return caller;
    const refusal = this.keys.refusal(digest);
    if (this.tokens.issuers.length === 0 || this.keys.knows(digest)) throw refusal;
    throw new A2AError("UNAUTHENTICATED", `${refusal.message} Nor is it a token of a kind that this server takes.`);
  }
}

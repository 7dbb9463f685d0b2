import { hash, randomBytes } from "node:crypto";
import type { Clock } from "../db/clock.js";
import type { Recorder, Sql, SqlValue, Transaction } from "../db/database.js";
import type { Revision } from "../db/revision.js";
import { A2AError, invalidField } from "../protocol/errors.js";
import { isoTime } from "../protocol/json.js";
import { madeKeyOwner, sponsorOf } from "../protocol/owners.js";
import { reader } from "../protocol/requests.js";
import type { Caller } from "../protocol/types.js";
import {
  expiryOf,
  type KeyChange,
  keyChange,
  type NewKey,
  newKey,
  overlapOf,
  RESERVED_PREFIXES,
  type Rotation,
  rotation,
} from "./key-requests.js";
import type { CreatedKey, Key } from "./shapes.js";

/** Every node holds all keys in memory, so a key that is no admin cannot make any number. Revoked ones count. */
const MOST_MADE_KEYS = 1000;
const MOST_OLD_SECRETS = 10;

/** Times are milliseconds since 1970. */
interface KeyRow extends Pick<Key, "id" | "name" | "agent"> {
  digest: string;
  admin: number;
  roles: string;
  user_roles: string;
  acts_for_users: number;
  deploys: number;
  rate_limit: number | null;
  spending_cap: number | null;
  created: number;
  expires: number | null;
  revoked: number | null;
}

interface OldSecretRow {
  digest: string;
  key_id: string;
  ends: number;
}

/** A secret of a key that has not been revoked. */
interface Secret {
  key: Key;
  caller: Caller;
  /** With its key's expiry or with its overlap, whichever is first. */
  ends: number;
  replaced: boolean;
}

/** A key has 192 random bits, so a quick hash is as safe as a slow one. */
export const digestOfSecret = (secret: string): string => hash("sha256", secret, "base64url");

const newSecret = (): string => `sk_live_${randomBytes(24).toString("hex")}`;

function keyOf(row: KeyRow, overlapEnds: number | null): Key {
  const { id, name, agent } = row;
  return {
    id,
    name,
    admin: row.admin === 1,
    agent,
    roles: JSON.parse(row.roles),
    actsForUsers: row.acts_for_users === 1,
    userRoles: JSON.parse(row.user_roles),
    deploys: row.deploys === 1,
    madeBy: sponsorOf(id) === id ? null : sponsorOf(id),
    rateLimit: row.rate_limit,
    spendingCap: row.spending_cap,
    createdAt: isoTime(row.created),
    expiresAt: isoTime(row.expires),
    overlapEndsAt: isoTime(overlapEnds),
    revokedAt: isoTime(row.revoked),
  };
}

/** The columns that a request sets. */
function columnsOf(change: KeyChange, now: number): [name: string, value: SqlValue][] {
  const flag = (on: boolean | undefined): number | undefined => (on === undefined ? on : Number(on));
  const columns: Partial<KeyRow> = {
    rate_limit: change.rateLimit,
    spending_cap: change.spendingCap,
    roles: change.roles && JSON.stringify(change.roles),
    user_roles: change.userRoles && JSON.stringify(change.userRoles),
    acts_for_users: flag(change.actsForUsers),
    deploys: flag(change.deploys),
    expires: typeof change.expires === "string" ? expiryOf(change.expires, now) : change.expires,
  };
  return Object.entries(columns).filter(([, value]) => value !== undefined);
}

/** Refuses a key whose rights contradict each other. */
function checkRights(key: Partial<Key>): void {
  if (key.agent && key.admin) {
    throw invalidField("agent", "An admin key reaches every agent, so it cannot be made for one");
  }
  if (key.agent && key.deploys) throw invalidField("deploys", "A key that was made for one agent cannot deploy others");
  if (key.userRoles?.length && !key.actsForUsers) {
    throw invalidField("userRoles", "Only a key that acts for users has roles for them");
  }
  if (!key.madeBy) return;
  if (key.actsForUsers) throw invalidField("actsForUsers", "A key that another key made cannot act for users");
  const limit = (["rateLimit", "spendingCap"] as const).find((name) => typeof key[name] === "number");
  if (limit) throw invalidField(limit, "A key that another key made shares the limits of that one");
}

/** A key that is no admin can hand on nothing but the use of one of its agents. */
function checkMakersRequest(request: Partial<NewKey & KeyChange>): void {
  const right = (["admin", "deploys"] as const).find((name) => request[name]) ?? (request.roles?.length && "roles");
  if (right) throw new A2AError("PERMISSION_DENIED", `Only an admin may give a key "${right}".`);
}

const hasAll = (held: readonly string[], wanted: readonly string[]): boolean =>
  wanted.every((role) => held.includes(role));

const keepsRights = (now: Key, before: Key): boolean =>
  hasAll(now.roles, before.roles) &&
  hasAll(now.userRoles, before.userRoles) &&
  (now.actsForUsers || !before.actsForUsers);

/** The key as a caller, for work that is done in its name with no request. */
export function callerOfKey({ id, name, admin, roles, agent }: Key): Caller {
  return { id, name, admin, roles, ...(agent !== null && { agent }) };
}

/**
 * The stored keys, of which every node holds a copy in memory. Where a method takes a `maker`, that is the id of a
 * key that deploys, which sees and changes only the keys that it made.
 */
export class Keys {
  #byId = new Map<string, Key>();
  #secrets = new Map<string, Secret>();

  constructor(
    private readonly revision: Revision,
    private readonly clock: Clock,
    /** Whether there is such an agent, and if a key is named, whether that key deployed it. */
    private readonly hasAgent: (id: string, deployedBy?: string) => boolean,
    private readonly issuerNames: readonly string[],
  ) {}

  async load(sql: Sql): Promise<void> {
    // In this order, so that a rotation in between loses no secret that is still in use.
    const rows = await sql.all<KeyRow>("SELECT * FROM api_keys ORDER BY created, id");
    const old = await sql.all<OldSecretRow>("SELECT * FROM old_secrets ORDER BY ends");
    const now = this.clock.now();
    const overlaps = new Map(old.filter(({ ends }) => ends > now).map(({ key_id, ends }) => [key_id, ends]));
    const byId = new Map(rows.map((row) => [row.id, keyOf(row, overlaps.get(row.id) ?? null)]));
    const expiries = new Map(rows.map(({ id, expires }) => [id, expires ?? Infinity]));
    const secrets = new Map<string, Secret>();
    const add = (digest: string, id: string, overlapEnds?: number): void => {
      const key = byId.get(id);
      if (!key || key.revokedAt) return;
      const expires = Math.min(...[id, sponsorOf(id)].map((each) => expiries.get(each) ?? 0));
      const caller = {
        ...callerOfKey(key),
        credential: { kind: "key", until: () => this.#endOf(digest, key) } as const,
      };
      const replaced = overlapEnds !== undefined && overlapEnds < expires;
      secrets.set(digest, { key, caller, ends: replaced ? overlapEnds : expires, replaced });
    };
    for (const { digest, id } of rows) add(digest, id);
    for (const { digest, key_id, ends } of old) add(digest, key_id, ends);
    this.#byId = byId;
    this.#secrets = secrets;
  }

  get everMade(): boolean {
    return this.#byId.size > 0;
  }

  /** The holder of a secret that works now. */
  caller(digest: string): Caller | undefined {
    const secret = this.#secrets.get(digest);
    return secret && (secret.ends === Infinity || secret.ends > this.clock.now()) ? secret.caller : undefined;
  }

  /** Whether it is a key's secret, though it may have ended. */
  knows(digest: string): boolean {
    return this.#secrets.has(digest);
  }

  /** Why `caller` gives no one. */
  refusal(digest: string): A2AError {
    const { ends, replaced } = this.#secrets.get(digest) ?? {};
    const ended = replaced ? "The key has been rotated, and this secret ended" : "The key expired";
    const unknown = "The key is unknown, or has been revoked or rotated.";
    return new A2AError("UNAUTHENTICATED", ends === undefined ? unknown : `${ended} at ${isoTime(ends)}.`);
  }

  /** Finds a revoked key too, since its tasks may still be running. */
  find(id: string): Key | undefined {
    return this.#byId.get(id);
  }

  /** The keys that have not been revoked, oldest first. One that has expired keeps its name, and can be extended. */
  list(maker?: string): Key[] {
    const keys = [...this.#byId.values()].filter((key) => key.revokedAt === null && (!maker || key.madeBy === maker));
    const now = isoTime(this.clock.now());
    return keys.map((key) => (key.overlapEndsAt && key.overlapEndsAt <= now ? { ...key, overlapEndsAt: null } : key));
  }

  /** The key with this id, or else all that have had this name. */
  async everNamed(idOrName: string): Promise<Key[]> {
    await this.revision.refresh();
    const key = this.find(idOrName);
    return key ? [key] : [...this.#byId.values()].filter(({ name }) => name === idOrName);
  }

  async resolve(idOrName: string, maker?: string): Promise<Key> {
    await this.revision.refresh();
    const names = maker ? [idOrName, `${this.find(maker)?.name}/${idOrName}`] : [idOrName];
    const key =
      this.list(maker).find(({ id }) => id === idOrName) ??
      this.find(idOrName) ??
      this.list(maker).find(({ name }) => names.includes(name));
    if (key && (!maker || key.madeBy === maker)) return key;
    // Someone may have given the key itself, which must not be repeated.
    const given = idOrName.startsWith("sk_live_") ? "that" : `"${idOrName}"`;
    throw new A2AError("NOT_FOUND", `No key has ${given} as its id or name.`);
  }

  /** With `rotate`, the only time that a secret is known. */
  async create(request: NewKey, record: Recorder | undefined, maker?: string): Promise<CreatedKey> {
    const { name: given, admin = false, agent = null, ...rest } = reader(newKey)(request);
    if (maker) checkMakersRequest({ ...rest, admin });
    checkRights({ ...rest, admin, agent, madeBy: maker });
    if (rest.actsForUsers) this.#checkAppName(given);
    await this.revision.refresh();
    if (maker && agent === null) throw invalidField("agent", "Name the agent, of those that this key deployed");
    if (agent !== null && !this.hasAgent(agent, maker)) {
      throw invalidField("agent", `There is no agent "${agent}"${maker ? " that this key deployed" : ""}`);
    }
    const random = randomBytes(8).toString("hex");
    const id = maker ? madeKeyOwner(maker, random) : `key_${random}`;
    const name = maker ? `${this.find(maker)?.name}/${given}` : given;
    const key = newSecret();
    const now = this.clock.now();
    const fixed = { id, name, digest: digestOfSecret(key), admin: Number(admin), agent, created: now };
    const columns = [...Object.entries(fixed), ...columnsOf(rest, now)];
    await this.revision.change(async (tx) => {
      if (maker) await this.#checkMaker(tx, maker);
      const inserted = await tx.run(
        `INSERT INTO api_keys (${columns.map(([column]) => column).join(", ")})
         VALUES (${columns.map(() => "?").join(", ")}) ON CONFLICT DO NOTHING`,
        columns.map(([, value]) => value),
      );
      const details = { name, admin, agent: agent ?? undefined, ...rest };
      if (inserted === 1) return record?.(tx, { action: "key.create", target: id, details });
      const description = `A key named "${name}" exists already. Revoke it, or choose another name. For a new secret, rotate it.`;
      throw new A2AError("CONFLICT", description, { violations: [{ field: "name", description }] });
    });
    return { id, name, key };
  }

  async update(idOrName: string, request: KeyChange, record: Recorder | undefined, maker?: string): Promise<Key> {
    const change = reader(keyChange)(request);
    if (maker) checkMakersRequest(change);
    if (change.actsForUsers === false) change.userRoles ??= [];
    const { id, name, actsForUsers } = await this.resolve(idOrName, maker);
    if (change.actsForUsers && !actsForUsers) this.#checkAppName(name);
    await this.revision.change(async (tx) => {
      for (const [column, value] of columnsOf(change, this.clock.now())) {
        await tx.run(`UPDATE api_keys SET ${column} = ? WHERE id = ?`, [value, id]);
      }
      if (change.endOverlap) await tx.run("DELETE FROM old_secrets WHERE key_id = ?", [id]);
      checkRights(keyOf(await rowOf(tx, id), null));
      record?.(tx, { action: "key.update", target: id, details: change });
    });
    return this.resolve(id);
  }

  /** Gives the key a new secret. No earlier one outlasts the overlap, and none gets more time than it had. */
  async rotate(idOrName: string, request: Rotation, record: Recorder | undefined, maker?: string): Promise<CreatedKey> {
    const overlap = overlapOf(reader(rotation)(request).overlap);
    const { id, name } = await this.resolve(idOrName, maker);
    const key = newSecret();
    await this.revision.change(async (tx) => {
      const { digest, revoked } = await rowOf(tx, id);
      if (revoked !== null) throw new A2AError("CONFLICT", `The key "${name}" has been revoked.`);
      const now = this.clock.now();
      const ends = now + overlap;
      await tx.run("DELETE FROM old_secrets WHERE key_id = ? AND ends <= ?", [
        id,
        overlap ? now : Number.MAX_SAFE_INTEGER,
      ]);
      await tx.run("UPDATE old_secrets SET ends = ? WHERE key_id = ? AND ends > ?", [ends, id, ends]);
      if (overlap) tx.insertMany("old_secrets", ["digest", "key_id", "ends"], [{ digest, key_id: id, ends }]);
      await checkOldSecrets(tx, id);
      await tx.run("UPDATE api_keys SET digest = ? WHERE id = ?", [digestOfSecret(key), id]);
      record?.(tx, { action: "key.rotate", target: id, details: { overlap: request.overlap } });
    });
    return { id, name, key };
  }

  /** Revokes the keys that it made too. */
  async revoke(idOrName: string, record: Recorder | undefined, maker?: string): Promise<Key> {
    const { id } = await this.resolve(idOrName, maker);
    await this.revision.change(async (tx) => {
      const ids = [id, madeKeyOwner(id, "%")];
      const now = this.clock.now();
      const revoke = "UPDATE api_keys SET revoked = ? WHERE (id = ? OR id LIKE ?) AND revoked IS NULL";
      if ((await tx.run(revoke, [now, ...ids])) > 0) record?.(tx, { action: "key.revoke", target: id });
      await tx.run("DELETE FROM old_secrets WHERE key_id = ? OR key_id LIKE ?", ids);
    });
    return this.resolve(id);
  }

  /** An app chooses what follows the colon, so it could show an approver anyone's name. */
  #checkAppName(name: string): void {
    if (![...RESERVED_PREFIXES, ...this.issuerNames].includes(name)) return;
    throw invalidField("actsForUsers", `Its users would be named "${name}:USER", which has another meaning`);
  }

  /** A request that came with a right which the key has since lost is as good as one whose key has ended. */
  #endOf(digest: string, asAdmitted: Key): number {
    const secret = this.#secrets.get(digest);
    return secret && keepsRights(secret.key, asAdmitted) ? secret.ends : 0;
  }

  /** In the transaction, or a key could be made while its maker is being revoked, and outlive it. */
  async #checkMaker(tx: Transaction, maker: string): Promise<void> {
    if ((await rowOf(tx, maker)).revoked !== null) throw new A2AError("UNAUTHENTICATED", "The key has been revoked.");
    const count = "SELECT count(*) AS total FROM api_keys WHERE id LIKE ?";
    const { total = 0 } = (await tx.get<{ total: number }>(count, [madeKeyOwner(maker, "%")])) ?? {};
    if (total < MOST_MADE_KEYS) return;
    throw new A2AError("CONFLICT", `A key can make ${MOST_MADE_KEYS} keys in all. Rotate one, or ask the operator.`);
  }
}

async function rowOf(sql: Sql, id: string): Promise<KeyRow> {
  return (await sql.get<KeyRow>("SELECT * FROM api_keys WHERE id = ?", [id])) as KeyRow;
}

async function checkOldSecrets(sql: Sql, id: string): Promise<void> {
  const old = await sql.all("SELECT digest FROM old_secrets WHERE key_id = ?", [id]);
  if (old.length <= MOST_OLD_SECRETS) return;
  throw new A2AError("CONFLICT", `A key can have ${MOST_OLD_SECRETS} secrets in their overlap. Rotate it with none.`);
}

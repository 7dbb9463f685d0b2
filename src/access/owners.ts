import { A2AError } from "../protocol/errors.js";
import { digestOf } from "../protocol/ids.js";
import { ENV, isDerivedOwner, LOCAL } from "../protocol/owners.js";
import type { Keys } from "./keys.js";

/** An entry of `auth.issuers`. */
interface NamedIssuer {
  name: string;
  /** Its URL. */
  issuer: string;
}

export const issuerId = (issuerUrl: string): string => `iss_${digestOf(issuerUrl).slice(0, 16)}`;

/** By the issuer's URL and not its name in errand.yaml, which may be changed, or given to another issuer. */
export const subjectOwner = (issuerUrl: string, subject: string): string => `${issuerId(issuerUrl)}:${subject}`;

const FORMS = "Give a key's name, APP:USER, ISSUER:SUBJECT, schedule:NAME or an owner's id.";

function split(text: string): [head: string, rest: string] {
  const colon = text.indexOf(":");
  return colon < 0 ? [text, ""] : [text.slice(0, colon), text.slice(colon)];
}

/** The names by which people know owners: `shop`, `shop:ada`, `company:248289` or `schedule:nightly`. */
export class Owners {
  /** Their names, by id. */
  readonly #issuers: ReadonlyMap<string, string>;

  constructor(
    readonly keys: Keys,
    issuers: readonly NamedIssuer[],
  ) {
    this.#issuers = new Map(issuers.map(({ name, issuer }) => [issuerId(issuer), name]));
  }

  /** Gives the id itself where there is no better name, as for an issuer that is no longer configured. */
  nameOf(id: string): string {
    const [head, rest] = split(id);
    return (this.keys.find(head)?.name ?? this.#issuers.get(head) ?? head) + rest;
  }

  /** Whether it is a revoked key, or a user of one. */
  isRevoked(id: string): boolean {
    return !!this.keys.find(split(id)[0])?.revokedAt;
  }

  /**
   * The owners that someone may mean by a name or an id. It throws if there is none. A name stands for every key
   * that has had it, revoked ones too, and not for their users.
   */
  async idsOf(typed: string): Promise<string[]> {
    const ids = await this.matching(typed);
    if (ids.length === 0) throw noOwner(typed);
    return ids;
  }

  /** As `idsOf`, for what cannot be taken back. An app's user and an issuer's subject of one name are two people. */
  async idsOfOnePerson(typed: string): Promise<string[]> {
    const ids = await this.idsOf(typed);
    const subjects = ids.filter((id) => this.#issuers.has(split(id)[0]));
    if (subjects.length > 0 && subjects.length < ids.length) throw severalOwners(typed, ids);
    return ids;
  }

  /** The one owner that has this name today, or this id. */
  async idOf(typed: string): Promise<string> {
    const ids = await this.idsOf(typed);
    const live = ids.filter((id) => {
      const [head, user] = split(id);
      const key = this.keys.find(head);
      return !key || (!key.revokedAt && (!user || key.actsForUsers));
    });
    const [id, ...others] = live.length > 0 ? live : ids;
    if (others.length === 0) return id as string;
    throw severalOwners(typed, ids);
  }

  /** As `idsOf`, but it may give none. */
  async matching(typed: string): Promise<string[]> {
    const [head, rest] = split(typed);
    if (rest === ":" || /[\p{Cc}\p{Cs}]/u.test(typed)) return [];
    const keys = await this.keys.everNamed(head);
    if (!rest) return typed === LOCAL || typed === ENV ? [typed] : keys.map(({ id }) => id);
    if (isDerivedOwner(typed)) return [typed];
    const issuers = [...this.#issuers].flatMap(([id, name]) => (name === head ? id : []));
    const apps = keys.flatMap(({ id, madeBy }) => (madeBy ? [] : id));
    return [...apps, ...issuers].map((id) => id + rest);
  }
}

const severalOwners = (typed: string, ids: readonly string[]): A2AError =>
  new A2AError("CONFLICT", `Several owners are named "${typed}". Give one of their ids: ${ids.join(", ")}.`);

function noOwner(typed: string): A2AError {
  // Someone may have given a key itself, which must not be repeated.
  const given = typed.startsWith("sk_live_") ? "that" : JSON.stringify(typed.slice(0, 300));
  return new A2AError("NOT_FOUND", `No owner has ${given} as its id or name. ${FORMS}`);
}

// The ids of owners, to whom tasks, contexts, files and listings belong. They are stored, so they never change.
//
//   key_3f9c…            a key, as are `env` and `local`
//   key_3f9c….a41d…      a key that this key made for one of its agents
//   key_3f9c…:ada        a user of the app that has this key
//   iss_77b0…:248289     a subject of the issuer whose URL has this digest
//   schedule:nightly     a schedule
//   guest:5be1…          a caller with no account, whose pass has this digest
//
// The server makes all that comes before the first colon, so no choice of what follows gives another's id.
// The console compiles against this file, so what needs Node is in access/owners.ts.

import * as z from "zod";
import type { Caller } from "./types.js";

export const KEY_ID_LENGTH = "key_0123456789abcdef".length;
const KEY = /^key_[\da-f]{16}/;
const DERIVED = /^(?:(?:key_[\da-f]{16}|iss_[\da-f]{16}|schedule):.|key_[\da-f]{16}\.[\da-f]{16}$|guest:[\da-f]{32}$)/s;

/** Everyone, on an open server. */
export const LOCAL = "local";
/** The holder of ERRAND_API_KEY. The id is fixed, so that its tasks outlast a change of the key. */
export const ENV = "env";

export const userOwner = (keyId: string, user: string): string => `${keyId}:${user}`;

export const madeKeyOwner = (makerId: string, random: string): string => `${makerId}.${random}`;

export const scheduleOwner = (name: string): string => `schedule:${name}`;

/** The sponsor of all guests, since anyone can become any number of them. */
const GUESTS = "guest";

export const guestOwner = (digest: string): string => `${GUESTS}:${digest}`;

export const isGuest = (owner: string): boolean => owner.startsWith("guest:");

/** Whether an issuer's subject can be part of an id, and so of a column and of an account's name. */
export const isSubject = (text: string): boolean => /^[^\p{Cc}\p{Cs}]{1,255}$/u.test(text) && text === text.trim();

export const USER_HEADER = "x-errand-user";

/** What a header carries unchanged on every binding. A comma is how HTTP joins a header that was sent twice. */
export const isUser = (text: string): boolean => /^[ -+\--~]{1,200}$/.test(text) && text === text.trim();

export const EXPECTED_USER =
  "Expected one user's id: 1 to 200 printable ASCII characters, with no comma and no space at either end. Percent-encode your ids if they have others";

/** Whether it is the id of any owner but a key that an operator made. */
export const isDerivedOwner = (id: string): boolean => DERIVED.test(id);

/**
 * Whose limits an owner counts against: the rate limit, the spending cap, the quota of files, slots and memory.
 * A key answers for its users and for the keys that it made, guests count as one, and everyone else for themselves.
 */
export function sponsorOf(owner: string): string {
  if (owner.length <= KEY_ID_LENGTH) return owner;
  return owner.startsWith("key_") ? owner.slice(0, KEY_ID_LENGTH) : isGuest(owner) ? GUESTS : owner;
}

/** Sorts after an owner and all who have the same sponsor, and before other ids, in any database's collation. */
export function pastSponsor(owner: string): string {
  if (sponsorOf(owner) === GUESTS) return `${GUESTS}z`;
  return KEY.test(owner) ? `${owner.slice(0, KEY_ID_LENGTH - 1)}z` : owner;
}

/** An operator's key has the account of its name, which only an operator chooses. Others have that of their id. */
export const accountOf = ({ id, name }: Pick<Caller, "id" | "name">): string => (isDerivedOwner(id) ? id : name);

export const roleName = z
  .string("Expected the name of a role")
  .trim()
  .regex(/^[^\p{Cc}\p{Cs}]{1,200}$/u, "Expected the name of a role: 1 to 200 characters on one line");

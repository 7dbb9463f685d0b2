// A grant may come before its key does, so an account that no one spends from is no error. It is mostly a slip, though.

import { distance } from "fastest-levenshtein";
import type { Owners } from "../../access/owners.js";
import type { Key } from "../../access/shapes.js";
import type { Sql } from "../../db/database.js";
import { accountOf, ENV, isDerivedOwner, LOCAL, sponsorOf } from "../../protocol/owners.js";
import { accountInAnyCase, hasAccount } from "./accounts.js";

const folded = (name: string): string =>
  name
    .normalize("NFKD")
    .replace(/[\p{M}\s_-]/gu, "")
    .toLowerCase();

function nearestKey(keys: readonly Key[], account: string): Key | undefined {
  const typed = folded(account);
  const near = keys
    .map((key) => ({ key, slips: key.id === account ? 0 : distance(typed, folded(key.name)) }))
    .filter(({ slips }) => slips <= (typed.length < 5 ? 1 : 2) && slips < typed.length);
  return near.sort((a, b) => a.slips - b.slips)[0]?.key;
}

function doubtAboutKey({ keys }: Owners, account: string): string | undefined {
  const live = keys.list();
  if (account === ENV || account === LOCAL || live.some((key) => accountOf(key) === account)) return undefined;
  const near = nearestKey(live, account);
  if (near && (near.name === account || near.id === account)) {
    return `The account of the key "${near.name}" is "${accountOf(near)}".`;
  }
  // Someone may have given a key itself, which must not be repeated.
  const none = `No key is named ${account.startsWith("sk_live_") ? "that" : `"${account}"`}.`;
  return near ? `${none} Did you mean "${accountOf(near)}"?` : none;
}

/** Nothing lists an app's users, an issuer's subjects or payers, so only their other accounts can show a slip. */
async function doubtAboutOwner(sql: Sql, owners: Owners, account: string): Promise<string | undefined> {
  const app = owners.keys.find(sponsorOf(account));
  if (app && owners.isRevoked(account)) return `The key of "${owners.nameOf(account)}" has been revoked.`;
  if (app && account.includes(":") && !app.actsForUsers) return `The key "${app.name}" does not act for users.`;
  if (await hasAccount(sql, account)) return undefined;
  const near = await accountInAnyCase(sql, account);
  return near && `"${owners.nameOf(account)}" has no account yet. Did you mean "${owners.nameOf(near)}"?`;
}

export async function whyUnclaimed(sql: Sql, owners: Owners, account: string): Promise<string | undefined> {
  const earlier = await owners.keys.everNamed(account);
  if (earlier.length > 0 && earlier.every(({ revokedAt }) => revokedAt)) {
    return `The key "${earlier[0]?.name}" has been revoked.`;
  }
  const isKeysName = !account.includes(":") && !isDerivedOwner(account);
  return isKeysName ? doubtAboutKey(owners, account) : doubtAboutOwner(sql, owners, account);
}

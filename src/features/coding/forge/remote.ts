// What a workspace from a URL has beside its repository.

import { join } from "node:path";
import type { Logger } from "pino";
import { digestOf } from "../../../protocol/ids.js";
import type { Base } from "../../feature.js";
import type { Environment } from "../git.js";
import { Forge } from "./api.js";
import { Clone, refOf } from "./clone.js";
import { type Address, parseAddress, type RemoteSettings } from "./settings.js";
import { UnpushedCommits } from "./unpushed.js";

export interface Remote {
  address: Address;
  clone: Clone;
  push: boolean;
  forge: Forge | undefined;
}

interface RemotePlace extends Pick<Base, "db" | "outbound"> {
  /** The agent's id and the workspace's name. */
  names: string[];
  cloneDir: string;
  env: Environment;
  networkEnv: Environment;
}

/** Undefined for a workspace with a path. */
export async function openRemote(settings: RemoteSettings, place: RemotePlace): Promise<Remote | undefined> {
  const { url, pullRequests, push = pullRequests !== undefined } = settings;
  if (url === undefined) return undefined;
  const { db, outbound, names, cloneDir, env, networkEnv } = place;
  const address = parseAddress(url) as Address;
  const folder = `${names.join("-").replace(/[^\w-]/g, "_")}-${digestOf([...names, address.url]).slice(0, 8)}.git`;
  // Not by its URL, which an operator may correct before they retry a push.
  const unpushed = new UnpushedCommits(db, digestOf(names));
  const dir = join(cloneDir, folder);
  const clone = await Clone.open({ dir, address, token: pullRequests?.token, env, networkEnv, unpushed });
  return { address, clone, push, forge: pullRequests && new Forge(address, pullRequests, outbound) };
}

export const missingBase = (workspace: string, base: string): string =>
  `The workspace "${workspace}" has no branch, tag or commit "${base}", which is set as its base.`;

/** Tells the operator at the start what a task would meet first. The forge may be down, so it stops nothing. */
export async function checkRemote(
  { clone, forge }: Remote,
  { name, base }: { name: string; base?: string | undefined },
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  try {
    const refs = await clone.refs(signal);
    // Only a fetch would show whether a commit's id is there.
    if (base && !/^[0-9a-f]{7,}$/.test(base) && !refOf(refs, base)) log.warn(missingBase(name, base));
    await forge?.check(signal);
  } catch (error) {
    if (!signal.aborted) log.warn(`The workspace "${name}" cannot be used just now. ${(error as Error).message}`);
  }
}

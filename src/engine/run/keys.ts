// An operation's key is its series and its number in that, after the key of the step around it: `plan#1/fetch#2`.

import type { BeginEntry } from "../../protocol/log.js";

const escaped = (name: string): string => name.replace(/[%/#]/g, encodeURIComponent);

/** Operations of one series are numbered together. A step's is its name, which no other series can look like. */
export const seriesOf = (name: string, kind?: string): string => (kind ? `%${kind}:${escaped(name)}` : escaped(name));

export function seriesIn({ key }: Pick<BeginEntry, "key">): string {
  return key.slice(key.lastIndexOf("/") + 1, key.lastIndexOf("#"));
}

/** Whether the operation is outside any step. */
export const isOutermost = (key: string): boolean => !key.includes("/");

/** The key of the step directly around an operation that is inside one. */
export const keyAround = (key: string): string => key.slice(0, key.lastIndexOf("/"));

export const outermostOf = (key: string): string => key.split("/", 1)[0] as string;

/** The keys of the steps around an operation, outermost first, and then its own. */
export function keysDownTo(key: string): string[] {
  return key.split("/").map((_, index, all) => all.slice(0, index + 1).join("/"));
}

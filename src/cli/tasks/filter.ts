// The API's filters as flags, in the forms that people type. None has a variable, since a forgotten `export` would
// change which tasks a command acts on.

import { type Command, InvalidArgumentError } from "commander";
import type { Host } from "../../app.js";
import { nearMatch, PHASES, stateName, TASK_STATES } from "../../client/vocabulary.js";
import { printable, remark } from "../output.js";

export type Finder = Awaited<ReturnType<Host["taskFinder"]>>;
export type Query = ReturnType<Finder["readQuery"]>;
export type Summary = Awaited<ReturnType<Finder["summary"]>>;

export interface FilterFlags {
  state?: Summary["state"][];
  phase?: Summary["phase"][];
  agent?: string;
  skill?: string;
  owner?: string;
  context?: string;
  parent?: string;
  label?: string[];
  since?: string;
  until?: string;
}

const FILTERS = ["state", "phase", "agent", "skill", "owner", "context", "parent", "label", "since", "until"] as const;

export const hasFilter = (flags: FilterFlags): boolean => FILTERS.some((name) => flags[name] !== undefined);

/** Takes the flag many times, and lists with commas. */
function choices<Value extends string>(
  values: readonly Value[],
  nameOf: (value: Value) => string,
): (text: string, earlier?: Value[]) => Value[] {
  const plain = (word: string): string =>
    word
      .toLowerCase()
      .replace(/^\s*task_state_|[-_\s]/g, "")
      .replace("cancelled", "canceled");
  return (text, earlier = []) => {
    const chosen = text.split(",").map((word) => values.find((value) => plain(value) === plain(word)));
    if (chosen.every((value) => value !== undefined)) return [...new Set([...earlier, ...chosen])];
    const hint = PHASES.some((phase) => phase === plain(text)) ? ` For "${plain(text)}", use --phase.` : "";
    throw new InvalidArgumentError(`Expected one or more of: ${values.map(nameOf).join(", ")}.${hint}`);
  };
}

/** Commander would keep only the last, and the command would quietly miss the tasks of the others. */
export function once(text: string, earlier?: string): string {
  if (earlier !== undefined) throw new InvalidArgumentError("This filter can be given only once.");
  // As from a variable that the shell did not have.
  if (text.trim() === "") throw new InvalidArgumentError("It is empty.");
  return text.trim();
}

function label(text: string, earlier: string[] = []): string[] {
  // Labels are shown with a space after the colon, and no name holds an equals sign.
  return [...earlier, text.replace(/^([^:=]*)(: |=)/, "$1:")];
}

const two = (number: number): string => `${number}`.padStart(2, "0");

/** In this machine's time zone, and in a form that `--since` takes. */
export function localTime(time: string | Date): string {
  const at = new Date(time);
  const day = [at.getFullYear(), at.getMonth() + 1, at.getDate()].map(two).join("-");
  return `${day} ${[at.getHours(), at.getMinutes(), at.getSeconds()].map(two).join(":")}`;
}

const WRITTEN_TIME = /^(\d{4}-\d\d-\d\d)?[T ]?(?:(\d\d?):(\d\d)(:\d\d(?:\.\d+)?)?)? ?(Z|UTC|[+-]\d\d:?\d\d)?$/i;

/** Gives a time its zone, which is this machine's unless it names one. What it cannot read is left to the API's check. */
export function time(given: string, earlier?: string): string {
  const text = once(given, earlier).replace(/ ago$/i, "");
  const daysAgo = ["today", "yesterday"].indexOf(text.toLowerCase());
  const now = new Date();
  if (daysAgo >= 0) return new Date(now.getFullYear(), now.getMonth(), now.getDate() - daysAgo).toISOString();
  const [, date, hour, minute = "00", second = ":00", zone] = WRITTEN_TIME.exec(text) ?? [];
  if (!date && !hour) return text;
  const day = date ?? localTime(now).slice(0, 10);
  const written = `${day}T${two(Number(hour ?? 0))}:${minute}${second}`;
  if (zone) return written + zone.replace(/^(z|utc)$/i, "Z").replace(/(\d\d)(\d\d)$/, "$1:$2");
  const at = new Date(written);
  // JavaScript would take February 30 for a day in March.
  return localTime(at).startsWith(day) ? at.toISOString() : text;
}

export function withFilterFlags(command: Command): Command {
  return command
    .optionsGroup("Filters:")
    .option("--state <states>", "such as failed, or failed,canceled", choices(TASK_STATES, stateName))
    .option("--phase <phases>", PHASES.join(", "), choices(PHASES, String))
    .option("--agent <id>", "of this agent", once)
    .option("--skill <id>", "of this skill", once)
    .option("--owner <name>", "of this owner, by name or id", once)
    .option("--context <id>", "in this context", once)
    .option("--parent <id>", "called by this task", once)
    .option("--label <name:value>", "with this label; repeat it for tasks that have them all", label)
    .option("--since <time>", "whose latest status came then or later: 2h, today, 2026-03-02, 09:30", time)
    .option("--until <time>", "whose latest status came before then", time)
    .optionsGroup("Options:");
}

/** Checks the flags as the API checks its query. */
export async function queryOf(host: Host, flags: FilterFlags): Promise<Query> {
  const { state, phase, agent, skill, owner: name, context: contextId, parent, label, since, until } = flags;
  const owner = name === undefined ? undefined : await host.access.owners.idsOf(name);
  const finder = await host.taskFinder();
  return finder.readQuery({ state, phase, agent, skill, owner, contextId, parent, label, since, until });
}

/** For a filter that matched nothing, which is no error. An agent may have been given by its name. */
export async function warnOfSlips(host: Host, flags: FilterFlags): Promise<void> {
  for (const kind of ["agent", "skill"] as const) {
    const typed = flags[kind];
    if (typed === undefined) continue;
    const ids = (await (await host.taskFinder()).recentSkills()).map((recent) => recent[kind]);
    if (ids.includes(typed)) continue;
    const idsByName = new Map(ids.map((id) => [id, id]));
    if (kind === "agent") for (const id of ids) idsByName.set(host.registry.nameOf(id), id);
    const near = nearMatch(typed, idsByName.keys());
    const hint = near === undefined ? "" : ` Did you mean "${idsByName.get(near)}"?`;
    remark(printable(`warning: No recent task has the ${kind} "${typed}".${hint}`));
  }
}

import type { Effect, Sql, Transaction } from "../../db/database.js";
import type { Approvers, RelayedQuestion } from "../../protocol/approvers.js";
import { type Entry, type StatusEntry, setsStatus } from "../../protocol/log.js";
import type { ENDERS, PHASES, WAIT_TYPES } from "../../protocol/states.js";
import type { Metadata, TaskState } from "../../protocol/types.js";

/** Whose task it is: the agent's id and the owner's. */
export interface Scope {
  agent: string;
  owner: string;
  /** Only the tasks of this skill. A key may own others that it cannot see, which another agent's tool has started. */
  skill?: string;
  /** Not the tasks of these skills, whose role the owner lacks. */
  notSkills?: readonly string[];
}

export type Phase = (typeof PHASES)[number];
export type Ender = (typeof ENDERS)[number];

/** What is known of a task without reading its log. Times are milliseconds since 1970. */
export interface TaskRow extends Scope {
  id: string;
  context: string;
  skill: string;
  parent: string | null;
  state: TaskState;
  phase: Phase;
  /** When it entered its phase. */
  since: number;
  /** When it is next to be woken. */
  due: number | null;
  /** The number of the log's last entry. */
  seq: number;
  /** Raised whenever the task is taken from its run, which can then write nothing more. */
  epoch: number;
  /** Names the last commit of its run, which can so tell whether a commit in doubt landed. 0 while the run has done nothing new. */
  stamp: number;
  /** The node that holds its run. Without one, any node may claim it. */
  node: string | null;
  /** The node that let go of it a moment ago, where code outside any step may still be at work. */
  unloader: string | null;
  /** Tasks that share a `concurrency` or a queue for slots have the same. */
  lane: string | null;
  /** 1 while it keeps its place among its lane's `max` even when it does not run. */
  keeps: number;
  /** The ids of the code that does not fit its history, a space between them. Empty if it only lacks its skill. */
  unfit: string | null;
  /** 1 while it has steps that a failure would undo, and after a failure until they are undone. */
  undos: number;
  /** 1 if a replay reads earlier tasks of its context, which therefore cannot be deleted. */
  rereads: number;
  /** Who ended it. Release 1 did not store that. */
  ender: Ender | null;
  /** `TaskDetails` as JSON. */
  details: string | null;
  crashes: number;
  /** The size of its output so far, in bytes. */
  output: number;
  created: number;
  /** The time of its latest status. */
  updated: number;
}

/** Whether it counts towards its lane's `max`. */
export const hasPlace = ({ phase, keeps }: TaskRow): boolean => phase === "running" || keeps === 1;
/** The same in SQL, in the words of its index. */
export const PLACED = "(phase = 'running' OR keeps = 1)";

/** An open wait, as an operator sees it. */
export interface OpenWait {
  type: (typeof WAIT_TYPES)[number];
  /** Of the question, the callback, the child's agent, the step or the limit. */
  name?: string;
  until?: number;
  taskId?: string;
  /** The roles of which an answer needs one. */
  from?: string[];
}

/** The question that an answer goes to. One that release 1 asked has none of these properties. */
export interface OpenQuestion {
  /** The first property, so that `ASKS_APPROVERS` finds it. */
  approvers?: Approvers;
  /** Set only beside `approvers`. */
  relayOf?: RelayedQuestion;
  /** The task that relays it and has taken its answer, which is on its way here. */
  answeredIn?: string;
  key?: string;
  messageId?: string;
  schema?: Metadata;
  until?: number;
  /** Any answer goes into the audit log. */
  audit?: true;
}

/** In SQL, whether a task's open question names roles. */
export const ASKS_APPROVERS = `details LIKE '%"question":{"approvers":%'`;

/** What few tasks have, and no query looks for. */
export interface TaskDetails {
  /** The oldest of its open waits. */
  waits?: OpenWait[];
  question?: OpenQuestion;
  /** All that its questions have named. Their holders may know that it exists, and so are told when an answer is late. */
  askedRoles?: string[];
  /** For each of the last answers, a digest of its id and its parts. */
  answered?: string[];
  /** The names of the callbacks that are waited for, each with a JSON Schema that it may fit. */
  callbacks?: [name: string, schema: Metadata | null][];
  /** How many callbacks no wait has taken yet. */
  unused?: number;
  /** The task fails then, unless something wakes it first. */
  expiry?: { at: number; why: string };
  /** When its timeout passes, which goes on counting in `ctx.call`. */
  timeoutAt?: number;
  /** What follows the reason if it fails. */
  ifFailed?: string;
  /** Why it is paused. */
  pause?: string;
  /** How long its next replay may make no progress. */
  patience?: number;
  /** Its handler has never been called. */
  unstarted?: boolean;
  /** Its run died with work in hand, so only a resumable skill may go on. */
  cutOff?: boolean;
  /** Crashes that no report explained, since it last made progress. */
  strikes?: number;
  /** How much speaks for its having caused crashes, and the nodes that died in those. */
  blame?: number;
  blamedFor?: string[];
  /** The node that died or stopped while it ran the task, and when the task was taken from it. */
  left?: { node: string; at: number };
  hasChildren?: boolean;
  /** It has set a label, so each change of `updated` is copied to its labels. */
  hasLabels?: boolean;
  /** The task whose retry it is. */
  retryOf?: string;
  /** Its own retry. */
  retriedAs?: string;
  /** The names of the hooks that have joined it. */
  hooks?: string[];
}

const NO_DETAILS: TaskDetails = Object.freeze({});

export const detailsOf = ({ details }: Pick<TaskRow, "details">): TaskDetails =>
  details === null ? NO_DETAILS : JSON.parse(details);

/** What one write does to a task. */
export interface Change {
  before: TaskRow;
  /** The row after the entries. */
  row: TaskRow;
  entries: readonly Entry[];
  /** Each entry as JSON. */
  json: readonly string[];
  effects?: readonly Effect[];
  /** Changes to other tasks, which commit with it or not at all. Neither hooks nor their parents hear of them. */
  also?: readonly Change[];
}

/** Undos may add entries after a task's end, so its state alone does not tell. */
export const endsTask = ({ before, row }: Change): boolean => row.phase === "ended" && before.phase !== "ended";

/** For an effect of a change that ends its task. Entries are stored after their effects, so observers get this with the end. */
export function addToFinalEvent(change: Change, metadata: Metadata): void {
  const at = change.entries.findLastIndex(setsStatus);
  const final = change.entries[at] as StatusEntry;
  const entry = { ...final, metadata: { ...final.metadata, ...metadata } };
  change.entries = change.entries.with(at, entry);
  change.json = change.json.with(at, JSON.stringify(entry));
}

/** Why a task cannot be deleted now. */
export interface Hold {
  id: string;
  /** Whole sentences, which also say what to do. */
  why: string;
  /** A job may be about to end it. */
  brief?: boolean;
}

/** Work that must commit with a task's entries. */
export interface CommitHook {
  /** Stored with the task, so it never changes. */
  readonly name: string;
  /** Gives the work that commits with this change to a task that it has joined, if there is any. */
  effectOf?(change: Change): Effect | undefined;
  /** The same for every task, joined or not. It is asked at each commit, so it must be quick. */
  effectOfAny?(change: Change): Effect | undefined;
  /** Those of the tasks, joined or not, that it still needs and that must not be deleted. */
  holds?(sql: Sql, taskIds: readonly string[]): Promise<Hold[]>;
  /** Runs when tasks are deleted, joined or not, while their rows are still there. */
  deleted?(tx: Transaction, taskIds: readonly string[]): Promise<void>;
}

// A task is an append-only log of these entries, numbered from 1. This is the stored format.

import type { Caller } from "./caller.js";
import type { Artifact, Message, Metadata, SendMessageRequest, StreamResponse, TaskStatus } from "./types.js";

/** How a task was asked for: all that a replay on another node needs beside the first message. */
export interface Origin {
  caller: Caller;
  /** The request's metadata. */
  metadata?: Metadata;
  /** The request's configuration, without its webhook. */
  configuration?: Omit<NonNullable<SendMessageRequest["configuration"]>, "taskPushNotificationConfig">;
  /** The address at which the caller reached this host. */
  baseUrl?: string;
  /** The extensions that the caller activated. */
  extensions?: string[];
  /** Names the dialect that made the task; only that dialect gives it a meaning. */
  dialect?: string;
  /** A dialect's own form of the request, for `task.input`. */
  input?: unknown;
  traceparent?: string;
  /** How many agents the request has passed through. */
  hops?: number;
  /** The credit account to charge in place of the caller's own. */
  account?: string;
}

export interface StartEntry {
  type: "start";
  origin: Origin;
  message: Message;
  timestamp: string;
}

/** The caller's answer to the question before it. */
interface AnswerEntry {
  type: "answer";
  message: Message;
}

export interface StatusEntry {
  type: "status";
  status: TaskStatus;
  /** Merged into the task's metadata. */
  metadata?: Metadata;
  /** The key of the question that this status asks. */
  ask?: string;
  /** The key of the step that reported it. */
  step?: string;
  /** The status message may stand in place of the task. */
  direct?: boolean;
  /** What the skill threw, as the log has it. It is for operators, and no caller sees it. */
  cause?: string;
}

export interface ArtifactEntry {
  type: "artifact";
  artifact: Artifact;
  append?: boolean;
  lastChunk?: boolean;
  /** The key of the step that wrote it. */
  step?: string;
  /** For output outside any step, the key of the only step that was running, whose listener may have written it. */
  beside?: string;
  /** Written by a recovery, to take back the output of an unfinished step. */
  restored?: boolean;
}

export interface StepError {
  name: string;
  message: string;
  /** The error's own JSON properties, such as `code`. */
  fields?: Metadata;
}

export interface StepEntry {
  type: "step";
  key: string;
  name: string;
  /** Milliseconds since 1970. */
  started: number;
  ended: number;
  result?: unknown;
  error?: StepError;
}

/** Another run took the task over. */
export interface RecoveryEntry {
  type: "recovery";
  cause: "crash" | "handover";
  timestamp: string;
}

export type Entry = StartEntry | AnswerEntry | StatusEntry | ArtifactEntry | StepEntry | RecoveryEntry;

/** Entries that follow one another, the first of them numbered `seq`. */
export interface LogPage {
  seq: number;
  entries: Entry[];
}

/** What observers see of an entry. Steps, answers and recoveries stay private. */
export function eventOf(taskId: string, contextId: string, entry: Entry): StreamResponse | undefined {
  if (entry.type === "status") {
    const { status, metadata } = entry;
    return { statusUpdate: { taskId, contextId, status, ...(metadata && { metadata }) } };
  }
  if (entry.type === "artifact") {
    const { artifact, append = false, lastChunk = false } = entry;
    return { artifactUpdate: { taskId, contextId, artifact, append, lastChunk } };
  }
  return undefined;
}

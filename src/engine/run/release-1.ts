// All that the engine knows of the logs of release 1, which stored results and no starts.

import type { BeginEntry, Entry, OperationKind, RecoveryEntry } from "../../protocol/log.js";
import type { TaskRow } from "../store/task-row.js";
import { isOutermost, keyAround, seriesIn } from "./keys.js";

/** A task that was handed over in good order had this for its node. */
export const recoveryCauseOf = ({ node }: TaskRow): RecoveryEntry["cause"] => (node === "" ? "handover" : "crash");

/** These left no trace outside a step, so a replay makes them again. */
export const wasUnrecorded = (kind: OperationKind): boolean => kind === "history" || kind === "model";

/** Gives a log the entries that it would have today. A task may have begun under release 1 and gone on since. */
export class Release1Log {
  /** A run of release 1 was cut off, so any step that the handler starts next may have run already. */
  interrupted = false;
  #applies = false;
  /** No run of a later release has stored a result yet. */
  #unchanged = true;
  readonly #begun = new Set<string>();
  /** The starts that it has made up, by their keys. */
  readonly #inferred = new Map<string, BeginEntry>();
  #results = 0;
  #question: BeginEntry | undefined;

  translate(entry: Entry, seq: number): Entry[] {
    if (entry.type === "start") {
      this.#applies = entry.format === undefined;
      this.interrupted = entry.retry?.release1 === true;
    }
    return this.#applies ? this.#translate(entry, seq) : [entry];
  }

  #translate(entry: Entry, seq: number): Entry[] {
    if (entry.type === "begin") this.#begun.add(entry.key);
    else if (entry.type === "recovery") this.interrupted = this.#unchanged;
    else if (entry.type === "result") this.#moveOn();
    else if (entry.type === "step") {
      const starts = this.#starts(entry.key, "step", entry.started);
      if (starts.length === 0 && !this.#inferred.has(entry.key)) this.#moveOn();
      return [...starts, this.#counted(entry)];
    } else if (entry.type === "status" && entry.ask !== undefined) {
      const starts = this.#starts(entry.ask, "question", Date.parse(entry.status.timestamp as string));
      this.#question = this.#inferred.get(entry.ask);
      if (this.#question) this.interrupted = false;
      return [...starts, entry];
    } else if (entry.type === "answer" && entry.key === undefined && this.#question) {
      const { key, name, time } = this.#question;
      return [entry, this.#counted({ type: "result", kind: "question", key, name, time, arrival: seq })];
    } else if ((entry.type === "status" || entry.type === "artifact") && entry.step !== undefined) {
      return [...this.#starts(entry.step, "step", 0), entry];
    }
    return [entry.type === "result" ? this.#counted(entry) : entry];
  }

  #moveOn(): void {
    this.#unchanged = this.interrupted = false;
  }

  #counted<Result extends Entry & { key: string }>(entry: Result): Result {
    if (isOutermost(entry.key)) this.#results += 1;
    return entry;
  }

  /** The starts of this operation and of the steps around it, as far as the log has not had them yet. */
  #starts(key: string, kind: OperationKind, time: number): BeginEntry[] {
    if (this.#begun.has(key)) return [];
    const around = isOutermost(key) ? [] : this.#starts(keyAround(key), "step", time);
    const name = kind === "step" ? decodeURIComponent(seriesIn({ key })) : "";
    const begin: BeginEntry = { type: "begin", kind, key, name, time, after: this.#results, inferred: true };
    this.#begun.add(key);
    this.#inferred.set(key, begin);
    return [...around, begin];
  }
}

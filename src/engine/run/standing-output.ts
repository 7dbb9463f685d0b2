// Works out which output stands. That of a step which is to run again is taken back.
// It knows chunks only by their steps and their numbers, and reads from the log those that must be written again.

import type { Database } from "../../db/database.js";
import { foldArtifact } from "../../protocol/fold.js";
import type { ArtifactEntry, Entry } from "../../protocol/log.js";
import { type LogRange, scanLog } from "../store/log-scan.js";
import { keptSizeOf } from "./heap.js";
import { keysDownTo, outermostOf } from "./keys.js";

/** Output that is written again comes in events of about this size. */
const PIECE_BYTES = 256 * 1024;
/** So much of it goes into one commit. */
export const BATCH_BYTES = 16 * 1024 * 1024;
/** Stands for the key of a step, for what was written outside any. */
const OUTSIDE = "";

/** What one step wrote from entry `from` on was taken back by entry `at`. */
interface Fall {
  from: number;
  at: number;
  /** The finished step, inside an unfinished one, whose output it is. */
  setAsideFor?: string;
}

interface Written {
  name: string | undefined;
  /** The number of its first chunk. */
  first: number;
  /** The numbers of the last entries that took back some of it, and that put it right. */
  fell: number;
  restored: number;
  stands: boolean;
}

export class StandingOutput {
  /** The steps in each outermost one, itself too, with the numbers of their starts. */
  readonly #steps = new Map<string, [key: string, seq: number][]>();
  /** By key, whether the step succeeded. */
  readonly #finished = new Map<string, boolean>();
  /** The numbers of the starts of unfinished model calls outside a step. */
  readonly #streaming = new Map<string, number>();
  /** By the key of the step, the earliest first. */
  readonly #falls = new Map<string, Fall[]>();
  readonly #artifacts = new Map<string, Written>();
  readonly #setAside = new Map<string, LogRange>();
  /** All that has fallen lies between these. */
  #from = Number.POSITIVE_INFINITY;
  #to = 0;

  constructor(
    private readonly db: Database,
    private readonly log: LogRange,
  ) {}

  /** Takes the log's entries in order. It can do without the chunks that steps have appended. */
  add(entry: Entry, seq: number): void {
    if (entry.type === "artifact") this.#wrote(entry, seq);
    else if (entry.type === "step") this.#finished.set(entry.key, !entry.error);
    else if (entry.type === "begin" && entry.kind === "step") this.#began(entry.key, seq);
    else if (entry.type === "begin" && entry.kind === "model") this.#streaming.set(entry.key, seq);
    else if (entry.type === "result") this.#streaming.delete(entry.key);
    else if (entry.type === "retry") this.#retried(entry.key, seq);
    else if (entry.type === "recovery" || entry.type === "inherit") this.#cutOff(seq);
  }

  #wrote({ artifact: { artifactId, name }, restored, partial }: ArtifactEntry, seq: number): void {
    const written = this.#artifacts.get(artifactId) ?? { name, first: seq, fell: 0, restored: 0, stands: true };
    if (restored && !partial) written.restored = seq;
    this.#artifacts.set(artifactId, written);
  }

  #began(key: string, seq: number): void {
    if (!this.#steps.get(outermostOf(key))?.push([key, seq])) this.#steps.set(outermostOf(key), [[key, seq]]);
  }

  #retried(key: string, at: number): void {
    const steps = this.#steps.get(outermostOf(key))?.filter(([step]) => `${step}/`.startsWith(`${key}/`)) ?? [];
    for (const [step] of steps) if (step !== key && !this.#finished.get(step)) this.#finished.delete(step);
    for (const [step, from] of steps) this.#takeBack(step, from, at);
  }

  #cutOff(at: number): void {
    for (const [outermost, steps] of this.#steps) {
      if (!this.#finished.has(outermost)) for (const [step, from] of steps) this.#takeBack(step, from, at);
    }
    // The handler may have been passing on a model's words, and the model will say other words.
    if (this.#streaming.size > 0) this.#takeBack(OUTSIDE, Math.min(...this.#streaming.values()), at);
  }

  #takeBack(step: string, from: number, at: number): void {
    const fall = { from, at, setAsideFor: keysDownTo(step).find((key) => this.#finished.has(key)) };
    if (!this.#falls.get(step)?.push(fall)) this.#falls.set(step, [fall]);
    this.#from = Math.min(this.#from, from);
    this.#to = at;
  }

  /** What has taken back the chunk with this number, if anything has. */
  fallOf(seq: number, step: string = OUTSIDE): Fall | undefined {
    return this.#falls.get(step)?.find(({ from, at }) => from <= seq && seq < at);
  }

  /** Having had the whole log, looks at what was written where something may have fallen. */
  async survey(): Promise<void> {
    if (this.#to === 0 || this.#artifacts.size === 0) return;
    const standing = new Set<Written>();
    const fallen = new Set<Written>();
    for await (const page of scanLog(this.db, { ...this.log, after: this.#from - 1 })) {
      if (page.seq > this.#to && fallen.size === 0) break;
      for (const [index, entry] of page.entries.entries()) {
        if (entry.type !== "artifact" || entry.restored) continue;
        const written = this.#artifacts.get(entry.artifact.artifactId) as Written;
        const fall = this.fallOf(page.seq + index, entry.step);
        (fall ? fallen : standing).add(written);
        if (fall) Object.assign(written, { name: entry.artifact.name, fell: Math.max(written.fell, fall.at) });
        if (fall?.setAsideFor) this.#putAside(fall.setAsideFor, page.seq + index);
      }
    }
    for (const written of fallen) written.stands = written.first < this.#from || standing.has(written);
  }

  #putAside(key: string, seq: number): void {
    this.#setAside.set(key, { id: this.log.id, after: this.#setAside.get(key)?.after ?? seq - 1, last: seq });
  }

  /** The ids of the artifacts that have content. */
  get artifacts(): string[] {
    return [...this.#artifacts].flatMap(([id, { stands }]) => (stands ? id : []));
  }

  /** Whether observers still see output that no longer stands. */
  get stale(): boolean {
    return [...this.#artifacts.values()].some(({ fell, restored }) => fell > restored);
  }

  /** Whether a finished step's output was taken back with that of the step around it, or any step's. */
  hasSetAside(key?: string): boolean {
    return key === undefined ? this.#setAside.size > 0 : this.#setAside.has(key);
  }

  /** That output, in batches. It is written again when the handler reaches the step. */
  async *setAside(key: string): AsyncGenerator<ArtifactEntry[]> {
    let [batch, bytes] = [[] as ArtifactEntry[], 0];
    for await (const page of scanLog(this.db, this.#setAside.get(key) as LogRange)) {
      for (const [index, entry] of page.entries.entries()) {
        if (entry.type !== "artifact" || entry.restored) continue;
        if (this.fallOf(page.seq + index, entry.step)?.setAsideFor !== key) continue;
        batch.push(entry);
        bytes += keptSizeOf(entry);
      }
      if (bytes < BATCH_BYTES) continue;
      yield batch;
      [batch, bytes] = [[], 0];
    }
    yield batch;
  }

  /** In batches, the entries that put each artifact back to what stands. */
  async *restorations(): AsyncGenerator<ArtifactEntry[]> {
    const stale = new Map([...this.#artifacts].filter(([, { fell, restored }]) => fell > restored));
    const pieces = new Pieces();
    let first = Number.POSITIVE_INFINITY;
    for (const written of stale.values()) if (written.stands) first = Math.min(first, written.first);
    for await (const page of scanLog(this.db, { ...this.log, after: first - 1 })) {
      for (const [index, entry] of page.entries.entries()) {
        if (entry.type !== "artifact" || entry.restored || !stale.has(entry.artifact.artifactId)) continue;
        if (!this.fallOf(page.seq + index, entry.step)) pieces.add(entry);
      }
      if (pieces.bytes >= BATCH_BYTES) yield pieces.takeFull();
    }
    // One with nothing left goes blank, as A2A cannot delete it.
    const blanks = [...stale].flatMap(([artifactId, { name }]): ArtifactEntry[] =>
      pieces.has(artifactId)
        ? []
        : [{ type: "artifact", artifact: { artifactId, name, parts: [{ text: "" }] }, restored: true }],
    );
    yield [...pieces.takeFull(), ...pieces.last, ...blanks];
  }
}

interface Piece {
  entry: ArtifactEntry;
  bytes: number;
}

/** Joins chunks into larger ones, the first of which replaces its artifact. */
class Pieces {
  /** Of those that are full. */
  bytes = 0;
  #full: Piece[] = [];
  readonly #growing = new Map<string, Piece>();

  has(id: string): boolean {
    return this.#growing.has(id);
  }

  add({ artifact, append }: ArtifactEntry): void {
    const { artifactId: id, parts } = artifact;
    const piece = append ? this.#growing.get(id) : undefined;
    if (piece && piece.bytes < PIECE_BYTES) {
      foldArtifact(new Map([[id, piece.entry.artifact]]), artifact, true);
      piece.bytes += keptSizeOf(parts);
      return;
    }
    // Clients drop an artifact that begins without parts.
    if (!piece && parts.length === 0) return;
    if (piece) {
      piece.entry.partial = true;
      this.#full.push(piece);
      this.bytes += piece.bytes;
    }
    const entry: ArtifactEntry = { type: "artifact", artifact, append: piece && true, restored: true };
    this.#growing.set(id, { entry, bytes: keptSizeOf(parts) });
  }

  takeFull(): ArtifactEntry[] {
    this.bytes = 0;
    return this.#full.splice(0).map(({ entry }) => entry);
  }

  get last(): ArtifactEntry[] {
    return [...this.#growing.values()].map(({ entry }) => entry);
  }
}

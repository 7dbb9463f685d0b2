import { foldArtifact } from "../protocol/fold.js";
import type { ArtifactEntry, Entry, StartEntry, StatusEntry, StepEntry } from "../protocol/log.js";
import type { Artifact, Message } from "../protocol/types.js";
import type { TaskRow } from "../store/task-row.js";
import { lineOf } from "./frame.js";
import type { TaskReader } from "./task-reader.js";

/** What the earlier runs of a task did, gathered from its log. */
export class Past {
  start: StartEntry | undefined;
  readonly steps = new Map<string, StepEntry>();
  /** By the key of the question. */
  readonly answers = new Map<string, Message>();
  /** The keys of those steps and questions, in the order in which their results came. */
  readonly results = new Set<string>();
  /** The output that stands. */
  output: ArtifactEntry[] = [];
  /** The output of finished steps inside an unfinished one. It is written again when the replay reaches them. */
  readonly setAside = new Map<string, ArtifactEntry[]>();
  /** How many status messages the handler sent outside steps. */
  progress = 0;
  /** Whether the last run was cut off. */
  interrupted = false;
  /** Artifacts in which observers still see output that no longer stands. */
  readonly #stale = new Map<string, Artifact>();
  #question = "";

  static async of(tasks: TaskReader, row: TaskRow): Promise<Past> {
    const past = new Past();
    await tasks.scan(row, (entry) => past.#add(entry));
    return past;
  }

  #add(entry: Entry): void {
    if (entry.type === "start") this.start = entry;
    else if (entry.type === "step") this.#result(this.steps, entry.key, entry);
    else if (entry.type === "answer") this.#result(this.answers, this.#question, entry.message);
    else if (entry.type === "status") this.#status(entry);
    else if (entry.type === "recovery") this.#dropUnfinished();
    else if (entry.restored) this.#stale.delete(entry.artifact.artifactId);
    else this.output.push(entry);
  }

  #result<T>(kind: Map<string, T>, key: string, result: T): void {
    kind.set(key, result);
    this.results.add(key);
  }

  #status({ ask, step, status }: StatusEntry): void {
    if (ask !== undefined) {
      this.#question = ask;
      this.interrupted = false;
    } else if (step === undefined && status.message) this.progress += 1;
  }

  #dropUnfinished(): void {
    this.interrupted = true;
    this.output = this.output.filter((entry) => {
      if (entry.step === undefined) return true;
      const line = lineOf(entry.step);
      const finished = line.find((key) => this.steps.has(key));
      if (finished === line[0]) return true;
      this.#stale.set(entry.artifact.artifactId, entry.artifact);
      if (finished === undefined) return false;
      if (!this.setAside.get(finished)?.push(entry)) this.setAside.set(finished, [entry]);
      return false;
    });
  }

  /** Entries that put each artifact back to what stands. One with nothing left goes blank, as A2A cannot delete it. */
  restorations(): ArtifactEntry[] {
    const standing = new Map<string, Artifact>();
    for (const { artifact, append } of this.output) {
      if (this.#stale.has(artifact.artifactId)) foldArtifact(standing, artifact, append);
    }
    return [...this.#stale.values()].map(({ artifactId, name }) => ({
      type: "artifact",
      artifact: standing.get(artifactId) ?? { artifactId, name, parts: [{ text: "" }] },
      restored: true,
    }));
  }
}

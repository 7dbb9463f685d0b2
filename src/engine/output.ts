import { REPLY } from "../protocol/fold.js";
import type { ArtifactEntry, Entry } from "../protocol/log.js";
import type { Artifact } from "../protocol/types.js";
import type { Journal } from "./journal.js";
import { SkillError } from "./skill-error.js";

export type Placement = Pick<ArtifactEntry, "append" | "lastChunk" | "step" | "beside">;

export function replyChunk(text: string): Artifact {
  if (typeof text !== "string") throw new SkillError(`ctx.write takes a string, and got ${typeof text}.`);
  return { artifactId: REPLY, name: REPLY, parts: [{ text }] };
}

/** Adds a run's entries to its journal, within the limit on a task's size. */
export class Output {
  /** The ids of the artifacts that have content. */
  readonly artifacts: Set<string> = new Set();
  /** The size of this run's steps and status messages, which have a budget of their own. */
  #notes = 0;

  constructor(
    private readonly journal: Journal,
    private readonly limit: number,
    private readonly overflowed: (error: SkillError) => void,
  ) {}

  artifact(artifact: Artifact, { append, lastChunk, step, beside }: Placement): void {
    // Clients drop a chunk for an artifact that they have not seen.
    const known = this.artifacts.has(artifact.artifactId);
    if (!known && artifact.parts.length === 0) return;
    const entry: ArtifactEntry = {
      type: "artifact",
      artifact,
      append: (known && append) || undefined,
      lastChunk,
      step,
      beside,
    };
    const json = JSON.stringify(entry);
    const chunk = artifact.artifactId === REPLY && artifact.parts.length === 1 ? artifact.parts[0]?.text : undefined;
    const output = this.journal.output + Buffer.byteLength(chunk ?? json);
    this.#check(output, "output passes");
    this.journal.output = output;
    this.artifacts.add(artifact.artifactId);
    this.journal.add(entry, json);
  }

  note(entry: Entry): void {
    const json = JSON.stringify(entry);
    this.#notes += json.length;
    this.#check(this.#notes, "steps and status messages pass");
    this.journal.add(entry, json);
  }

  #check(bytes: number, what: string): void {
    if (bytes <= this.limit) return;
    const error = new SkillError(`The task's ${what} the limit of ${this.limit} bytes (limits.outputBytes).`);
    this.overflowed(error);
    throw error;
  }
}

import type { ArtifactEntry, StepEntry } from "../protocol/log.js";
import type { Artifact, Message } from "../protocol/types.js";
import { isOutermost } from "./frame.js";
import { digestOf } from "./ids.js";
import type { Past } from "./past.js";

/** How long new work waits for the handler's other branches to repeat what they did before. */
const PATIENCE_MS = 3000;

/** Gives a handler what it got before, and lets it do nothing new until it has done all that again. */
export class Replay {
  /** The keys of the steps and questions that are still to be repeated. */
  readonly #keys: Set<string>;
  /** How many times each piece of output is still to be repeated, by its digest. */
  readonly #output = new Map<string, number>();
  readonly #waiting: (() => void)[] = [];
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly past: Past,
    private readonly strayed: (message: string) => void,
  ) {
    this.#keys = new Set([...past.steps.keys(), ...past.answers.keys()].filter(isOutermost));
    for (const { artifact, step } of past.output.splice(0)) {
      if (step !== undefined) continue;
      const digest = digestOf(artifact);
      this.#output.set(digest, (this.#output.get(digest) ?? 0) + 1);
    }
  }

  get caughtUp(): boolean {
    return this.#keys.size === 0 && this.#output.size === 0;
  }

  step(key: string): { entry: StepEntry; output: ArtifactEntry[] } | undefined {
    const entry = this.past.steps.get(key);
    if (!entry) return undefined;
    this.past.steps.delete(key);
    if (this.#keys.delete(key)) this.#advanced();
    return { entry, output: this.past.setAside.get(key) ?? [] };
  }

  answer(key: string): Message | undefined {
    if (this.#keys.delete(key)) this.#advanced();
    return this.past.answers.get(key);
  }

  /** Whether an earlier run stored this output, outside any step. */
  wrote(artifact: Artifact): boolean {
    if (this.#output.size === 0) return false;
    const digest = digestOf(artifact);
    const left = this.#output.get(digest);
    if (left === undefined) return false;
    if (left > 1) this.#output.set(digest, left - 1);
    else this.#output.delete(digest);
    this.#advanced();
    return true;
  }

  /** Status messages go by their count, since their words often vary. */
  reported(): boolean {
    return this.past.progress-- > 0;
  }

  /** Calls `act` once the handler has caught up, in the order of asking. */
  afterwards(act: () => void): void {
    this.#waiting.push(act);
    this.#timer ??= setTimeout(() => this.strayed(this.#complaint()), PATIENCE_MS);
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  #advanced(): void {
    this.#timer?.refresh();
    if (!this.caughtUp) return;
    this.close();
    for (const act of this.#waiting.splice(0)) act();
  }

  #complaint(): string {
    const keys = [...this.#keys];
    const step = keys.map((key) => this.past.steps.get(key)).find(Boolean);
    const missed = [
      step && `run step "${step.name}"`,
      this.#output.size > 0 && "write the same output",
      keys.some((key) => this.past.answers.has(key)) && "ask the same question",
    ].filter(Boolean);
    return `The skill took another path when it was replayed: it did not ${missed.join(" or ")} again. Whatever can vary between runs belongs in ctx.step.`;
  }
}

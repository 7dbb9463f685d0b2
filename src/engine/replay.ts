import type { ArtifactEntry, StepEntry } from "../protocol/log.js";
import type { Artifact, Message } from "../protocol/types.js";
import { isOutermost } from "./frame.js";
import { digestOf } from "./ids.js";
import { Order } from "./order.js";
import type { Past } from "./past.js";

/** How long new work, or a result whose turn has not come, waits for the handler to repeat what it did before. */
const PATIENCE_MS = 3000;

/** Gives a handler what it got before, and lets it do nothing new until it has done all that again. */
export class Replay {
  /** The keys of the steps and questions that are still to be repeated. */
  readonly #keys: Set<string>;
  /** By the digest of a piece of output, its `beside` for each time that it is still to be repeated, latest first. */
  readonly #output = new Map<string, (string | undefined)[]>();
  readonly #order: Order;
  readonly #waiting: (() => void)[] = [];
  /** How many results the handler is waiting for. */
  #asked = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly past: Past,
    private readonly strayed: (message: string) => void,
  ) {
    this.#keys = new Set([...past.results].filter(isOutermost));
    this.#order = new Order(past.results);
    for (const { artifact, step, beside } of past.output.splice(0).reverse()) {
      if (step !== undefined) continue;
      const digest = digestOf(artifact);
      if (!this.#output.get(digest)?.push(beside)) this.#output.set(digest, [beside]);
      if (beside !== undefined) this.#order.delay(beside);
    }
  }

  get caughtUp(): boolean {
    return this.#keys.size === 0 && this.#output.size === 0;
  }

  step(key: string): Promise<{ entry: StepEntry; output: ArtifactEntry[] }> | undefined {
    const entry = this.past.steps.get(key);
    if (!entry) return undefined;
    this.past.steps.delete(key);
    return this.#inTurn(key, { entry, output: this.past.setAside.get(key) ?? [] });
  }

  answer(key: string): Promise<Message> | undefined {
    const message = this.past.answers.get(key);
    return message && this.#inTurn(key, message);
  }

  async #inTurn<T>(key: string, result: T): Promise<T> {
    this.#asked += 1;
    this.#watch();
    await this.#order.take(key);
    this.#asked -= 1;
    this.#keys.delete(key);
    this.#advanced();
    return result;
  }

  /** Whether an earlier run stored this output, outside any step. */
  wrote(artifact: Artifact): boolean {
    if (this.#output.size === 0) return false;
    const digest = digestOf(artifact);
    const left = this.#output.get(digest);
    if (!left) return false;
    const beside = left.pop();
    if (left.length === 0) this.#output.delete(digest);
    if (beside !== undefined) this.#order.advance(beside);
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
    this.#watch();
  }

  close(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  #watch(): void {
    if (this.#asked > 0 || this.#waiting.length > 0) this.#timer ??= setTimeout(() => this.#stalled(), PATIENCE_MS);
  }

  #advanced(): void {
    this.close();
    if (this.caughtUp) for (const act of this.#waiting.splice(0)) act();
    this.#watch();
  }

  #stalled(): void {
    const key = this.#order.skip();
    if (key !== undefined) this.#credit(key);
    // A result that is on its way, behind a blocked event loop, is progress.
    else if (this.#asked === 0) this.strayed(this.#complaint());
  }

  /** Output beside a step that the handler does not repeat was the step's own, from a listener outside its context. */
  #credit(step: string): void {
    for (const [digest, all] of this.#output) {
      const left = all.filter((beside) => beside !== step);
      if (left.length > 0) this.#output.set(digest, left);
      else this.#output.delete(digest);
    }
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

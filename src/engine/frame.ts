/** The handler's own code, or the inside of one step. It gives names that are the same in every replay. */
export class Frame {
  /** Its step has returned. What it does afterwards could not be replayed, and is refused. */
  ended = false;
  /** Whether the log has been told of such a refusal. */
  warned = false;
  /** The keys of the steps that it has begun and that have no result yet. */
  running: Set<string> | undefined;
  #seen: Map<string, number> | undefined;

  constructor(
    readonly run: object,
    /** The step's key; undefined for the handler itself. */
    readonly step: string | undefined,
    /** Whether its next step may have begun in an earlier run. */
    public retried: boolean,
  ) {}

  get onlyRunning(): string | undefined {
    return this.running?.size === 1 ? this.running.values().next().value : undefined;
  }

  /** A key from the name and its occurrence, below this frame's own: `plan#1/model#2`. */
  key(name: string): string {
    this.#seen ??= new Map();
    const occurrence = (this.#seen.get(name) ?? 0) + 1;
    this.#seen.set(name, occurrence);
    const own = `${name.replace(/[%/#]/g, encodeURIComponent)}#${occurrence}`;
    return this.step === undefined ? own : `${this.step}/${own}`;
  }
}

export const isOutermost = (key: string): boolean => !key.includes("/");

/** The keys of the steps around a step, outermost first, and then its own. */
export function lineOf(key: string): string[] {
  return key.split("/").map((_, index, all) => all.slice(0, index + 1).join("/"));
}

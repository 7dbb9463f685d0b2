interface Turn {
  /** How many things that came before it have not been repeated yet. */
  missing: number;
  next?: Turn;
  give?: () => void;
}

/**
 * Gives stored results back in the order in which they first came. Then the same branch of a handler wins a race,
 * and branches reach their next steps in the order that gave those steps their keys.
 */
export class Order {
  /** In the order of the log. */
  readonly #turns = new Map<string, Turn>();

  /** A result follows only those in the same step, since a finished step's inside is not repeated. */
  constructor(keys: Iterable<string>) {
    const latest = new Map<string, Turn>();
    for (const key of keys) {
      const around = key.slice(0, key.lastIndexOf("/") + 1);
      const before = latest.get(around);
      const turn: Turn = { missing: before ? 1 : 0 };
      if (before) before.next = turn;
      latest.set(around, turn);
      this.#turns.set(key, turn);
    }
  }

  /** Keeps a result back for one more thing, until `advance`. */
  delay(key: string): void {
    const turn = this.#turns.get(key);
    if (turn) turn.missing += 1;
  }

  advance(key: string): void {
    this.#advance(this.#turns.get(key));
  }

  #advance(turn: Turn | undefined): void {
    if (turn && --turn.missing === 0) turn.give?.();
  }

  /** Resolves when it is this result's turn. */
  async take(key: string): Promise<void> {
    const turn = this.#turns.get(key) as Turn;
    if (turn.missing > 0) {
      await new Promise<void>((give) => {
        turn.give = give;
      });
    }
    // The code that waited for the result before this one gets as far as it can first.
    await new Promise(setImmediate);
    this.#turns.delete(key);
    this.#advance(turn.next);
  }

  /** Stops keeping back the earliest result that is waited for, and gives its key. */
  skip(): string | undefined {
    for (const [key, { give }] of this.#turns) {
      if (!give) continue;
      give();
      return key;
    }
    return undefined;
  }
}

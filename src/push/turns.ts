import { setImmediate as nextTurn } from "node:timers/promises";
import type { Database } from "../store/database.js";
import { endTurns, type TurnEnd } from "../store/outbox.js";

/** Keeps a transaction short, since commits of tasks wait for it. */
const BATCH = 64;

interface Group {
  turns: TurnEnd[];
  held: Promise<boolean[]>;
}

/** Records the attempts of many webhooks in one commit, so that a burst of them does not queue up before the tasks' own. */
export class Turns {
  #open: Group | undefined;
  #last: Promise<unknown> = Promise.resolve();

  constructor(private readonly db: Database) {}

  /** Tells whether the lease is still held. */
  async end(turn: TurnEnd): Promise<boolean> {
    if (!this.#open || this.#open.turns.length === BATCH) this.#open = this.#group();
    const { turns, held } = this.#open;
    const index = turns.push(turn) - 1;
    return (await held)[index] === true;
  }

  #group(): Group {
    const turns: TurnEnd[] = [];
    const held = this.#last.then(async () => {
      await nextTurn();
      if (this.#open?.turns === turns) this.#open = undefined;
      return endTurns(this.db, turns);
    });
    this.#last = held.catch(() => {});
    return { turns, held };
  }
}

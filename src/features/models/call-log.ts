import type { Logger } from "pino";
import type { Database } from "../../db/database.js";
import { sharedRuns } from "../../repeat.js";
import { type ModelCallRow, saveModelCalls } from "./call-rows.js";

const RETRY_MS = 1000;

/** Stores model calls, all those of one turn of the event loop in one commit. */
export class CallLog {
  #waiting = new Map<string, ModelCallRow>();
  readonly #writeNext: () => Promise<void> = sharedRuns(() => this.#write());
  #thisTurn: Promise<void> | undefined;
  #retry: NodeJS.Timeout | undefined;

  constructor(
    private readonly db: Database,
    private readonly log: Logger,
  ) {}

  /** Never rejects: an answer that is paid for must not be lost with its record, which is tried again. */
  save(call: ModelCallRow): Promise<void> {
    this.#waiting.set(call.id, call);
    return this.#flush();
  }

  async close(): Promise<void> {
    await this.#flush();
    clearTimeout(this.#retry);
  }

  #flush(): Promise<void> {
    this.#thisTurn ??= new Promise(setImmediate).then(() => {
      this.#thisTurn = undefined;
      return this.#writeNext();
    });
    return this.#thisTurn;
  }

  async #write(): Promise<void> {
    const calls = this.#waiting;
    if (calls.size === 0) return;
    this.#waiting = new Map();
    clearTimeout(this.#retry);
    try {
      await this.db.transaction((tx) => saveModelCalls(tx, this.db.syntax, [...calls.values()]));
    } catch (err) {
      this.log.warn({ err, calls: calls.size }, "Model calls could not be stored, and will be tried again");
      this.#waiting = new Map([...calls, ...this.#waiting]);
      this.#retry = setTimeout(() => this.#flush(), RETRY_MS).unref();
    }
  }
}

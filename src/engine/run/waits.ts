// The open waits of one run. Answers, callbacks and children's news arrive in the log with the database's time, and are
// merged here with due timers by that time. So which came first never depends on when a node got round to looking.

import { isDeepStrictEqual } from "node:util";
import type { Timer } from "../../db/clock.js";
import { type Approvers, approversIn } from "../../protocol/approvers.js";
import { type Arrival, isArrival, type StatusEntry } from "../../protocol/log.js";
import type { Metadata } from "../../protocol/types.js";
import { statusEntry } from "../changes.js";
import { SkillError } from "../errors.js";
import type { OpenWait, TaskDetails } from "../store/task-row.js";
import type { Frame, Operation } from "./frame.js";
import type { RunBase } from "./journal.js";
import type { Operations } from "./operations.js";
import type { Output } from "./output.js";
import type { Past } from "./past.js";

/** The row names no more of its waits. */
const WAITS_SHOWN = 20;

export interface Arrived {
  arrival: Arrival;
  /** Its number in the log. */
  seq: number;
}

export interface Wait {
  operation: Operation;
  about: OpenWait;
  /** What it waits for: see `addressOf`. */
  address?: string;
  takes?(arrival: Arrival): boolean;
  /** Reads what `settle` needs. */
  load?(arrival: Arrival): Promise<unknown>;
  /** With no arrival, `about.until` has passed. */
  settle(arrived?: Arrived, loaded?: unknown): void;
  /** The task fails then. */
  expiry?: { at: number; why: string };
  /** Its run cannot be replayed to this point, and so stays in memory. */
  pins?: boolean;
  /** The task's timeout `counts` meanwhile, or `holds` what is left of it. By default it starts afresh afterwards. */
  timeout?: "counts" | "holds";
  /** The status that shows its question. */
  question?(): StatusEntry;
  approvers?: Approvers;
  /** Lower for an older question. One that is asked again keeps its place. */
  rank?: number;
  /** The JSON Schema of its callback. */
  schema?: Metadata;
}

interface Event {
  time: number;
  wait: Wait;
  arrived?: Arrived;
}

function addressOf(arrival: Arrival): string {
  if (arrival.type === "callback") return `callback ${arrival.name}`;
  return arrival.type === "child" ? `child ${arrival.child}` : `${arrival.type} ${arrival.key}`;
}

const dueOf = ({ about, expiry }: Wait): number => about.until ?? expiry?.at ?? Number.POSITIVE_INFINITY;

export class Waits {
  /** The row does not say yet what is open. */
  dirty = false;
  readonly #open = new Map<Operation, Wait>();
  readonly #timed = new Set<Wait>();
  readonly #byAddress = new Map<string, Set<Wait>>();
  /** What has arrived, and no wait has taken. Of a child, only the latest news. */
  readonly #kept = new Map<string, Arrived[]>();
  /** The addresses at which a wait may take something. */
  readonly #touched = new Set<string>();
  #unusedCallbacks = 0;
  /** The key of the question that the task shows. */
  #shown: string | undefined;
  /** Who may answer the question that was shown last, which may have been by other code. */
  #shownTo: Approvers | undefined;
  /** The question that a pause has hidden. */
  #hidden: StatusEntry | undefined;
  /** There is something to settle, which takes a slot. */
  #needsSlot = false;
  #advancing = false;
  #again = false;
  #timer: Timer | undefined;

  constructor(private readonly run: RunBase & { readonly operations: Operations; readonly output: Output }) {}

  follow({ arrivals, question }: Past): void {
    for (const [seq, arrival] of arrivals) this.keep({ arrival, seq });
    arrivals.clear();
    if (question?.hidden) this.#hidden = question.entry;
    else this.#shown = question?.entry.ask;
    this.#shownTo = approversIn(question?.entry.status.message);
    this.dirty = true;
  }

  get size(): number {
    return this.#open.size;
  }

  get showsQuestion(): boolean {
    return this.#shown !== undefined;
  }

  get holdsQuestion(): boolean {
    return (
      this.showsQuestion && this.some(({ operation, timeout }) => operation.key === this.#shown && timeout === "holds")
    );
  }

  get advancing(): boolean {
    return this.#advancing;
  }

  get busy(): boolean {
    return this.#advancing || this.#needsSlot || this.run.journal.gaps.length > 0 || this.due <= this.run.now();
  }

  /** When its first timer falls due. */
  get due(): number {
    let first = Number.POSITIVE_INFINITY;
    for (const wait of this.#timed) first = Math.min(first, dueOf(wait));
    return first;
  }

  some(test: (wait: Wait) => unknown): boolean {
    for (const wait of this.#open.values()) if (test(wait)) return true;
    return false;
  }

  wakesOnAbort(operation: Operation): boolean {
    const wait = this.#open.get(operation);
    return !!wait?.pins || wait?.timeout === "counts";
  }

  open(wait: Wait): void {
    const { operation, address } = wait;
    if (!this.run.operations.open.has(operation)) return;
    operation.waiting = this.dirty = true;
    wait.pins ||= operation.frame.step !== undefined;
    this.#open.set(operation, wait);
    if (Number.isFinite(dueOf(wait))) this.#timed.add(wait);
    if (address !== undefined) {
      this.#byAddress.set(address, (this.#byAddress.get(address) ?? new Set()).add(wait));
      this.#touched.add(address);
    }
    this.advance();
  }

  /** Gives the wait, if it was open. */
  close(operation: Operation): Wait | undefined {
    const wait = this.#open.get(operation);
    if (!wait) return undefined;
    operation.waiting = false;
    this.dirty = true;
    this.#open.delete(operation);
    this.#timed.delete(wait);
    const others = this.#byAddress.get(wait.address as string);
    if (others?.delete(wait) && others.size === 0) this.#byAddress.delete(wait.address as string);
    if (this.#shown === operation.key) this.#withdraw();
    this.advance();
    return wait;
  }

  /** A question that an earlier run showed stays until its step ends, even if this run has not asked it again. */
  attemptEnded({ step }: Frame): void {
    if (this.#shown?.startsWith(`${step?.key}/`)) this.#withdraw();
  }

  #withdraw(): void {
    this.#shown = undefined;
    this.run.journal.add(statusEntry(this.run.row, "TASK_STATE_WORKING"));
    this.run.output.flush();
  }

  keep(arrived: Arrived): void {
    const { arrival } = arrived;
    const address = addressOf(arrival);
    const kept = this.#kept.get(address) ?? [];
    const [last] = kept;
    if (arrival.type !== "child" || last?.arrival.type !== "child") kept.push(arrived);
    else if (last.arrival.seq < arrival.seq) kept[0] = arrived;
    this.#kept.set(address, kept);
    this.#touched.add(address);
    if (arrival.type === "answer" && arrival.key === this.#shown) {
      this.#shown = undefined;
      this.run.output.flush();
    }
    if (arrival.type === "callback") this.#unusedCallbacks += 1;
    this.dirty = true;
  }

  #use(arrived: Arrived): void {
    const address = addressOf(arrived.arrival);
    const kept = this.#kept.get(address);
    if (arrived.arrival.type === "child" || kept?.[0] !== arrived) return;
    kept.shift();
    if (kept.length === 0) this.#kept.delete(address);
    if (arrived.arrival.type === "callback") this.#unusedCallbacks -= 1;
  }

  /** What the row says of the waits. */
  details(unread: boolean): TaskDetails {
    const waits: OpenWait[] = [];
    const callbacks = new Map<string, NonNullable<TaskDetails["callbacks"]>[number]>();
    let expiry: TaskDetails["expiry"];
    const { due } = this;
    for (const wait of this.#open.values()) {
      const { about, schema = null } = wait;
      if (waits.length < WAITS_SHOWN) waits.push({ ...about, until: about.until ?? wait.expiry?.at });
      if (about.type === "callback")
        callbacks.set(JSON.stringify([about.name, schema]), [about.name as string, schema]);
      if (wait.expiry?.at === due) expiry = wait.expiry;
    }
    return {
      waits: waits.length > 0 ? waits : undefined,
      callbacks: callbacks.size > 0 ? [...callbacks.values()] : undefined,
      // The row has counted those that this run has not read.
      ...(!unread && this.run.journal.gaps.length === 0 && { unused: this.#unusedCallbacks || undefined }),
      expiry,
    };
  }

  /** A run that holds its task keeps its own time. Any other is woken by its row. */
  setTimer(on: boolean): void {
    this.#timer?.close();
    const ms = on ? this.due - this.run.now() : Number.POSITIVE_INFINITY;
    if (!Number.isFinite(ms)) return;
    this.#timer = this.run.runtime.db.clock.after(Math.max(ms, 1), () => this.advance());
  }

  /** Settles what can be settled, and shows the next question. */
  advance(): void {
    const { run } = this;
    this.#again = true;
    if (this.#advancing || run.replaying) return;
    this.#advancing = true;
    this.#advance().then(
      () => run.changed(),
      (error) => run.abandon(error),
    );
  }

  async #advance(): Promise<void> {
    const { journal, operations } = this.run;
    while (this.#again && !this.run.over) {
      // The handler first acts on what it has, by which it may open or withdraw waits.
      await operations.delivered();
      await this.run.drained();
      this.#again = false;
      if (journal.gaps.length > 0) await this.#readArrivals();
      else if (!this.run.over && !(await this.#settleFirst())) this.#show();
    }
    this.#advancing = false;
  }

  async #readArrivals(): Promise<void> {
    const { run } = this;
    for (let gap = run.journal.gaps[0]; gap; run.journal.gaps.shift(), gap = run.journal.gaps[0]) {
      for (let seq = gap.after; seq < gap.last; ) {
        const page = await run.read(() => run.runtime.tasks.log(run.row.id, seq));
        if (!page) throw new Error(`The log of task ${run.row.id} has no entry ${seq + 1}.`);
        for (const entry of page.entries) if (++seq <= gap.last && isArrival(entry)) this.keep({ arrival: entry, seq });
      }
    }
    this.#again = true;
  }

  #events(): Event[] {
    const events: Event[] = [];
    for (const address of this.#touched) {
      const [arrived] = this.#kept.get(address) ?? [];
      const before = events.length;
      for (const wait of (arrived && this.#byAddress.get(address)) ?? []) {
        const { arrival } = arrived as Arrived;
        if (wait.takes?.(arrival) ?? true) events.push({ time: arrival.time ?? 0, wait, arrived });
      }
      if (events.length === before) this.#touched.delete(address);
    }
    const now = this.run.now();
    for (const wait of this.#timed) if (dueOf(wait) <= now) events.push({ time: dueOf(wait), wait });
    return events.sort((a, b) => a.time - b.time || (a.arrived?.seq ?? 0) - (b.arrived?.seq ?? 0));
  }

  /** Settles the earliest arrivals, or the earliest timers. Tells whether there are any. */
  async #settleFirst(): Promise<boolean> {
    const { run } = this;
    const events = this.#events();
    const [first] = events;
    this.#needsSlot = first !== undefined && run.row.phase !== "running";
    if (!first || this.#needsSlot) return this.#needsSlot;
    // Only a look at the row shows that nothing arrived before a timer fell due.
    if (!first.arrived && first.time > run.journal.checked) {
      void run.journal.refresh();
      return true;
    }
    if (!first.arrived && first.wait.expiry) {
      run.fail(new SkillError(first.wait.expiry.why), "timeout");
      return true;
    }
    const alike = ({ arrived, time, wait }: Event): boolean =>
      first.arrived ? !!arrived : !arrived && !wait.expiry && time <= run.journal.checked;
    const end = events.findIndex((event) => !alike(event));
    const batch = end < 0 ? events : events.slice(0, end);
    const loads = batch.map(({ wait, arrived }) => arrived && wait.load?.(arrived.arrival));
    const loaded = loads.some(Boolean) ? await Promise.all(loads) : loads;
    for (const [index, { wait, arrived }] of batch.entries()) {
      if (run.over || this.#open.get(wait.operation) !== wait) continue;
      this.close(wait.operation);
      if (arrived) this.#use(arrived);
      wait.settle(arrived, loaded[index]);
    }
    this.#again = true;
    return true;
  }

  /** Questions are shown one at a time, the oldest first. One whose approvers have changed is asked anew. */
  #show(): void {
    let next: Wait | undefined;
    for (const wait of this.#open.values()) {
      if (wait.question && wait.operation.key === this.#shown) {
        next = wait;
        break;
      }
      if (wait.question && (!next || (wait.rank as number) < (next.rank as number))) next = wait;
    }
    if (!next?.question) return;
    const { key } = next.operation;
    const toSame = isDeepStrictEqual(next.approvers, this.#shownTo);
    if (toSame && key === this.#shown) return;
    const entry: StatusEntry = { ...next.question(), ask: key, until: dueOf(next) };
    if (toSame && this.#hidden?.ask === key) {
      // The same message, so that an answer which names it is still taken.
      entry.status.message = this.#hidden.status.message;
      entry.again = true;
    }
    this.#hidden = undefined;
    this.#shown = key;
    this.#shownTo = next.approvers;
    this.run.output.note(entry);
  }
}

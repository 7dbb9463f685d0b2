// Runs each schedule's job. Every node says in the database which schedules its errand.yaml has. Where nodes differ,
// the one that started last is right, and a schedule lasts while any node has it.

import type { Access } from "../../access/access.js";
import type { Dispatcher } from "../../agents/dispatcher.js";
import type { Transaction } from "../../db/database.js";
import type { JobResult } from "../../db/jobs.js";
import type { Cluster } from "../../engine/cluster.js";
import { A2AError, isError } from "../../protocol/errors.js";
import { digestOf } from "../../protocol/ids.js";
import { isoTime } from "../../protocol/json.js";
import { repeat } from "../../repeat.js";
import type { Base, Stop } from "../feature.js";
import type { scheduleFields } from "./config.js";
import { dueTicks, QUEUE_FULL, skipped } from "./due-ticks.js";
import { callOf, type NamedSchedule, requestOf } from "./message.js";
import {
  addTick,
  type Definition,
  deleteDropped,
  findSchedule,
  forgetOldTicks,
  type NewTick,
  openTask,
  queuedTicks,
  SCHEDULE_JOB,
  type ScheduleStore,
  type TickRow,
  updateTick,
} from "./store.js";
import { Timetable } from "./timetable.js";

const JOBS_AT_ONCE = 16;
const ANNOUNCE_MS = 1000;
/** A job that this node cannot do is due again within this time. It is random, so that any node may be next to look. */
const PASS_ON_MS = 500;
/** A schedule whose last node has left is kept this long, since that node may only be restarting. */
const DROPPED_MS = 3_600_000;

export interface Serving {
  access: Access;
  dispatcher: Dispatcher;
  cluster: Cluster;
  node: string;
  countTick?(schedule: string, outcome: string): void;
}

interface OwnSchedule extends NamedSchedule {
  timetable: Timetable;
  /** As JSON. */
  definition: string;
}

/** What a look at a schedule has found. Unless another node's settings count, the next look is due at `due`. */
type Standing = "elsewhere" | { own?: OwnSchedule; due: number };

export class Ticker {
  readonly #own = new Map<string, OwnSchedule>();
  readonly #started: number;
  #stopping = false;

  constructor(
    private readonly base: Base<typeof scheduleFields>,
    private readonly store: ScheduleStore,
    private readonly serving: Serving,
    private readonly baseUrl: string,
  ) {
    this.#started = base.db.clock.now();
    for (const [name, settings] of Object.entries(base.config.schedules)) {
      const { text: _, data: __, ...shown } = settings;
      const definition = JSON.stringify({ ...shown, digest: digestOf(settings) } satisfies Definition);
      this.#own.set(name, {
        ...settings,
        name,
        definition,
        timetable: new Timetable(settings.cron, settings.timezone),
      });
    }
  }

  /** Gives the function that stops it. Ticks that fall due after that are left to another node or the next start. */
  async start(): Promise<Stop> {
    const { jobs, log } = this.base;
    // A full disk must not keep the server from starting and serving what it has.
    await this.#announce()
      .then(() => this.#removeDropped())
      .catch((err) => log.warn({ err }, "The schedules could not be stored yet"));
    jobs.define(SCHEDULE_JOB, { atOnce: JOBS_AT_ONCE, run: ({ id }, signal) => this.#run(id, signal) });
    const stopAnnouncing = repeat(ANNOUNCE_MS, () => this.#announce(), log);
    return () => {
      this.#stopping = true;
      return stopAnnouncing();
    };
  }

  /**
   * Enters this node's schedules, and takes out those of nodes that have gone. It writes only if there is need, and must
   * be called again and again: a node that was silent for a while has been taken for gone too.
   */
  async #announce(): Promise<void> {
    const { db } = this.base;
    const { node, cluster } = this.serving;
    const nodes = (await db.all<{ node: string }>("SELECT DISTINCT node FROM schedule_nodes")).map((row) => row.node);
    const gone = await cluster.dead(nodes);
    const lacking = nodes.includes(node) ? [] : [...this.#own.values()];
    if (gone.length === 0 && lacking.length === 0) return;
    await this.store.change(async (tx, now) => {
      const left = await tx.all<{ name: string }>(
        `DELETE FROM schedule_nodes WHERE node ${db.syntax.inList} RETURNING name`,
        [JSON.stringify(gone)],
      );
      for (const { name, definition } of lacking) {
        await tx.run(
          "INSERT INTO schedule_nodes (name, node, started, definition) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
          [name, node, this.#started, definition],
        );
      }
      for (const name of new Set([...left, ...lacking].map((row) => row.name))) {
        await this.#look(tx, name, now);
        await this.store.wake(tx, name);
      }
    });
  }

  /** A server that starts without a schedule, which no other has either, shows that it was removed on purpose. */
  async #removeDropped(): Promise<void> {
    const dropped = await this.base.db.all<{ name: string }>("SELECT name FROM schedules WHERE dropped IS NOT NULL");
    for (const { name } of dropped) await this.store.change((tx) => deleteDropped(tx, name));
  }

  async #run(name: string, signal: AbortSignal): Promise<JobResult | undefined> {
    const passOn = { againInMs: PASS_ON_MS * Math.random() };
    if (this.#stopping) return passOn;
    const standing = await this.store.change((tx, now) => this.#look(tx, name, now));
    if (standing === "elsewhere" || (standing.own && !(await this.#startQueued(standing.own, signal)))) return passOn;
    return standing.due === Infinity ? undefined : { againInMs: standing.due - this.base.db.clock.now() };
  }

  /** Brings a schedule's row up to the present, and stores the ticks that have fallen due. */
  async #look(tx: Transaction, name: string, now: number): Promise<Standing> {
    const nodes = await tx.all<{ started: number; definition: string }>(
      "SELECT started, definition FROM schedule_nodes WHERE name = ? ORDER BY started, node",
      [name],
    );
    const [oldest] = nodes;
    if (!oldest) return { due: await this.#drop(tx, name, now) };
    const own = this.#own.get(name);
    if (!own || own.definition !== nodes.at(-1)?.definition) return "elsewhere";

    const { seen = now, definition = own.definition } = (await findSchedule(tx, name)) ?? {};
    const { cron, timezone }: Definition = JSON.parse(definition);
    const ticks =
      cron === own.cron && timezone === own.timezone
        ? dueTicks(own.timetable, own, { seen, now, up: oldest.started, openTask: await openTask(tx, name) })
        : skipped(new Timetable(cron, timezone), seen, now, "The schedule's cron or timezone was changed.");
    if (ticks.length > 0) await this.#addTicks(tx, own, ticks);
    // A clock that is set back must not bring a tick again.
    const until = Math.max(seen, now);
    const next = own.timetable.next(until);
    await tx.run(
      `INSERT INTO schedules (name, definition, seen, next) VALUES (?, ?, ?, ?)
       ON CONFLICT (name) DO UPDATE
       SET definition = excluded.definition, seen = excluded.seen, next = excluded.next, dropped = NULL`,
      [name, own.definition, until, next === Infinity ? null : next],
    );
    return { own, due: next };
  }

  /** For a schedule that no node has. Gives the time at which it is to be deleted, or `Infinity` once it has been. */
  async #drop(tx: Transaction, name: string, now: number): Promise<number> {
    const update = "UPDATE schedules SET dropped = coalesce(dropped, ?) WHERE name = ? RETURNING dropped";
    const row = await tx.get<{ dropped: number }>(update, [now, name]);
    if (row && now < row.dropped + DROPPED_MS) return row.dropped + DROPPED_MS;
    await deleteDropped(tx, name);
    return Infinity;
  }

  async #addTicks(tx: Transaction, { name, maxQueued }: OwnSchedule, ticks: readonly NewTick[]): Promise<void> {
    for (const tick of ticks) {
      await addTick(tx, name, tick);
      if (tick.outcome === "skipped") this.#reportOnCommit(tx, name, tick);
    }
    for (const tick of (await queuedTicks(tx, name)).slice(0, -maxQueued)) {
      await this.#giveUp(tx, tick, "skipped", QUEUE_FULL);
    }
    await forgetOldTicks(tx, name);
  }

  /** Starts the queued ticks in order, as far as `whenBusy` lets it. Gives false if one must be tried again soon. */
  async #startQueued(schedule: OwnSchedule, signal: AbortSignal): Promise<boolean> {
    const { db } = this.base;
    const { name, whenBusy, maxDelay = Infinity } = schedule;
    while (!signal.aborted) {
      const [tick] = await queuedTicks(db, name, 1);
      if (!tick) break;
      if (db.clock.now() - tick.time > maxDelay) {
        await this.store.change((tx) => this.#giveUp(tx, tick, "skipped", "It could not start in time (maxDelay)."));
        continue;
      }
      // That task's end wakes the job.
      if (whenBusy !== "allow" && (await openTask(db, name))) break;
      if (!(await this.#start(schedule, tick))) return false;
    }
    return true;
  }

  /** Gives false if the tick stays queued. */
  async #start(schedule: OwnSchedule, tick: TickRow): Promise<boolean> {
    const { base, store, baseUrl } = this;
    const { access, dispatcher } = this.serving;
    await base.revision.refresh();
    try {
      const call = { ...callOf(schedule, base, access), baseUrl };
      store.startsTick(call, tick);
      await dispatcher.send(call, requestOf(schedule, tick));
      this.serving.countTick?.(schedule.name, "started");
      return true;
    } catch (err) {
      if (isError(err, "UNAVAILABLE")) return false;
      if (!(err instanceof A2AError)) base.log.error({ err, schedule: schedule.name }, "A tick could not be started");
      const reason = err instanceof A2AError ? err.message : "It could not be started. The server's log has the cause.";
      const temporary = isError(err, "TOO_MANY_REQUESTS");
      if (!temporary) await store.change((tx) => this.#giveUp(tx, tick, "refused", reason));
      else if (tick.reason === null) await store.change((tx) => updateTick(tx, tick.id, { outcome: "queued", reason }));
      return !temporary;
    }
  }

  async #giveUp(tx: Transaction, tick: TickRow, outcome: "skipped" | "refused", reason: string): Promise<void> {
    if (await updateTick(tx, tick.id, { outcome, reason }))
      this.#reportOnCommit(tx, tick.schedule, { time: tick.time, outcome, reason });
  }

  #reportOnCommit(tx: Transaction, schedule: string, { outcome, time, since, reason }: NewTick): void {
    const about = { schedule, tick: isoTime(time), since: since === time ? undefined : isoTime(since), reason };
    const level = outcome === "refused" ? "error" : "warn";
    tx.afterCommit(() => {
      this.base.log[level](about, `A schedule's tick was ${outcome}`);
      this.serving.countTick?.(schedule, outcome);
    });
  }
}

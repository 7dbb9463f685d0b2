import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import type { Database } from "../../db/database.js";
import { type BackoffLimits, backoff } from "../../protocol/backoff.js";
import { newId } from "../../protocol/ids.js";
import { admit, choosesLimit } from "./admission.js";
import { AnswerGate, type PartSink } from "./answer-gate.js";
import { Attempt } from "./attempt.js";
import type { CallLog } from "./call-log.js";
import { ESTIMATED, type ModelCallRow } from "./call-rows.js";
import { startCallSpan } from "./call-span.js";
import type { RoutingSettings } from "./config.js";
import { type Fault, faultOf } from "./faults.js";
import { measure } from "./measure.js";
import { errorOf, explainMisses, type Miss } from "./misses.js";
import { type Narrowed, narrowBounds, type OutputBounds } from "./output-limit.js";
import { toNano, toUsd, USUAL_OUTPUT } from "./prices.js";
import { REASONS, type TargetStats } from "./strategies.js";
import type { Route, Target, Targets } from "./targets.js";
import {
  type CallOptions,
  type FinishPart,
  ModelError,
  type RouteReport,
  type Spender,
  type Spent,
  type TraceEvent,
} from "./types.js";
import type { ServedModel, Upstream } from "./upstream.js";

/** A call that lasts this long is stored as unfinished, so that a crash leaves a record of it. */
const CHECKPOINT_MS = 1000;
const RETRY_PAUSE: BackoffLimits = { firstMs: 250, longestMs: 60_000 };
/** A provider may refuse a limit first for the model's longest answer, and then for its window. */
const MAX_NARROWINGS = 2;

export interface RouterServices {
  db: Database;
  log: Logger;
  calls: CallLog;
  targets: Targets;
  routing: RoutingSettings;
}

export interface ModelRequest {
  name: string;
  options: CallOptions;
  spender: Spender;
  signal: AbortSignal;
  sink: PartSink;
  /** USD for all attempts together. */
  budget?: number;
  role?: string;
  /** A target to try first, if the route has it. */
  prefer?: string;
  /** Where no target does better than an empty answer, the call fails. Without this, it gives that answer. */
  requireAnswer?: boolean;
}

export interface Candidate extends TargetStats {
  target: Target;
  upstream: Upstream;
  served: ServedModel;
}

interface RankedRoute {
  route: Route;
  candidates: readonly Candidate[];
  inputTokens: number;
}

/** A request that was made, and how it ended. */
interface Asked {
  candidate: Candidate;
  answer: AnswerGate;
  fault: Fault | undefined;
  limit: number | undefined;
  /** Set if it is worth asking again with a lower limit. */
  narrowed?: Narrowed;
}

/** One request for an answer, from its first target to the one that gives it. */
export class RoutedCall {
  readonly #trace: TraceEvent[] = [];
  readonly #made: ModelCallRow[] = [];
  readonly #misses = new Map<Candidate, Miss>();
  /** The first answer that ended well but held nothing. */
  #blank: Asked | undefined;

  constructor(
    private readonly services: RouterServices,
    private readonly request: ModelRequest,
    private readonly ranked: RankedRoute,
  ) {}

  async run(): Promise<FinishPart> {
    const { retries, maxWait } = this.services.routing;
    const { signal } = this.request;
    let { candidates } = this.ranked;
    for (let round = 0; ; round++) {
      for (const candidate of candidates) {
        signal.throwIfAborted();
        const asked = await this.#try(candidate);
        if (!asked) continue;
        if (!asked.fault) return this.#report(asked);
        if (!this.#fallBack(asked, asked.fault)) return this.#giveUp();
      }
      const waitFor = (candidate: Candidate): number => {
        const { fault, overBudget, retryAt = 0 } = this.#misses.get(candidate) as Miss;
        return overBudget || (fault && !fault.retried) ? Infinity : Math.max(0, retryAt - Date.now());
      };
      candidates = candidates.filter((candidate) => waitFor(candidate) <= maxWait);
      if (round === retries || candidates.length === 0) return this.#giveUp();
      const pause = Math.min(...candidates.map(waitFor)) + backoff(round, RETRY_PAUSE);
      await sleep(pause, undefined, { signal }).catch(() => signal.throwIfAborted());
    }
  }

  /** Gives nothing if the target is passed over. */
  async #try(candidate: Candidate): Promise<Asked | undefined> {
    const { target, served } = candidate;
    if (!served.health.available) {
      const { state, retryAfterMs } = served.health.condition;
      const reason = state === "resting" ? "it asked for a rest" : "it has failed too often";
      return this.#skip(candidate, { target: target.id, reason, retryAt: Date.now() + retryAfterMs });
    }
    const endProbe = served.health.begin();
    try {
      let asked = await this.#admit(candidate, served.bounds, endProbe);
      for (let tries = 0; asked?.narrowed && tries < MAX_NARROWINGS; tries++) {
        const { bounds, lasting } = asked.narrowed;
        asked = await this.#admit(candidate, bounds, endProbe);
        // Only now is it sure that the limit was the cause, and not something that this caller sent.
        if (asked && !asked.fault && lasting) served.bounds = bounds;
      }
      return asked;
    } finally {
      endProbe();
    }
  }

  /** Asks the target, if money and quotas allow, and stores the call. */
  async #admit(candidate: Candidate, bounds: OutputBounds, endProbe: () => void): Promise<Asked | undefined> {
    const { target, upstream, served } = candidate;
    const { db, calls } = this.services;
    const { options, budget, spender, signal } = this.request;
    const call = this.#open(candidate);
    const left = budget === undefined ? undefined : Math.max(0, budget - toUsd(this.#sum("cost")));
    const money = { price: served.price, budget: left, cap: spender.cap() };
    const request = { target, bounds, call, options, ...money, storesAhead: spender.storesAhead };
    const admission = await admit(db, request);
    if (admission.quotas) upstream.quotas = admission.quotas;
    const { refusal } = admission;
    if (refusal) return this.#skip(candidate, { target: target.id, ...refusal, overBudget: !refusal.retryAt });

    const limit = admission.maxOutputTokens;
    const checkpoint = admission.stored ? undefined : setTimeout(() => calls.save(call), CHECKPOINT_MS);
    const { row, answer, fault } = await this.#ask(candidate, call, limit, endProbe);
    clearTimeout(checkpoint);
    this.#made.push(row);
    await calls.save(row);
    if (row.outcome === "canceled") throw signal.reason;
    const narrowed = fault && !answer.shown && choosesLimit(request) ? narrowBounds(fault, limit) : undefined;
    return { candidate, answer, fault, limit, narrowed };
  }

  async #ask(
    { target, upstream, served }: Candidate,
    call: ModelCallRow,
    maxOutputTokens: number | undefined,
    endProbe: () => void,
  ): Promise<{ row: ModelCallRow; answer: AnswerGate; fault: Fault | undefined }> {
    const { options, signal, sink } = this.request;
    const { routing, log } = this.services;
    this.#note(this.#made.length === 0 ? "primary_selected" : "fallback_selected", target);
    const endSpan = startCallSpan(target);
    const firstTokenMs = target.provider.firstTokenTimeout ?? routing.firstTokenTimeout;
    const deadlines = { firstTokenMs, idleMs: routing.idleTimeout, thinkingMs: routing.thinkingTimeout };
    const attempt = new Attempt(new AnswerGate(sink), deadlines, endProbe);
    let fault: Fault | undefined;
    let outcome: ModelCallRow["outcome"] = "ok";
    try {
      await attempt.run(served.model, { ...options, maxOutputTokens }, signal);
      served.health.succeeded(attempt.firstTokenMs ?? Date.now() - call.started);
    } catch (error) {
      outcome = signal.aborted ? "canceled" : "failed";
      fault = signal.aborted ? undefined : faultOf(error, attempt.stage, upstream.redactor);
    }
    const { route, candidates, inputTokens } = this.ranked;
    const countsSavings = outcome === "ok" && (route.strategy === "cost-optimized" || route.strategy === "auto");
    const alternatives = countsSavings ? candidates.map((other) => other.served.price) : [];
    const measures = measure(attempt, fault, { inputTokens, price: served.price, alternatives });
    const row = { ...call, ...measures, outcome, duration: Date.now() - call.started };
    if (fault) {
      row.error = JSON.stringify(fault.detail);
      served.health.failed(fault);
      const about = { taskId: call.task, target: target.id, blame: fault.blame, reason: fault.detail };
      // Only the operator can mend an account.
      log[fault.blame === "account" ? "error" : "warn"](about, "A model call failed");
    }
    endSpan(row, fault);
    return { row, answer: attempt.answer, fault };
  }

  #open({ target, served: { price } }: Candidate): ModelCallRow {
    const { task, agent, owner } = this.request.spender;
    const input = this.ranked.inputTokens;
    const who = { id: newId(), task, agent, owner, provider: target.provider.id, model: target.model };
    const money = { cost: price ? toNano(price({ input, output: 0 })) : null, saved: 0, held: 0 };
    const times = { started: Date.now(), latency: null, duration: null };
    const estimated = ESTIMATED.tokens | (price?.assumed ? ESTIMATED.price : 0);
    return { ...who, ...money, ...times, outcome: "unfinished", input, output: 0, estimated, error: null };
  }

  /** Notes a fault, and says whether another target may be tried. */
  #fallBack(asked: Asked, fault: Fault): boolean {
    const { candidate, answer } = asked;
    const { target, served } = candidate;
    const blank = fault.kind === "empty" || fault.kind === "out-of-tokens";
    // Another model would not go on with the same words, so its answer must not follow them.
    if (answer.shown && !blank) {
      throw this.#withSpent(
        new ModelError("cut-short", `${target.id} failed while answering: ${fault.summary}.`, this.#trace),
      );
    }
    if (blank && (answer.shown || !this.#blank)) this.#blank = asked;
    const { retryAfterMs } = served.health.condition;
    const retryAt = retryAfterMs > 0 || fault.kind === "throttled" ? Date.now() + retryAfterMs : undefined;
    this.#misses.set(candidate, { target: target.id, reason: fault.summary, fault, retryAt });
    if (answer.shown || fault.blame === "request") return false;
    this.#note("fallback_needed", target, fault.summary);
    return true;
  }

  #giveUp(): FinishPart {
    if (!this.#blank || this.request.requireAnswer) {
      throw this.#withSpent(errorOf([...this.#misses.values()], this.#made.length > 0, this.#trace));
    }
    this.#blank.answer.release();
    return this.#report(this.#blank);
  }

  #report({ candidate: { target, served }, answer, limit = USUAL_OUTPUT }: Asked): FinishPart {
    const cost = served.price?.({ input: this.ranked.inputTokens, output: Math.min(limit, USUAL_OUTPUT) });
    const { name, strategy, targets } = this.ranked.route;
    const chosen =
      targets.length === 1 ? "has no other target" : `tries its ${targets.length} targets ${REASONS[strategy]}`;
    const assumed = served.price?.assumed ? " Its price is assumed to be the vendor's." : "";
    const report: RouteReport = {
      target: target.id,
      explanation:
        `${target.id} answered.${assumed} "${name}" ${chosen}. ${explainMisses([...this.#misses.values()])}`.trim(),
      estimatedCost: cost === undefined ? null : toUsd(toNano(cost)),
      ...this.#spent(),
      ...(answer.droppedCall && { droppedCall: true }),
      trace: this.#trace,
    };
    const finish = answer.finish as FinishPart;
    return { ...finish, providerMetadata: { ...finish.providerMetadata, errand: report as never } };
  }

  #withSpent(error: ModelError): ModelError {
    return Object.assign(error, { spent: this.#spent() });
  }

  #spent(): Spent {
    const cost = this.#made.some((call) => call.cost === null) ? null : toUsd(this.#sum("cost"));
    return { cost, inputTokens: this.#sum("input"), outputTokens: this.#sum("output") };
  }

  #skip(candidate: Candidate, miss: Miss): undefined {
    this.#note("skipped", candidate.target, miss.reason);
    this.#misses.set(candidate, miss);
  }

  #note(event: TraceEvent["event"], { provider, model }: Target, reason?: string): void {
    const timestamp = new Date().toISOString();
    this.#trace.push({ event, provider: provider.id, model, timestamp, ...(reason && { reason }) });
  }

  #sum(column: "cost" | "input" | "output"): number {
    return this.#made.reduce((sum, call) => sum + (call[column] ?? 0), 0);
  }
}

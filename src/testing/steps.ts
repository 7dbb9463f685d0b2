// Stands between the engine and a skill's steps: to crash at them, to stand in for them, and to say where one hangs.

import { inspect, isDeepStrictEqual } from "node:util";
import { HOST } from "../agents/agent.js";
import type { Skill, SkillContext, SkillResult } from "../agents/skill.js";
import { checkKeys, millisecondsOf } from "../engine/content.js";
import type { Change } from "../engine/store/task-row.js";
import type { StepAttempt, StepOptions } from "../engine/types.js";
import { nearMatch } from "../protocol/near-match.js";
import { never, type TestProcess } from "./process.js";

const MOMENTS = ["before", "during", "after"] as const;
type Moment = (typeof MOMENTS)[number];

/**
 * A step's name. `before`, its function has not been called. `during`, it has returned and its result is lost.
 * `after`, its result is stored.
 */
export type CrashPoint = { before: string } | { during: string } | { after: string };

export type StepStandIns = Record<string, (attempt: StepAttempt) => unknown>;

/** A step's function, or an undo, that has been called and has not returned. */
export interface Running {
  process: TestProcess;
  taskId: string;
  type: "step" | "undo";
  name: string;
  /** When the step's own timeout passes. */
  until?: number;
}

interface Plan {
  standIns: StepStandIns;
  /** The id of the host's skill that is crashed at every step, if one is. */
  everyStepOf: string | undefined;
  crash(process: TestProcess): void;
}

export class Steps {
  /** What the next call of the test is to fail with. */
  readonly faults: string[] = [];
  /** The crashes that were asked for and are still to come. */
  readonly planned: { moment: Moment; name: string }[] = [];
  readonly #running = new Set<Running>();
  /** The points of "every step" that have had their crash. */
  readonly #passed = new Set<string>();
  readonly #returned = new Map<string, SkillResult>();
  /** The stand-ins whose steps no task has come to, and of which no warning has been given. */
  readonly #unused: Set<string>;
  /** The names of the steps that had no stand-in. */
  readonly #unreplaced = new Set<string>();

  constructor(private readonly plan: Plan) {
    this.#unused = new Set(Object.keys(plan.standIns));
  }

  /** A mistyped stand-in lets the real step run. It is only a warning, since the step that was meant may yet come. */
  warnOfSlips(): void {
    for (const name of this.#unused) {
      const near = nearMatch(name, this.#unreplaced);
      if (near === undefined) continue;
      this.#unused.delete(name);
      process.emitWarning(`testSkill: steps.${name}: No such step has run. Did you mean "${near}"?`);
    }
  }

  crashAt(point: CrashPoint): void {
    checkKeys(point, "The argument of crashAt", MOMENTS);
    const [[moment, name] = [], ...more] = Object.entries(point);
    if (typeof name !== "string" || more.length > 0)
      throw new Error('crashAt takes one of before, during and after with a step\'s name, as in { during: "post" }.');
    this.planned.push({ moment: moment as Moment, name });
  }

  runningIn(taskId: string): Running[] {
    return [...this.#running].filter((one) => one.taskId === taskId && !one.process.crashed);
  }

  #crashesAtEveryStep({ agent, skill }: { agent: string; skill: string }): boolean {
    return agent === HOST && skill === this.plan.everyStepOf;
  }

  /** `key` is given at a step of a skill that is crashed at each. Tells whether the process is gone. */
  #reach(process: TestProcess, moment: Moment, name: string | undefined, key: string | false): boolean {
    if (process.crashed) return true;
    const index = this.planned.findIndex((point) => point.moment === moment && point.name === name);
    if (index >= 0) this.planned.splice(index, 1);
    else if (!key || this.#passed.has(`${moment} ${key}`)) return false;
    else this.#passed.add(`${moment} ${key}`);
    this.plan.crash(process);
    return true;
  }

  committed(process: TestProcess, { row, entries }: Change): void {
    for (const entry of entries) {
      if (entry.type !== "step") continue;
      this.#reach(process, "after", entry.name, this.#crashesAtEveryStep(row) && `${row.id} ${entry.key}`);
    }
  }

  async #call(running: Running, key: string | false, signal: AbortSignal, fn: () => unknown): Promise<unknown> {
    const { process } = running;
    const name = running.type === "step" ? running.name : undefined;
    if (this.#reach(process, "before", name, key)) return never();
    const forget = (): void => void this.#running.delete(running);
    this.#running.add(running);
    signal.addEventListener("abort", forget);
    try {
      const result = await fn();
      this.#reach(process, "during", name, key);
      return result;
    } finally {
      forget();
      if (process.crashed) await never();
    }
  }

  #stepOf(process: TestProcess, taskId: string, everyStep: boolean, step: SkillContext["step"]): SkillContext["step"] {
    const { standIns } = this.plan;
    const watched = (name: string, own: StepStandIns[string], options?: StepOptions<unknown>): Promise<unknown> => {
      // The engine says what is wrong.
      if (typeof own !== "function") return step(name, own, options);
      const standIn = Object.hasOwn(standIns, name) ? standIns[name] : undefined;
      if (standIn) this.#unused.delete(name);
      else this.#unreplaced.add(String(name));
      const call = (type: Running["type"], attempt: Omit<StepAttempt, "retried">, fn: () => unknown): unknown => {
        const running: Running = { process, taskId, type, name };
        if (type === "step" && options?.timeout !== undefined)
          running.until = process.clock.now() + millisecondsOf(options.timeout, "timeout");
        return this.#call(running, everyStep && attempt.idempotencyKey, attempt.signal, fn);
      };
      const undo = options?.undo;
      return step(
        name,
        (attempt) => call("step", attempt, () => (standIn ?? own)(attempt)),
        typeof undo === "function"
          ? // A step that did not really run has nothing to take back.
            { ...options, undo: (result, attempt) => call("undo", attempt, () => standIn || undo(result, attempt)) }
          : options,
      );
    };
    return watched as SkillContext["step"];
  }

  /** A handler's first return is cut off too. With all its results stored, its replay must return the same. */
  async #compare(process: TestProcess, taskId: string, result: SkillResult): Promise<SkillResult> {
    if (process.crashed) return never();
    if (!this.#returned.has(taskId)) {
      this.#returned.set(taskId, result);
      process.crashesWhenQuiet = true;
      return never();
    }
    const first = this.#returned.get(taskId);
    if (!isDeepStrictEqual(first, result)) {
      const [before, now] = [first, result].map((value) => inspect(value, { depth: 6 }));
      const advice = "Put what can differ between runs, such as the time or a random number, into a step.";
      this.faults.push(`The skill returned ${before}, and in a replay ${now}. ${advice}`);
    }
    return result;
  }

  /** The skill as one process runs it. */
  watch(process: TestProcess, skill: Skill): Skill {
    const run: Skill["run"] = async (task, ctx) => {
      if (process.crashed) return never();
      const everyStep = this.#crashesAtEveryStep(task);
      ctx.step = this.#stepOf(process, task.id, everyStep, ctx.step);
      const result = await skill.run(task, ctx);
      return everyStep && !ctx.signal.aborted ? this.#compare(process, task.id, result) : result;
    };
    return Object.create(skill, { run: { value: run } });
  }
}

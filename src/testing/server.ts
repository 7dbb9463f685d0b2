// What a test does to its server. Each call goes in where a caller's request would, behind HTTP.

import ms from "ms";
import type { Logger } from "pino";
import { type Agent, HOST } from "../agents/agent.js";
import type { Call } from "../agents/call.js";
import type { Skill } from "../agents/skill.js";
import type { Host, Settings } from "../app.js";
import { MemoryBudget } from "../capacity/memory-budget.js";
import type { Database } from "../db/database.js";
import { asJson, checkKeys, millisecondsOf, nameOf } from "../engine/content.js";
import { TaskReader } from "../engine/store/task-reader.js";
import type { TaskRow } from "../engine/store/task-row.js";
import type { Duration, Stored } from "../engine/types.js";
import { newId } from "../protocol/ids.js";
import { type Entry, callerOf as storedCaller } from "../protocol/log.js";
import { readSendMessage } from "../protocol/requests.js";
import type { Caller, Message, SendMessageRequest } from "../protocol/types.js";
import { type ModelCall, type ModelStandIn, standInModel } from "./model.js";
import { FRAMES, type TestProcess } from "./process.js";
import { Simulation } from "./simulation.js";
import { loadSkill, type SkillSource } from "./skills.js";
import { type CrashPoint, type StepStandIns, Steps } from "./steps.js";
import { describeTask, factsOf, type TestCaller, type TestMessage, type TestTask } from "./task.js";

/** No one can reach it, as RFC 2606 promises. */
const BASE_URL = "https://errand.invalid";
const DEFAULT_CALLER = "tester";
/** `result` gives up on a task that sleeps or retries for ever, soon enough though each wake replays all before it. */
const MOST_WAKES = 200;

/** The options of `testSkill`, checked and loaded. */
interface Setup {
  config: Settings;
  log: Logger;
  db: Database;
  /** Of the skill under test, which is the host's. */
  id: string;
  /** The skills of each agent. */
  agents: Map<string, Map<string, Skill>>;
  model: ModelStandIn | undefined;
  steps: StepStandIns;
  crashAtEveryStep: boolean;
  now: number;
  patience: number;
}

function callerOf(given: TestCaller): Caller {
  const described = typeof given === "string" ? { name: given } : given;
  checkKeys(described, "A caller that is no name", ["name", "roles", "admin"]);
  const { name, roles = [], admin = false } = described;
  return { id: nameOf(name, "A caller's name"), name, roles, admin };
}

function requestOf(given: TestMessage, about: Pick<Message, "taskId" | "contextId">): SendMessageRequest {
  const content = typeof given === "string" ? { text: given } : given;
  checkKeys(content, "A message that is no text", ["text", "data", "parts", "metadata"]);
  const { text, data, parts: further = [], metadata } = content;
  const parts = [...(text === undefined ? [] : [{ text }]), ...(data === undefined ? [] : [{ data }]), ...further];
  const message = { messageId: newId(), role: "ROLE_USER", parts: parts.length > 0 ? parts : [{ text: "" }], metadata };
  const request = { message: { ...message, ...about }, configuration: { returnImmediately: true } };
  return readSendMessage(asJson(request, "The message"));
}

const callOf = ({ registry }: Host, agent: string, caller: Caller): Call => ({
  agent: registry.require(agent).agent,
  version: "1.0",
  caller,
  baseUrl: BASE_URL,
});

const familyOf = (task: TestTask): TestTask[] => [task, ...task.children.flatMap(familyOf)];

/** A server for one test. Each method returns once it has come to rest. */
export class TestServer<Data = unknown, Output = unknown> {
  /** The calls that have reached the model. A replay makes none. */
  readonly modelCalls: ModelCall[] = [];
  readonly #setup: Setup;
  readonly #simulation: Simulation;
  readonly #steps: Steps;
  readonly #reader: TaskReader;
  readonly #tasks = new Map<string, { task: TestTask; entries: Entry[] }>();
  #deployed = false;
  #closing: Promise<void> | undefined;
  #lastTurn: Promise<unknown> = Promise.resolve();

  private constructor(setup: Setup) {
    const { db, config, id, now, patience } = setup;
    this.#setup = setup;
    this.#reader = new TaskReader(db, new MemoryBudget(config.limits.memoryBytes));
    this.#steps = new Steps({
      standIns: setup.steps,
      everyStepOf: setup.crashAtEveryStep ? id : undefined,
      crash: (process) => this.#simulation.crash(process),
    });
    this.#simulation = new Simulation(db, now, {
      patience,
      open: (process) => this.#open(process, setup.agents),
      mayTimeOut: (taskId) => this.#steps.runningIn(taskId).some(({ until }) => until !== undefined),
      hung: (taskIds, afterMs) => this.#hung(taskIds, afterMs),
    });
  }

  static async start<Data, Output>(setup: Setup): Promise<TestServer<Data, Output>> {
    const server = new TestServer<Data, Output>(setup);
    await server.#simulation.start();
    return server;
  }

  async #open(process: TestProcess, agents: Setup["agents"], steps: Steps = this.#steps): Promise<void> {
    const { config, log, db, model } = this.#setup;
    await process.open(config, log, db, {
      model: standInModel(model, this.modelCalls, process),
      committed: (change) => steps.committed(process, change),
    });
    const { registry } = process.host;
    for (const [id, own] of agents) {
      const agent: Agent = registry.runnable(id) ?? { id, kind: "skills", name: id, description: id, skills: own };
      const watched = [...own].map(([name, skill]) => [name, steps.watch(process, skill)] as const);
      const defaultSkill = id === HOST ? this.#setup.id : undefined;
      registry.set({ ...agent, defaultSkill, skills: new Map([...agent.skills, ...watched]) });
    }
  }

  /** The time on its clock, which stands still between calls. `Date` is left as it is. */
  get now(): Date {
    return new Date(this.#simulation.now);
  }

  /** All its tasks with their children, the oldest first. */
  get tasks(): TestTask[] {
    return [...this.#tasks.values()].map(({ task }) => task);
  }

  /** How often it has crashed. */
  get crashes(): number {
    return this.#simulation.crashes;
  }

  /** Starts a task of the skill. Tasks with one caller and one `contextId` share their history and state. */
  async send(
    message: TestMessage<Partial<Stored<Data>>> = "",
    options: { as?: TestCaller; contextId?: string } = {},
  ): Promise<TestTask<Stored<Output>>> {
    checkKeys(options, "The second argument of send", ["as", "contextId"]);
    const request = requestOf(message, { contextId: options.contextId });
    const caller = callerOf(options.as ?? DEFAULT_CALLER);
    const reply = await this.#request((host) => host.dispatcher.send(callOf(host, HOST, caller), request));
    return this.#task((reply as { task: { id: string } }).task.id) as TestTask<Stored<Output>>;
  }

  /** Posts to a URL that the skill got from `ctx.callbackUrl`. */
  async callback(url: string | URL, data: unknown = null): Promise<void> {
    await this.#request(async ({ engine }) => {
      const found = engine.callbackUrls.read(String(url).split("/").at(-1) as string);
      if (!found) throw new Error(`${url} is no callback URL of this server. To send by name, use task.callback.`);
      const { task, name, once } = found;
      await engine.callback(await engine.latest(task), { name, once, data: asJson(data, "A callback") });
    });
  }

  /** Moves the clock on by a duration, or to a date. All that falls due on the way happens, in order. */
  async advance(time: Duration | Date): Promise<void> {
    const simulation = this.#simulation;
    await this.#inTurn(async () => {
      const end = time instanceof Date ? time.getTime() : simulation.now + millisecondsOf(time, "advance");
      if (!(end >= simulation.now)) throw new Error(`advance takes no date before ${this.now.toISOString()}.`);
      this.#crashBetweenCalls();
      await simulation.advanceTo(end);
    });
  }

  /** Kills the server now, and starts it again. */
  crash(): Promise<void> {
    return this.#inTurn(() => {
      this.#simulation.crash();
      return this.#simulation.rest();
    });
  }

  /** Kills the server when a task next comes to this point, and starts it again. */
  crashAt(point: CrashPoint): void {
    this.#steps.crashAt(point);
  }

  /** As `errand tasks check`: gives the reasons for which tasks would pause under other code, and changes nothing. */
  async check(source: SkillSource): Promise<string[]> {
    const { id, agents } = this.#setup;
    const changed = new Map(agents).set(HOST, new Map(agents.get(HOST)).set(id, await loadSkill(id, source)));
    const steps = new Steps({ standIns: {}, everyStepOf: undefined, crash: () => {} });
    const { skills } = await this.#simulation.beside(
      (process) => this.#open(process, changed, steps),
      ({ engine }) => engine.check({ serverOnly: () => false }),
    );
    return skills.flatMap(({ groups }) => groups.map(({ reason }) => reason));
  }

  /** Restarts the server with other code for the skill. A task that does not fit it pauses when it next wakes. */
  async deploy(source: SkillSource): Promise<void> {
    const { id, agents } = this.#setup;
    const skill = await loadSkill(id, source);
    await this.#inTurn(() => {
      agents.get(HOST)?.set(id, skill);
      this.#deployed = true;
      this.#simulation.restart();
      return this.#simulation.rest();
    });
  }

  /** Lets the server come to rest, after the test has let a step go on that was left running. */
  settle(): Promise<void> {
    return this.#inTurn(() => this.#simulation.rest());
  }

  /** Frees its memory at once. A test need not call it, since the server holds nothing open. */
  close(): Promise<void> {
    this.#closing ??= this.#simulation.close();
    return this.#closing;
  }

  /** A wait is a point at which to crash too. */
  #crashBetweenCalls(): void {
    const waiting = this.tasks.some(({ phase }) => phase === "waiting");
    if (this.#setup.crashAtEveryStep && waiting && !this.#simulation.hangs) this.#simulation.crash();
  }

  async #request<T>(work: (host: Host) => Promise<T>): Promise<T> {
    // From a step, as when a stand-in for a bank calls back at once. The server cannot rest until that step returns.
    const inStep = FRAMES.current !== undefined;
    if (!inStep) this.#crashBetweenCalls();
    const reply = await this.#simulation.request(work);
    if (!inStep) await this.settle();
    return reply;
  }

  /** Calls that overlap take turns to wait and to move the clock. */
  #inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.#lastTurn.then(async () => {
      if (this.#closing) throw new Error("This test's server has been closed.");
      await work();
      await this.#read();
      this.#steps.warnOfSlips();
      const [fault] = this.#steps.faults.splice(0);
      if (fault) throw new Error(fault);
    });
    this.#lastTurn = done.catch(() => {});
    return done;
  }

  async #read(): Promise<void> {
    for (const row of await this.#setup.db.all<TaskRow>("SELECT * FROM tasks ORDER BY id")) {
      const task = this.#task(row.id);
      const { entries } = this.#tasks.get(row.id) as { entries: Entry[] };
      if (entries.length < row.seq) {
        entries.length = 0;
        await this.#reader.scan(row, (entry) => entries.push(entry));
      }
      const paused = row.phase === "paused" && task.phase !== "paused";
      Object.assign(task, factsOf(row, entries, this.#steps.runningIn(row.id)));
      const siblings = row.parent ? this.#task(row.parent).children : undefined;
      if (siblings && !siblings.includes(task)) siblings.push(task);
      if (paused && !this.#deployed)
        this.#steps.faults.push(`${describeTask(task)} Its code is unchanged, so it does not replay the same.`);
    }
  }

  async #hung(taskIds: string[], afterMs: number): Promise<Error> {
    await this.#read();
    const hung = this.tasks.filter(({ id, phase }) => (taskIds.length > 0 ? taskIds.includes(id) : phase !== "ended"));
    const advice = "If the code is only slow, give testSkill more patience.";
    return new Error(
      `The server has not come to rest in ${ms(afterMs)}. ${hung.map(describeTask).join(" ")} ${advice}`,
    );
  }

  #task(id: string): TestTask {
    const known = this.#tasks.get(id)?.task;
    if (known) return known;
    const methods: Pick<TestTask, "answer" | "callback" | "cancel" | "retry" | "result"> = {
      answer: (message, options = {}) => this.#answer(task, message, options),
      callback: (name, data = null) =>
        this.#request(async ({ engine }) => {
          const callback = { name: nameOf(name, "A callback's name"), data: asJson(data, "A callback") };
          await engine.callback(await engine.latest(id), { ...callback, by: this.#callerOf(task).name });
        }),
      cancel: () =>
        this.#request(async (host) => {
          await host.dispatcher.cancel(callOf(host, task.agent, this.#callerOf(task)), { id });
        }),
      retry: async () => this.#task(await this.#request((host) => host.retry(id, undefined, undefined))),
      result: () => this.#result(task),
    };
    // On its prototype, so that a failed assertion shows only facts.
    const task: TestTask = Object.assign(Object.create(methods), { id, children: [] });
    this.#tasks.set(id, { task, entries: [] });
    return task;
  }

  #callerOf({ id }: TestTask): Caller {
    const start = this.#tasks.get(id)?.entries[0];
    return start?.type === "start" ? storedCaller(start.origin) : callerOf(DEFAULT_CALLER);
  }

  /** Code that was left running as idle may only be slow, in a way that Node does not show. */
  async #awaitCodeOf(task: TestTask): Promise<void> {
    if (familyOf(task).some(({ phase }) => phase === "running")) await this.#inTurn(() => this.#simulation.rest(true));
  }

  async #answer(task: TestTask, message: TestMessage, options: { as?: TestCaller }): Promise<void> {
    checkKeys(options, "The second argument of answer", ["as"]);
    const request = requestOf(message, { taskId: task.id });
    const answerer = options.as === undefined ? undefined : callerOf(options.as);
    if (task.question === undefined) await this.#awaitCodeOf(task);
    // A pause hides a question, and still takes its answer.
    if (task.question === undefined && task.phase !== "paused")
      throw new Error(`There is no question to answer. ${describeTask(task)}`);
    await this.#request((host) =>
      host.dispatcher.send({ ...callOf(host, task.agent, this.#callerOf(task)), answerer }, request),
    );
  }

  /** When the first timer of a task and its children is due, unless one of them needs the test to act. */
  #nextWake(task: TestTask): number | undefined {
    const family = familyOf(task).filter(({ phase }) => phase !== "ended");
    const waits = family.flatMap(({ waitingFor }) => waitingFor);
    if (task.phase === "ended" || family.some(({ phase }) => phase === "paused")) return undefined;
    if (waits.some(({ type }) => type === "question" || type === "callback")) return undefined;
    const times = waits.flatMap(({ type, until }) =>
      until && ["sleep", "retry", "step"].includes(type) ? +until : [],
    );
    return times.length > 0 ? Math.min(...times) : undefined;
  }

  async #result(task: TestTask): Promise<{ text: string; data: unknown }> {
    for (let wakes = 0; ; wakes++) {
      await this.#awaitCodeOf(task);
      const next = this.#nextWake(task);
      if (next === undefined) break;
      if (wakes === MOST_WAKES)
        throw new Error(`${describeTask(task)} It has woken ${MOST_WAKES} times, and only advance takes it further.`);
      await this.advance(new Date(next));
    }
    if (task.state !== "completed") throw new Error(describeTask(task));
    const [missed] = this.#steps.planned;
    if (missed) throw new Error(`No task came to the crash ${missed.moment} step "${missed.name}".`);
    return { text: task.text, data: task.data };
  }
}

// The `ctx` of one run.

import { inspect } from "node:util";
import type { Effect } from "../../db/database.js";
import { digestOf } from "../../protocol/ids.js";
import { isObject } from "../../protocol/json.js";
import type { LineEntry } from "../../protocol/log.js";
import type { Artifact, Metadata } from "../../protocol/types.js";
import { artifactOf, asJson, metadataOf, nameOf, partsOf } from "../content.js";
import { SkillError, storeError } from "../errors.js";
import type { Purpose } from "../runs.js";
import type { Runtime } from "../runtime.js";
import type { TaskRow } from "../store/task-row.js";
import type {
  ArtifactInput,
  ContextState,
  Handler,
  HandlerResult,
  ModelRecorder,
  RunContext,
  StepOptions,
  TaskLog,
} from "../types.js";
import { Children } from "./children.js";
import { fileSize, readFile, saveFile, withFiles } from "./files.js";
import type { Frame, Operation, OperationSpec } from "./frame.js";
import { earlierTurns, isRecorded, namedTurns } from "./history.js";
import { seriesOf } from "./keys.js";
import { type Placement, replyChunk } from "./output.js";
import { Run } from "./run.js";
import { getState, setState, updateState } from "./state.js";
import { step } from "./steps.js";
import { ask, sleep, waitFor } from "./waiting.js";

/** The task's row holds it, and is written at every commit. */
const NOTE_CHARACTERS = 2000;
const LINE_CHARACTERS = 16_000;

function emit(run: Run, frame: Frame, artifact: Artifact, placement: Placement): Promise<void> | undefined {
  run.output.artifact(frame, artifact, { beside: run.onlyStepBeside(frame), ...placement });
  return run.backlog();
}

/** The same in every replay. A step that runs again may write other content, which must take the same place. */
function artifactId(frame: Frame, content: ArtifactInput): string {
  return digestOf(frame.key(frame.step ? "@" : `@${digestOf(content)}`));
}

function patched(run: Run, frame: Frame, name: string): boolean {
  const known = run.patches.get(nameOf(name, "The name of a patch"));
  if (known !== undefined) return known;
  const patched = frame.step
    ? ![...frame.outwards()].some((around) => around.step && around.behind)
    : !run.replay?.hadPassed;
  run.patches.set(name, patched);
  run.afterReplay(() => run.output.note({ type: "patch", name, patched, time: run.now() }));
  return patched;
}

/** A log line never fails its task, whatever it is given. */
function fieldsOf(given: unknown): Metadata | undefined {
  if (given === undefined) return undefined;
  try {
    const replace = (_: string, value: unknown): unknown =>
      value instanceof Error ? storeError(value) : typeof value === "bigint" ? String(value) : value;
    const json = JSON.stringify(isObject(given) && !(given instanceof Error) ? given : { value: given }, replace);
    if (json.length <= LINE_CHARACTERS && json.startsWith("{")) return JSON.parse(json);
  } catch {
    // It is shown as text below.
  }
  return { value: inspect(given).slice(0, LINE_CHARACTERS) };
}

function logOf(run: Run): TaskLog {
  const at =
    (level: LineEntry["level"]) =>
    (first: unknown, second?: unknown): Promise<void> | undefined => {
      const turn = run.remarks();
      const { frame, runtime } = run;
      const inUndo = run.over && run.purpose === "undo";
      if (!inUndo && !run.admits(frame)) return turn;
      // Pino's order is a habit that many have.
      const [said, given] = typeof first === "string" ? [first, second] : [second ?? "", first];
      const message = runtime.redact((typeof said === "string" ? said : inspect(said)).slice(0, LINE_CHARACTERS));
      const plain = fieldsOf(given);
      const fields: Metadata | undefined =
        plain &&
        JSON.parse(JSON.stringify(plain), (_, value) => (typeof value === "string" ? runtime.redact(value) : value));
      const { id: taskId, agent, skill } = run.row;
      const entry: LineEntry = { type: "line", level, message, fields, step: frame.step?.key, time: run.now() };
      const log = (): void => runtime.log[level]({ taskId, agent, skill, fields }, message);
      if (inUndo) log();
      else run.output.line(frame, entry, log);
      return turn;
    };
  return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

function stateOf(run: Run): ContextState {
  return {
    get: (key) => run.enter((frame) => getState(run, frame, key)) as Promise<never>,
    set: (key, value) =>
      run.enterToFinish("ctx.state.set", (frame) => setState(run, frame, key, value)) as Promise<void>,
    update: (key, change) =>
      run.enterToFinish("ctx.state.update", (frame) =>
        updateState(run, frame, key, change as () => unknown),
      ) as Promise<never>,
  };
}

function modelRecorderOf(run: Run): ModelRecorder {
  return <T>(
    name: string,
    input: unknown,
    perform: (streams: () => void) => Promise<T>,
    replayed: (result: T) => void,
  ) =>
    run.enter((frame) => {
      if (!isRecorded(run, frame, "model")) return perform(() => {});
      const { operations } = run;
      const spec: OperationSpec = { kind: "model", name, series: "%model", hint: digestOf(input) };
      const call = async (operation: Operation): Promise<void> => {
        const finished: Promise<void> = run.journal.stored().then(async () => {
          const result = asJson(await perform(() => operations.streams.add(finished)), "The model's answer");
          run.throwIfOver();
          operations.finish(operation, operations.resultEntry(operation, { result }));
        });
        await finished.finally(() => operations.streams.delete(finished));
      };
      return operations.whenSure(frame, spec, () => {
        const { promise, record } = operations.begin(frame, spec, call);
        if (record.outcome) replayed(structuredClone(record.outcome.result) as T);
        return promise as Promise<T>;
      });
    });
}

/**
 * Its functions need no `this`, so a handler may take them apart. It is no object literal, since V8 keeps a literal's
 * getter, and so its run, until a full collection.
 */
class Context implements RunContext {
  readonly #run: Run;
  #children: Children | undefined;
  #log: TaskLog | undefined;
  #state: ContextState | undefined;

  constructor(run: Run) {
    this.#run = run;
  }

  get signal(): AbortSignal {
    return this.#run.signal;
  }

  get log(): TaskLog {
    this.#log ??= logOf(this.#run);
    return this.#log;
  }

  /** A skill may keep a logger or a state of its own on `ctx`. */
  set log(own: TaskLog) {
    this.#log = own;
  }

  get state(): ContextState {
    this.#state ??= stateOf(this.#run);
    return this.#state;
  }

  set state(own: ContextState) {
    this.#state = own;
  }

  #childrenOf(): Children {
    this.#children ??= new Children(this.#run);
    return this.#children;
  }

  write: RunContext["write"] = (text) =>
    this.#run.enter(async (frame) =>
      text === "" ? undefined : emit(this.#run, frame, replyChunk(text), { append: true }),
    );

  artifact: RunContext["artifact"] = (input, { append = false, lastChunk } = {}) =>
    this.#run.enter(async (frame) => {
      const artifact = artifactOf(input, append, (content) => artifactId(frame, content));
      return emit(this.#run, frame, artifact, { append, lastChunk: lastChunk || undefined });
    });

  progress: RunContext["progress"] = (says, metadata) => {
    const run = this.#run;
    const [turn, { frame }] = [run.remarks(), run];
    if (run.admits(frame)) run.output.progress(frame, partsOf(says, "A status message"), metadataOf(metadata));
    return turn;
  };

  ifFailed: RunContext["ifFailed"] = (text) => {
    const run = this.#run;
    const turn = run.remarks();
    if (typeof text !== "string") throw new SkillError(`ctx.ifFailed takes a string, and got ${typeof text}.`);
    if (run.admits(run.frame)) run.ifFailed = text.slice(0, NOTE_CHARACTERS).toWellFormed() || undefined;
    return turn;
  };

  label: RunContext["label"] = (pairs) => {
    const run = this.#run;
    const [turn, { frame }] = [run.remarks(), run];
    if (run.admits(frame)) run.output.label(frame, pairs);
    return turn;
  };

  step: RunContext["step"] = (name, fn, options) =>
    this.#run.enterToFinish(`Step "${name}"`, (frame) =>
      step(this.#run, frame, name, fn, options as StepOptions<unknown>),
    ) as Promise<never>;

  ask: RunContext["ask"] = (says, options) =>
    this.#run.enter((frame) => ask(this.#run, frame, says, options)) as Promise<never>;

  sleep: RunContext["sleep"] = (time, options) => this.#run.enter((frame) => sleep(this.#run, frame, time, options));

  waitFor: RunContext["waitFor"] = (name, options) =>
    this.#run.enter((frame) => waitFor(this.#run, frame, name, options)) as Promise<never>;

  callbackUrl: RunContext["callbackUrl"] = (name) =>
    this.#run.enter(async (frame) => {
      const run = this.#run;
      const key = frame.key(seriesOf(nameOf(name, "A callback's name"), "url"));
      // Whoever gets the URL may use it at once.
      if (run.row.seq === 0) await run.journal.stored();
      return run.runtime.callbackUrls.urlOf(run.task, name, digestOf(key));
    });

  call: RunContext["call"] = (agent, message, options) =>
    this.#run.enterToFinish(`The call to "${agent}"`, (frame) =>
      this.#childrenOf().call(frame, agent, message, options),
    );

  spawn: RunContext["spawn"] = (agent, message) =>
    this.#run.enterToFinish(`The child at "${agent}"`, (frame) => this.#childrenOf().spawn(frame, agent, message));

  history: RunContext["history"] = ({ limit, ids, excerpt } = {}) =>
    this.#run.enter((frame) =>
      ids === undefined ? earlierTurns(this.#run, frame, limit) : namedTurns(this.#run, frame, ids, excerpt),
    );

  file: RunContext["file"] = (part) => readFile(this.#run, part);

  fileSize: RunContext["fileSize"] = (part) => this.#run.enter(() => fileSize(this.#run, part));

  saveFile: RunContext["saveFile"] = (source, about) =>
    this.#run.enterToFinish("ctx.saveFile", (frame) => saveFile(this.#run, frame, source, about));

  withFiles: RunContext["withFiles"] = (parts, work) =>
    this.#run.enter((frame) => withFiles(this.#run, frame, parts, work));

  patched: RunContext["patched"] = (name) => this.#run.enter(async (frame) => patched(this.#run, frame, name));
}

const callHandler = (run: Run): Promise<HandlerResult> =>
  run.handler.run(run.task, new Context(run), modelRecorderOf(run));

export function createRun(
  runtime: Runtime,
  row: TaskRow,
  handler: Handler,
  purpose: Purpose = "claim",
  effects?: readonly Effect[],
): Run {
  return new Run(runtime, row, handler, callHandler, purpose, effects);
}

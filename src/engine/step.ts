import { REPLY } from "../protocol/fold.js";
import type { StepEntry, StepError } from "../protocol/log.js";
import { asJson } from "./content.js";
import { Frame } from "./frame.js";
import { digestOf } from "./ids.js";
import type { Run } from "./run.js";
import { SkillError } from "./skill-error.js";

type StepFunction<T> = (step: { idempotencyKey: string; retried: boolean }) => T | Promise<T>;

function storable(thrown: unknown): StepError {
  if (!(thrown instanceof Error)) return { name: "Error", message: String(thrown) };
  // Only plain values: an HTTP client's error can hold the whole request, with its credentials.
  const fields = Object.entries(thrown).filter(([, value]) => ["string", "number", "boolean"].includes(typeof value));
  if (thrown instanceof SkillError && thrown.metadata) fields.push(["metadata", thrown.metadata]);
  return { name: thrown.name, message: thrown.message, fields: asJson(Object.fromEntries(fields), "The error") };
}

/** The first run gets its own copy of what was stored, as a replay does, so that both take the same path. */
function outcomeOf<T>({ result, error }: StepEntry, cause?: unknown): T {
  if (!error) return structuredClone(result) as T;
  throw Object.assign(new Error(error.message, cause === undefined ? undefined : { cause }), error.fields, {
    name: error.name,
  });
}

async function perform<T>(run: Run, outer: Frame, key: string, name: string, fn: StepFunction<T>): Promise<T> {
  const { journal, runtime } = run;
  const frame = new Frame(run, key, outer.retried);
  if (journal.seq === 0) await journal.stored();
  run.throwIfOver();
  const entry: StepEntry = { type: "step", key, name, started: Date.now(), ended: 0 };
  let cause: unknown;
  outer.running ??= new Set();
  outer.running.add(key);
  try {
    const idempotencyKey = digestOf([run.row.id, key]);
    const result = await runtime.frames.run(frame, fn, { idempotencyKey, retried: frame.retried });
    entry.result = asJson(result, `The result of step "${name}"`);
  } catch (error) {
    entry.error = storable(error);
    cause = error;
  }
  entry.ended = Date.now();
  frame.ended = true;
  outer.running.delete(key);
  outer.retried = false;
  run.throwIfOver();
  run.questions.withdraw(frame);
  run.output.note(entry);
  await journal.stored();
  return outcomeOf(entry, cause);
}

/** `ctx.step`. It starts only once the task is stored, and returns only once its result is. */
export async function step<T>(run: Run, frame: Frame, name: string, fn: StepFunction<T>): Promise<T> {
  if (typeof name !== "string" || typeof fn !== "function")
    throw new SkillError("ctx.step takes a name and a function.");
  const key = frame.key(name);
  const stored = run.replay?.step(key);
  if (!stored) return run.act(frame, () => run.busyWith(perform(run, frame, key, name, fn)));
  const before = await stored;
  for (const { artifact, append, lastChunk } of before.output) {
    run.output.artifact(artifact, { append: append || artifact.artifactId === REPLY, lastChunk, step: frame.step });
  }
  return outcomeOf(before.entry);
}

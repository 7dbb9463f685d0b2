import type { Artifact } from "../protocol/types.js";
import { statusEntry } from "./changes.js";
import { artifactOf, metadataOf, partsOf } from "./content.js";
import type { Frame } from "./frame.js";
import { digestOf } from "./ids.js";
import { type Placement, replyChunk } from "./output.js";
import type { Run } from "./run.js";
import { SkillError } from "./skill-error.js";
import { step } from "./step.js";
import type { ArtifactInput, RunContext, RunTask, Turn } from "./types.js";

const HISTORY_TURNS = 100;

async function emit(run: Run, frame: Frame, artifact: Artifact, placement: Placement): Promise<void> {
  const { step } = frame;
  if (step === undefined && run.replay?.wrote(artifact)) return;
  // An update without parts is not stored before its artifact has content, so a replay must not take it for new work.
  if (step === undefined && artifact.parts.length === 0 && run.replay?.caughtUp === false) return;
  return run.act(frame, () => {
    run.output.artifact(artifact, { step, beside: step === undefined ? frame.onlyRunning : undefined, ...placement });
    return run.journal.behind ? run.journal.stored() : undefined;
  });
}

async function history(run: Run, task: RunTask, limit: number): Promise<Turn[]> {
  if (!Number.isSafeInteger(limit) || limit < 0)
    throw new SkillError("The limit of ctx.history must be a whole number.");
  return run.read(() => run.runtime.tasks.turns(task, limit));
}

/** The same in every replay. A step that runs again may write other content, which must take the same place. */
function artifactId(frame: Frame, content: ArtifactInput): string {
  return digestOf(frame.key(frame.step === undefined ? `@${digestOf(content)}` : "@"));
}

/** Makes the signal only if it is used. V8 keeps an object literal's getter, and so its run, until a full collection. */
class Signaled {
  readonly #run: Run;

  constructor(run: Run) {
    this.#run = run;
  }

  get signal(): AbortSignal {
    return this.#run.signal;
  }
}

/** The `ctx` of one run. Its functions need no `this`, so a handler may take them apart. */
export function contextOf(run: Run, task: RunTask): RunContext {
  const calls: Omit<RunContext, "signal"> = {
    write: (text) =>
      run.enter(async (frame) => (text === "" ? undefined : emit(run, frame, replyChunk(text), { append: true }))),
    artifact: (input, { append = false, lastChunk } = {}) =>
      run.enter(async (frame) => {
        const artifact = artifactOf(input, append, (content) => artifactId(frame, content));
        return emit(run, frame, artifact, { append, lastChunk: lastChunk || undefined });
      }),
    progress(says, metadata): void {
      const frame = run.frame;
      if (!run.admits(frame) || (frame.step === undefined && run.replay?.reported())) return;
      const entry = statusEntry(run.row, "TASK_STATE_WORKING", partsOf(says, "A status message"));
      run.output.note({ metadata: metadataOf(metadata), step: frame.step, ...entry });
    },
    step: (name, fn) => run.enter((frame) => step(run, frame, name, fn)),
    ask: (says, options) => run.enter((frame) => run.questions.ask(frame, says, options)),
    history: ({ limit = HISTORY_TURNS } = {}) => run.enter(() => history(run, task, limit)),
  };
  return Object.assign(new Signaled(run), calls);
}

import type { Artifact } from "../protocol/types.js";
import { statusEntry } from "./changes.js";
import { artifactOf, metadataOf, partsOf } from "./content.js";
import type { Frame } from "./frame.js";
import { digestOf } from "./ids.js";
import { type Placement, replyChunk } from "./output.js";
import type { Run } from "./run.js";
import { step } from "./step.js";
import type { ArtifactInput, RunContext, RunTask } from "./types.js";

const HISTORY_TURNS = 100;

async function emit(run: Run, frame: Frame, artifact: Artifact, placement: Placement): Promise<void> {
  if (frame.step === undefined && run.replay?.wrote(artifact)) return;
  return run.act(frame, () => {
    run.output.artifact(artifact, { ...placement, step: frame.step });
    return run.journal.behind ? run.journal.stored() : undefined;
  });
}

/** The same in every replay. A step that runs again may write other content, which must take the same place. */
function artifactId(frame: Frame, content: ArtifactInput): string {
  return digestOf(frame.key(frame.step === undefined ? `@${digestOf(content)}` : "@"));
}

/** The `ctx` of one run. Its functions need no `this`, so a handler may take them apart. */
export function contextOf(run: Run, task: RunTask): RunContext {
  return {
    get signal(): AbortSignal {
      return run.signal;
    },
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
      run.output.note({ ...entry, metadata: metadataOf(metadata), step: frame.step });
    },
    step: (name, fn) => run.enter((frame) => step(run, frame, name, fn)),
    ask: (says, options) => run.enter((frame) => run.questions.ask(frame, says, options)),
    history: ({ limit = HISTORY_TURNS } = {}) => run.runtime.tasks.turns(task, limit),
  };
}

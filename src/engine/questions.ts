import type { LogPage, StatusEntry } from "../protocol/log.js";
import { dataOf, textOf } from "../protocol/parts.js";
import type { Message, Part } from "../protocol/types.js";
import { statusEntry } from "./changes.js";
import { metadataOf, partsOf } from "./content.js";
import type { Cursor } from "./cursor.js";
import type { Frame } from "./frame.js";
import { digestOf } from "./ids.js";
import type { Run } from "./run.js";
import { SkillError } from "./skill-error.js";
import type { Answer, AskOptions } from "./types.js";

function answerOf(stored: Message): Answer {
  const message = structuredClone(stored);
  return { text: textOf(message.parts), data: dataOf(message.parts), message };
}

/** `ctx.ask`. A task has one open question at a time. */
export class Questions {
  #open: { frame: Frame; cursor: Cursor } | undefined;
  #last: Promise<unknown> | undefined;

  constructor(private readonly run: Run) {}

  async ask(frame: Frame, says: string | Part[], { auth, hold, metadata }: AskOptions = {}): Promise<Answer> {
    const { run } = this;
    if (frame.step !== undefined && !hold) {
      throw new SkillError("ctx.ask cannot park a task inside a step. Ask outside the step, or pass { hold: true }.");
    }
    const parts = partsOf(says, "A question");
    const key = frame.key(`?${digestOf(parts)}`);
    const before = run.replay?.answer(key);
    if (before) return answerOf(await before);
    const extra = { ask: key, step: frame.step, metadata: metadataOf(metadata) };
    const state = auth ? "TASK_STATE_AUTH_REQUIRED" : "TASK_STATE_INPUT_REQUIRED";
    const question = (): StatusEntry => ({ ...statusEntry(run.row, state, parts), ...extra });
    return run.act(frame, () => {
      if (!hold) return run.park(question);
      const answer = Promise.resolve(this.#last).then(() => this.#hold(frame, question()));
      this.#last = answer.catch(() => {});
      return run.busyWith(answer);
    });
  }

  /** The answer comes through the log, so any node can take it. */
  async #hold(frame: Frame, question: StatusEntry): Promise<Answer> {
    const { journal, runtime, row, deadline } = this.run;
    this.run.throwIfOver(frame);
    this.run.output.note(question);
    journal.hold();
    const cursor = runtime.feed.open(row.id, "observer");
    this.#open = { frame, cursor };
    deadline.pause();
    try {
      await journal.stored();
      cursor.moveTo(journal.seq, journal.seq);
      const next = (): Promise<LogPage | undefined> => this.run.read(() => cursor.next());
      for (let page = await next(); page; page = await next()) {
        const answer = page.entries.find((entry) => entry.type === "answer");
        if (answer) return answerOf(answer.message);
      }
      this.run.throwIfOver();
      throw new SkillError("The question was withdrawn, because its step has ended.");
    } catch (error) {
      // A cursor that fails has lost the answer, and another run can still find it.
      if (!(error instanceof SkillError)) this.run.abandon(error);
      throw error;
    } finally {
      this.#open = undefined;
      cursor.close();
      journal.release();
      deadline.resume();
    }
  }

  /** Takes back the open question, if `frame` or a step inside it asked. Without a frame, whoever asked. */
  withdraw(frame?: Frame): void {
    const open = this.#open;
    if (!open || (frame && !`${open.frame.step}/`.startsWith(`${frame.step}/`))) return;
    this.run.journal.release(statusEntry(this.run.row, "TASK_STATE_WORKING"));
    open.cursor.close();
  }

  /** Stops waiting, and leaves the question open for the next run. */
  close(): void {
    this.#open?.cursor.close();
  }
}

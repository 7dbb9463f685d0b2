// Questions and the forms that answer them, on a task's page and in the inbox.

import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import type { Approvers } from "../../src/protocol/approvers.js";
import { isObject } from "../../src/protocol/json.js";
import { isParked } from "../../src/protocol/states.js";
import type { Message, Part } from "../../src/protocol/types.js";
import { ApiError, isUnanswered, path, questionClosed } from "../api/client.js";
import { useAction } from "../api/resource.js";
import type { TaskDetail } from "../api/shapes.js";
import { Parts } from "../parts/parts.js";
import { Draft } from "../playground/draft.js";
import { schemaOf } from "../playground/schema.js";
import { readSchemaFields, SchemaFields } from "../playground/schema-form.js";
import { useSession } from "../shell/session.js";
import { Form, Segments, type Values } from "../ui/form.js";
import { Problem } from "../ui/notices.js";

const FORMS = [
  ["text", "Text"],
  ["data", "JSON"],
] as const;

/** A task, and what it asks. */
interface Asking {
  id: string;
  question: (Pick<Message, "messageId" | "metadata"> & { parts: readonly Part[] }) | undefined;
}

export interface ShownQuestion<Task extends Asking = Asking> {
  key: string;
  task: Task;
  closed: boolean;
  /** The reader has begun to answer it. */
  hold(): void;
  dismiss(): void;
  /** It goes as soon as it has closed, and so do all that have closed already. */
  answered(): void;
}

const keyOf = ({ id, question }: Asking): string => `answer ${id} ${question?.messageId}`;

/**
 * The open questions, and in their places those that have closed under the reader's hands. So what was typed stays in
 * sight, and no other question moves under the pointer.
 */
export function useQuestions<Task extends Asking>(open: readonly Task[]): ShownQuestion<Task>[] {
  const { kept } = useSession();
  const [, redraw] = useState({});
  const before = useRef<Task[]>([]);
  const [held] = useState(() => new Set<string>());
  const [dismissed] = useState(() => new Set<string>());
  const openKeys = new Set(open.map(keyOf));
  const pointing = document.querySelector(".answer:hover") !== null;

  const tasks = [...open];
  for (const [index, task] of before.current.entries()) {
    const key = keyOf(task);
    if (openKeys.has(key) || dismissed.has(key)) continue;
    if (pointing || held.has(key) || kept.get(key)) tasks.splice(index, 0, task);
  }
  before.current = tasks;

  function dismiss(keys: string[]): void {
    for (const key of keys) {
      dismissed.add(key);
      kept.set(key, undefined);
    }
    redraw({});
  }

  return tasks.map((task) => {
    const key = keyOf(task);
    return {
      key,
      task,
      closed: !openKeys.has(key),
      hold: () => void held.add(key),
      dismiss: () => dismiss([key]),
      answered: () => dismiss([key, ...tasks.map(keyOf).filter((other) => !openKeys.has(other))]),
    };
  });
}

const asksConsent = ({ data }: Part): boolean => isObject(data) && "tool" in data && "input" in data;

/** Its answer can go only to this question. `label` has the words on its button. */
export function AnswerForm({ shown, label }: { shown: ShownQuestion; label: string }): VNode {
  const { id, question } = shown.task;
  const { client } = useSession();
  const action = useAction();
  const [form, setForm] = useState<"text" | "data">("text");
  /** What has become of the answers that were sent. Of one that is `unheard`, no word came back. */
  const [fate, setFate] = useState<"unheard" | "refused">();
  const schema = schemaOf(question);
  const closed = (shown.closed || fate === "refused") && !action.busy;

  function partOf(values: Values): Part {
    if (schema) return { data: readSchemaFields(schema, values) ?? null };
    return form === "text" ? { text: values.text("answer") ?? "" } : { data: values.json("answer", "The answer") };
  }

  async function answer(part: Part): Promise<void> {
    shown.hold();
    try {
      await client.send("POST", path`/tasks/${id}/answer`, { parts: [part], inReplyTo: question?.messageId });
      shown.answered();
    } catch (error) {
      const isOver = error instanceof ApiError && error.reason === "UNSUPPORTED_OPERATION";
      if (isOver) return setFate(fate ?? "refused");
      if (isUnanswered(error)) setFate("unheard");
      throw error;
    }
  }

  const closing = {
    refused: questionClosed().message,
    unheard: "That question has closed. Your answer may have been taken, though no word of it came back.",
    unsent: "That question has closed meanwhile.",
  }[fate ?? "unsent"];
  return (
    <Form class="tight answer" action={action} disposable onSubmit={(values) => answer(partOf(values))}>
      <fieldset class="stack tight" disabled={closed}>
        {!schema && question?.parts.some(asksConsent) && (
          <div class="row">
            <button type="button" onClick={() => action.run(() => answer({ text: "yes" }))}>
              Allow
            </button>
            <button type="button" onClick={() => action.run(() => answer({ text: "no" }))}>
              Refuse
            </button>
          </div>
        )}
        <Draft name={shown.key}>
          {schema ? (
            <SchemaFields schema={schema} />
          ) : (
            <textarea
              name="answer"
              class={form === "data" ? "mono" : ""}
              rows={2}
              required
              aria-label={closed ? "What you typed" : "Answer"}
              placeholder="Your answer"
            />
          )}
        </Draft>
      </fieldset>
      {closed ? (
        <div class="row between" key="closed">
          <p role="alert">{closing}</p>
          <button type="button" onClick={shown.dismiss}>
            Dismiss
          </button>
        </div>
      ) : (
        <>
          <Problem error={action.error} />
          <div class="row between wrap">
            {!schema && <Segments label="Form of the answer" value={form} options={FORMS} onChange={setForm} />}
            <button type="submit" class="primary" aria-busy={action.busy}>
              <span class="clip short">{label}</span>
            </button>
          </div>
        </>
      )}
    </Form>
  );
}

function Question({ shown, owner }: { shown: ShownQuestion; owner: string }): VNode {
  const { me } = useSession();
  const { closed, task } = shown;
  const approvers = task.question?.metadata?.approvers as Approvers | undefined;
  const lacksRole = approvers && !me.open && !approvers.from.some((role) => me.roles.includes(role));
  return (
    <section class={`callout ${closed ? "plain" : "warn"}`} aria-label={closed ? "Closed question" : "Question"}>
      <h2>{closed ? "The agent asked" : "The agent asks"}</h2>
      <Parts parts={task.question?.parts ?? []} inJson />
      {lacksRole ? (
        <p class="muted">Only someone with the role {approvers.from.join(" or ")} may answer.</p>
      ) : (
        <AnswerForm shown={shown} label={approvers ? "Answer" : `Answer for ${owner}`} />
      )}
    </section>
  );
}

/** The open question of a task, and a way to answer it in its caller's place or by a role. */
export function TaskQuestions({ detail: { id, task, owner } }: { detail: TaskDetail }): VNode[] {
  const { state, message } = task.status;
  return useQuestions(isParked(state) ? [{ id, question: message }] : []).map((shown) => (
    <Question key={shown.key} shown={shown} owner={owner.name} />
  ));
}

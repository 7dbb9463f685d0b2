import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { path } from "../api/client.js";
import { useAction } from "../api/resource.js";
import type { TaskDetail } from "../api/shapes.js";
import { Parts } from "../parts/parts.js";
import { useSession } from "../shell/session.js";
import { Form, Segments, type Values } from "../ui/form.js";
import { Problem } from "../ui/notices.js";

const FORMS = [
  ["text", "Text"],
  ["data", "JSON"],
] as const;

/** The open question of a task, and a way to answer it in its caller's place. */
export function Question({ detail, onAnswered }: { detail: TaskDetail; onAnswered(): void }): VNode {
  const { client } = useSession();
  const action = useAction();
  const [form, setForm] = useState<"text" | "data">("text");
  const { message, timestamp } = detail.task.status;

  async function answer({ text, json }: Values): Promise<void> {
    const part = form === "text" ? { text: text("answer") ?? "" } : { data: json("answer", "The answer") };
    await client.send("POST", path`/tasks/${detail.id}/answer`, { parts: [part], askedAt: timestamp });
    onAnswered();
  }

  return (
    <section class="callout warn" aria-label="Question">
      <h2>The agent asks</h2>
      <Parts parts={message?.parts ?? []} />
      <Form class="tight" action={action} onSubmit={answer}>
        <textarea
          name="answer"
          class={form === "data" ? "mono" : ""}
          rows={2}
          required
          aria-label="Answer"
          placeholder="Your answer"
        />
        <Problem error={action.error} />
        <div class="row between wrap">
          <Segments label="Form of the answer" value={form} options={FORMS} onChange={setForm} />
          <button type="submit" class="primary" aria-busy={action.busy}>
            <span class="clip short">Answer for {detail.owner.name}</span>
          </button>
        </div>
      </Form>
    </section>
  );
}

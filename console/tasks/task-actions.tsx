import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { hasEnded, hasStopped } from "../../src/protocol/states.js";
import { path } from "../api/client.js";
import type { TaskSummary } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { useSession } from "../shell/session.js";
import { lastVisit } from "../shell/visits.js";
import { Dialog } from "../ui/dialog.js";
import { Icon } from "../ui/icon.js";

/** What can be done to a task as it stands. Each asks first. */
export function TaskActions({ task, onChanged }: { task: TaskSummary; onChanged(): void }): VNode {
  const { id, state, retriedAs } = task;
  const { client } = useSession();
  const { go } = useRoute();
  const [asking, setAsking] = useState<"cancel" | "retry" | "delete">();
  const close = (): void => setAsking(undefined);

  const cancel = (): Promise<unknown> => client.send("POST", path`/tasks/${id}/cancel`).finally(onChanged);
  const remove = (): Promise<void> => client.remove(path`/tasks/${id}`).then(() => go(lastVisit("tasks"), true));
  const retry = (): Promise<void> =>
    client.send<{ id: string }>("POST", path`/tasks/${id}/retry`).then((made) => go(path`tasks/${made.id}`));

  return (
    <>
      <button type="button" class="danger" onClick={() => setAsking(hasEnded(state) ? "delete" : "cancel")}>
        {hasEnded(state) ? "Delete" : "Cancel task"}
      </button>
      {hasStopped(state) && !retriedAs && (
        <button type="button" class="primary" onClick={() => setAsking("retry")}>
          <Icon name="recovery" /> Retry
        </button>
      )}
      {asking === "cancel" && (
        <Dialog title="Cancel this task?" verb="Cancel task" dangerous onSubmit={cancel} onClose={close}>
          <p>
            Its work stops, and so does that of its child tasks. Its steps that have an undo are undone. What it has
            written is kept.
          </p>
        </Dialog>
      )}
      {asking === "retry" && (
        <Dialog title="Retry this task?" verb="Retry task" onSubmit={retry} onClose={close}>
          <p>
            A new task for {task.owner.name} keeps the finished steps and answers, and runs on from what failed. Steps
            that were undone run again, and so does all code outside steps.
          </p>
        </Dialog>
      )}
      {asking === "delete" && (
        <Dialog title="Delete this task?" verb="Delete task" dangerous onSubmit={remove} onClose={close}>
          <p>
            Its messages, results and files are deleted for good, and so are its child tasks. The ledger keeps its
            amounts.
          </p>
        </Dialog>
      )}
    </>
  );
}

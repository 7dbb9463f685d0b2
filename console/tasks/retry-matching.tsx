// Retries every task that the list's filter matches: it counts them, asks, and goes on past one that is refused.

import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError, type Client, path, withQuery } from "../api/client.js";
import { useAction } from "../api/resource.js";
import type { TaskPage, TaskSummary } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { Dialog } from "../ui/dialog.js";
import { count, plural } from "../ui/format.js";
import { Icon } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import type { Filter } from "./filters.js";
import { titleOf } from "./task.js";

const REFUSALS_SHOWN = 20;
const RATE_LIMITED_MS = 1000;

type Match = Pick<TaskSummary, "id" | "preview" | "skill">;

interface Counted {
  tasks: Match[];
  /** How many more match, but have their retry. */
  retried: number;
  /** How many more match, but are left to their parents. */
  called: number;
}

interface Tally {
  total: number;
  done: number;
  refused: (Match & { why: string })[];
  /** What ended it early, if not the reader. */
  error?: Error;
}

/** Hundreds of requests in a row may pass the key's rate limit. */
async function patiently<Result>(request: () => Promise<Result>, signal: AbortSignal): Promise<Result> {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 429) || signal.aborted) throw error;
      await new Promise((wake) => setTimeout(wake, RATE_LIMITED_MS));
    }
  }
}

async function countMatches(client: Client, filter: Filter, signal: AbortSignal): Promise<Counted> {
  const counted: Counted = { tasks: [], retried: 0, called: 0 };
  // As on the command line: a parent's retry sees to its own children, and may have got by without one that failed.
  const withChildren = !!(filter.parent?.length || filter.skill?.length);
  let pageToken = "";
  do {
    const route = withQuery("/tasks", { ...filter, pageSize: 200, pageToken });
    const page = await patiently(() => client.get<TaskPage>(route, signal), signal);
    for (const { id, preview, skill, parent, retriedAs } of page.tasks) {
      if (retriedAs) counted.retried += 1;
      else if (parent && !withChildren) counted.called += 1;
      else counted.tasks.push({ id, preview, skill });
    }
    pageToken = page.nextPageToken;
  } while (pageToken);
  // Oldest first, since a parent's retry brings those of its children.
  counted.tasks.sort((a, b) => (a.id < b.id ? -1 : 1));
  return counted;
}

function Confirmation({
  tasks,
  retried,
  called,
  onOver,
  onClose,
}: Counted & { onOver(tally: Tally): void; onClose(): void }): VNode {
  const { client } = useSession();
  const [tried, setTried] = useState<number>();
  const { current: stop } = useRef(new AbortController());
  useEffect(() => () => stop.abort(), []);

  async function retryAll(): Promise<void> {
    const tally: Tally = { total: tasks.length, done: 0, refused: [] };
    for (const [index, task] of tasks.entries()) {
      if (stop.signal.aborted || tally.error) break;
      setTried(index);
      try {
        await patiently(() => client.send("POST", path`/tasks/${task.id}/retry`), stop.signal);
        tally.done += 1;
      } catch (error) {
        // Without a reason it was not Errand that answered, and the rest would meet the same.
        if (!(error as ApiError).reason) tally.error = error as Error;
        else tally.refused.push({ ...task, why: (error as Error).message });
      }
    }
    onOver(tally);
  }

  const leftOut = (
    <>
      {retried > 0 && <p class="muted">This leaves out {plural(retried, "task")} with a retry already.</p>}
      {called > 0 && (
        <p class="muted">
          This leaves {plural(called, "child task")} to the retry of the parent. To retry children alone, filter by
          their skill.
        </p>
      )}
    </>
  );
  if (tasks.length === 0) {
    return (
      <Dialog title="Nothing to retry" verb="Close" onClose={onClose}>
        {retried + called === 0 && <p>No task matches.</p>}
        {leftOut}
      </Dialog>
    );
  }
  const these = plural(tasks.length, "task");
  return (
    <Dialog title={`Retry ${these}?`} verb={`Retry ${these}`} onSubmit={retryAll} onClose={onClose}>
      <p>
        Each becomes a new task that keeps its finished steps and answers, and runs on from what failed. Code outside
        steps runs again.
      </p>
      {leftOut}
      {tried !== undefined && (
        <div class="row">
          <progress class="grow" aria-label="Progress" max={tasks.length} value={tried} />
          <small>
            {count(tried)} of {count(tasks.length)}
          </small>
          <button type="button" class="small" onClick={() => stop.abort()}>
            Stop
          </button>
        </div>
      )}
    </Dialog>
  );
}

function Report({ total, done, refused, error, onClose }: Tally & { onClose(): void }): VNode {
  const left = total - done - refused.length;
  return (
    <Dialog title={`Retried ${count(done)} of ${plural(total, "task")}`} verb="Close" onClose={onClose}>
      {done > 0 && <p>The retries are in the list, as tasks of their own.</p>}
      <Problem error={error} />
      {left > 0 && <p>It stopped with {count(left)} left. Retry again to go on: no task is retried twice.</p>}
      {refused.length > 0 && <b>{count(refused.length)} could not be retried:</b>}
      {refused.length > 0 && (
        <ul class="findings" aria-label="Refused">
          {refused.slice(0, REFUSALS_SHOWN).map(({ id, why, ...task }) => (
            <li key={id}>
              <a class="clip" href={path`tasks/${id}`}>
                {titleOf(task)}
              </a>
              <small>{why}</small>
            </li>
          ))}
          {refused.length > REFUSALS_SHOWN && <li>And {count(refused.length - REFUSALS_SHOWN)} more</li>}
        </ul>
      )}
    </Dialog>
  );
}

/** Give it a `key` of the filter, so that a count never outlasts the filter that it was made for. */
export function RetryMatching({ filter, onChanged }: { filter: Filter; onChanged(): void }): VNode {
  const { client } = useSession();
  const counting = useAction();
  const [counted, setCounted] = useState<Counted>();
  const [tally, setTally] = useState<Tally>();
  const { current: gone } = useRef(new AbortController());
  useEffect(() => () => gone.abort(), []);
  const begin = (): void => counting.run(() => countMatches(client, filter, gone.signal).then(setCounted));

  function over(tally: Tally): void {
    setTally(tally);
    onChanged();
  }

  return (
    <>
      <button type="button" aria-busy={counting.busy} onClick={begin}>
        <Icon name="recovery" /> Retry all…
      </button>
      <Problem error={counting.error} />
      {counted && <Confirmation {...counted} onOver={over} onClose={() => setCounted(undefined)} />}
      {tally && !counted && <Report {...tally} onClose={() => setTally(undefined)} />}
    </>
  );
}

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { NameOf } from "../agents/agent.js";
import { path, withQuery } from "../api/client.js";
import { useAction } from "../api/resource.js";
import type { TimelineItem } from "../api/shapes.js";
import { saveFile } from "../parts/file.js";
import { useSession } from "../shell/session.js";
import { bytes, count, duration, moment as timeOf } from "../ui/format.js";
import { Icon } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import { Card } from "../ui/page.js";
import { type Moment, momentsOf } from "./moments.js";
import { ageOf } from "./task.js";
import type { Story } from "./task-story.js";

/** A longer timeline is folded to its first row, its latest failures and its newest rows, which then fit a screen. */
const MOST_UNFOLDED = 40;
const NEWEST = 10;
const FAILURES = 3;
const UNFOLDED_AT_ONCE = 200;
/** More would freeze the page, and can only be saved. */
const MOST_SHOWN_WHOLE = 3_000_000;

interface WholeProps {
  taskId: string;
  cut: NonNullable<Moment["cut"]>;
  onLoaded(item: TimelineItem): void;
}

/** The ways to all of an item that was cut short. */
function Whole({ taskId, cut: { seq, size }, onLoaded }: WholeProps): VNode {
  const { client } = useSession();
  const action = useAction();
  const load = (): Promise<Response> => client.fetch(path`/api/v1/tasks/${taskId}/timeline/${seq}`, { method: "GET" });
  const show = async (): Promise<void> => onLoaded(await (await load()).json());
  const save = async (): Promise<void> => saveFile(`${taskId}-${seq}.json`, await (await load()).blob());
  return (
    <>
      <div class="row wrap">
        {size <= MOST_SHOWN_WHOLE && (
          <button type="button" class="small" aria-busy={action.busy} onClick={() => action.run(show)}>
            Show all {bytes(size)}
          </button>
        )}
        <button type="button" class="small" aria-busy={action.busy} onClick={() => action.run(save)}>
          <Icon name="download" /> Save all as JSON
        </button>
      </div>
      <Problem error={action.error} />
    </>
  );
}

interface RowProps extends Omit<WholeProps, "cut"> {
  moment: Moment;
  /** The task's beginning and length, which the bars are drawn against. */
  span: { start: number; ms: number };
  onOpen(): void;
}

function Row({ moment, span, onOpen, ...whole }: RowProps): VNode {
  const { icon, tone = "", title, note, at, durationMs, detail, cut } = moment;
  const [open, setOpen] = useState(false);
  const share = (ms: number): string => `${Math.max(0, Math.min(100, (ms / span.ms) * 100))}%`;
  const words = (
    <>
      <b>{title}</b> {note}
    </>
  );

  function toggle(): void {
    setOpen(!open);
    onOpen();
  }

  return (
    <li class={tone}>
      <span class="dot">
        <Icon name={icon} />
      </span>
      {detail ? (
        <button type="button" class="words clip" aria-expanded={open} onClick={toggle}>
          {words}
        </button>
      ) : (
        <span class="words clip">{words}</span>
      )}
      {at !== undefined && (
        <>
          <span
            class="track"
            title={`${timeOf(new Date(at).toISOString())}, ${duration(at - span.start)} after the start`}
          >
            <i style={{ left: share(at - span.start), width: share(durationMs ?? 0) }} />
          </span>
          <small class="took">
            {durationMs === undefined ? `at ${duration(at - span.start)}` : <b>{duration(durationMs)}</b>}
          </small>
        </>
      )}
      {open && (
        <div class="opened">
          {detail}
          {cut && <Whole cut={cut} {...whole} />}
        </div>
      )}
    </li>
  );
}

function Fold({ onClick, children }: { onClick(): void; children: string }): VNode {
  return (
    <li class="fold">
      <span class="dot">
        <Icon name="plus" />
      </span>
      <button type="button" class="small" onClick={onClick}>
        {children}
      </button>
    </li>
  );
}

/** Each run of rows that are left out is a list. `asked` has the keys of those that the reader has asked for. */
function folded(moments: readonly Moment[], asked: ReadonlySet<string>): (Moment | Moment[])[] {
  if (moments.length <= MOST_UNFOLDED) return [...moments];
  const failures = moments.filter(({ tone }) => tone === "bad").slice(-FAILURES);
  const shown = new Set([moments[0], ...failures, ...moments.slice(-NEWEST)]);
  const rows: (Moment | Moment[])[] = [];
  for (const moment of moments) {
    const last = rows.at(-1);
    if (shown.has(moment) || asked.has(moment.key)) rows.push(moment);
    else if (Array.isArray(last)) last.push(moment);
    else rows.push([moment]);
  }
  // The button would take the room of a row or two itself.
  return rows.flatMap<Moment | Moment[]>((row) => (Array.isArray(row) && row.length > 2 ? [row] : row));
}

interface Props {
  story: Story;
  nameOf: NameOf;
  loadEarlier(): void;
}

export function Timeline({ story, nameOf, loadEarlier }: Props): VNode {
  const { detail, timeline, children } = story;
  const [asked, setAsked] = useState<ReadonlySet<string>>(new Set());
  const [wholes, setWholes] = useState<ReadonlyMap<number, TimelineItem>>(new Map());
  const items = timeline.items.map((item) => wholes.get(item.seq) ?? item);
  const moments = momentsOf({ ...story, timeline: { ...timeline, items } }, nameOf);
  const start = Date.parse(detail.createdAt);
  // Undos come after the task's end.
  const span = { start, ms: moments.reduce((ms, { at = 0 }) => Math.max(ms, at - start), Math.max(1, ageOf(detail))) };
  const keepInView = (rows: Moment[]): void => setAsked((keys) => new Set([...keys, ...rows.map(({ key }) => key)]));
  const onLoaded = (item: TimelineItem): void => setWholes((known) => new Map(known).set(item.seq, item));
  const allChildren = children.nextPageToken && <a href={withQuery("tasks", { parent: detail.id })}>All child tasks</a>;
  return (
    <Card title="Timeline" aside={allChildren}>
      <ol class="timeline">
        {timeline.from > 0 && <Fold onClick={loadEarlier}>Load earlier rows</Fold>}
        {folded(moments, asked).map((row) =>
          Array.isArray(row) ? (
            <Fold key={`fold ${row[0]?.key}`} onClick={() => keepInView(row.slice(-UNFOLDED_AT_ONCE))}>
              {`Show ${row.length > UNFOLDED_AT_ONCE ? `${UNFOLDED_AT_ONCE} of ` : ""}${count(row.length)} more rows`}
            </Fold>
          ) : (
            <Row
              key={row.key}
              moment={row}
              span={span}
              taskId={detail.id}
              onOpen={() => keepInView([row])}
              onLoaded={onLoaded}
            />
          ),
        )}
      </ol>
    </Card>
  );
}

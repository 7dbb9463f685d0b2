import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { textOf } from "../../src/protocol/parts.js";
import { isRunning } from "../../src/protocol/states.js";
import { path } from "../api/client.js";
import { Json } from "../parts/json.js";
import { joinChunks, Parts, repeats } from "../parts/parts.js";
import { useSession } from "../shell/session.js";
import { duration } from "../ui/format.js";
import { Badge, Problem, StateBadge } from "../ui/notices.js";
import type { Frame } from "./agent-calls.js";
import { asks, runs, type Turn } from "./turn.js";

const NEAR_END_PX = 40;

/** Stays at its end as it grows, unless the reader has scrolled away. */
export function Follower({ label, empty, children }: { label: string; empty: VNode; children: VNode[] }): VNode {
  const box = useRef<HTMLDivElement>(null);
  const following = useRef(true);
  useLayoutEffect(() => {
    if (following.current && children.length > 0) box.current?.scrollTo(0, box.current.scrollHeight);
  });
  return (
    <section
      ref={box}
      class="follower"
      aria-label={label}
      onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
        following.current = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
      }}
    >
      {children.length > 0 ? children : empty}
    </section>
  );
}

/** What to say in place of a state that no longer holds, or may not. */
function pastOf(turn: Turn, next: Turn | undefined): string | undefined {
  if (turn.trouble?.forGood) return "Unknown";
  if (!next || !asks(turn)) return undefined;
  if (next.taskId !== turn.taskId) return "Not answered here";
  return next.sent ? "Answered" : "Closed";
}

/** `next` is the turn that follows it in the chat. */
export function TurnView({ turn, next }: { turn: Turn; next: Turn | undefined }): VNode {
  const { me } = useSession();
  const { sent, artifacts, status, direct, trouble, taskId } = turn;
  const running = status !== undefined && isRunning(status.state);
  const past = pastOf(turn, next);
  const said = direct ?? status?.message?.parts;
  return (
    <>
      {sent ? (
        <div class="sent">
          <Parts parts={sent.parts} verbatim />
        </div>
      ) : (
        <small class="elsewhere">That question closed meanwhile, and the task went on.</small>
      )}
      <div class="received stack tight">
        {artifacts.map(({ artifactId, name, parts }) => (
          <div key={artifactId}>
            {name && name !== "reply" && <small>{name}</small>}
            <Parts parts={joinChunks(parts)} />
          </div>
        ))}
        {said && !running && !repeats(said, artifacts) && <Parts parts={said} />}
        <Problem error={trouble && new Error(trouble.message)} />
        {status && (
          <div class="row turn-state" role="status">
            {past ? <Badge tone="plain">{past}</Badge> : <StateBadge state={status.state} />}
            {runs(turn) && <small class="clip">{textOf(said ?? [])}</small>}
            {me.admin && (
              <a href={path`tasks/${taskId ?? ""}`} target="_blank" rel="noopener opener">
                Timeline
              </a>
            )}
          </div>
        )}
      </div>
    </>
  );
}

export function FrameView({ frame: { outgoing, label, id, ms, json } }: { frame: Frame }): VNode {
  const [open, setOpen] = useState(false);
  return (
    <details class="frame" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <span class={outgoing ? "way out" : "way"}>{outgoing ? "sent" : id ? `#${id}` : "got"}</span>
        <code class="clip grow">{label}</code>
        <small>{duration(Math.round(ms))}</small>
      </summary>
      {open && <Json value={json} />}
    </details>
  );
}

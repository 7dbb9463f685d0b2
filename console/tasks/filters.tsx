// The filters of the list of tasks, which live in its address.

import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { PARKED_STATES, PHASES, RUNNING_STATES } from "../../src/protocol/states.js";
import type { TaskState } from "../../src/protocol/types.js";
import type { NameOf } from "../agents/agent.js";
import { path } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { AgentSummary, Key, TaskSummary } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { Dialog } from "../ui/dialog.js";
import { Field, Select, type Values } from "../ui/form.js";
import { sentenceCase } from "../ui/format.js";
import { Icon } from "../ui/icon.js";

const FILTERS = ["state", "phase", "agent", "skill", "owner", "contextId", "parent", "label", "since", "until"];
const STATES = new Map<string, [label: string, states: readonly TaskState[]]>([
  ["running", ["Working", RUNNING_STATES]],
  ["waiting", ["Input required", PARKED_STATES]],
  ["completed", ["Completed", ["TASK_STATE_COMPLETED"]]],
  ["failed", ["Failed", ["TASK_STATE_FAILED"]]],
  ["rejected", ["Rejected", ["TASK_STATE_REJECTED"]]],
  ["canceled", ["Canceled", ["TASK_STATE_CANCELED"]]],
]);
const RECENT = [
  ["15m", "Last 15 minutes"],
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
] as const;
const CHOOSE = "choose";
const CHOSEN = "chosen";

export type Filter = Record<string, readonly string[]>;

/** The address's filters, in the words of the API. */
export function filterOf(query: URLSearchParams): Filter {
  const state = query.getAll("state").flatMap((name) => STATES.get(name)?.[1] ?? name);
  return { ...Object.fromEntries(FILTERS.map((name) => [name, query.getAll(name)])), state };
}

/** An address may also say how long ago, as the API takes it. */
const isInstant = (time: string): boolean => /^\d{4}-/.test(time) && !Number.isNaN(Date.parse(time));

function spanOf(since: string | null, until: string | null): string {
  const style = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" } as const;
  const [from, to] = [since, until].map(
    (time) => time && (isInstant(time) ? new Date(time).toLocaleString(undefined, style) : `${time} ago`),
  );
  return from && to ? `${from} – ${to}` : from ? `Since ${from}` : `Before ${to}`;
}

/** The value of a datetime-local field, which is in the browser's time zone. */
function localOf(time: string | null): string {
  if (!time || !isInstant(time)) return "";
  const at = new Date(time);
  return new Date(at.getTime() - at.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

function TimeFilter(): VNode {
  const { query, refine } = useRoute();
  const [choosing, setChoosing] = useState(false);
  const [since, until] = [query.get("since"), query.get("until")];
  const isSpan = !!until || (!!since && !RECENT.some(([recent]) => recent === since));

  async function apply(values: Values): Promise<void> {
    const [since, until] = [values.text("since"), values.text("until")].map(
      (local) => local && new Date(local).toISOString(),
    );
    if (since && until && since >= until) throw new Error("The end must come after the start.");
    refine({ since, until, pageToken: undefined });
  }

  function choose(value: string): void {
    if (value === CHOOSE) setChoosing(true);
    else refine({ since: value, until: undefined, pageToken: undefined });
  }

  const span = isSpan ? [[CHOSEN, spanOf(since, until)] as const] : [];
  return (
    <>
      <Select
        label="Time"
        value={isSpan ? CHOSEN : (since ?? "")}
        options={[["", "Any time"], ...RECENT, ...span, [CHOOSE, "Between…"]]}
        onChange={choose}
      />
      {choosing && (
        <Dialog title="Tasks last updated between" verb="Apply" onSubmit={apply} onClose={() => setChoosing(false)}>
          <div class="fields">
            <Field label="Start">
              <input type="datetime-local" name="since" defaultValue={localOf(since)} />
            </Field>
            <Field label="End">
              <input type="datetime-local" name="until" defaultValue={localOf(until)} />
            </Field>
          </div>
          <small>In your own time zone. Either may be left empty.</small>
        </Dialog>
      )}
    </>
  );
}

function Chip({ text, onRemove }: { text: string; onRemove(): void }): VNode {
  return (
    <button type="button" title="Remove this filter" onClick={onRemove}>
      <span class="clip short">{text}</span> <Icon name="close" />
    </button>
  );
}

/** The field holds the first label. Those that clicks in the list have added follow it. */
function LabelFilter(): VNode {
  const { query, refine } = useRoute();
  const [first = "", ...further] = query.getAll("label");
  const field = useRef<HTMLInputElement>(null);
  // Only when the address changes, since the list's refreshes must not wipe what is being typed.
  useEffect(() => {
    if (field.current) field.current.value = first;
  }, [first]);
  const set = (...label: string[]): void => refine({ label: [...new Set(label)], pageToken: undefined });
  return (
    <>
      <input
        type="search"
        class="label-filter"
        aria-label="Label"
        placeholder="Label, as name:value"
        ref={field}
        // Labels are shown with a space after the colon, and may be typed so.
        onChange={({ currentTarget: { value } }) => set(value.trim().replace(/^([^:]*): /, "$1:"), ...further)}
        onInput={({ currentTarget: { value } }) => value === "" && set(...further)}
      />
      {further.map((label) => (
        <Chip
          key={label}
          text={label.replace(":", ": ")}
          onRemove={() => set(first, ...further.filter((other) => other !== label))}
        />
      ))}
    </>
  );
}

interface Props {
  agents: AgentSummary[];
  nameOf: NameOf;
  /** Those in the list. Their owners may be people, who have no key. */
  tasks: readonly TaskSummary[];
}

export function Filters({ agents, nameOf, tasks }: Props): VNode {
  const { query, refine } = useRoute();
  const keys = useResource<{ keys: Key[] }>("/keys").data?.keys ?? [];
  const filter = (name: string, label: string, options: (readonly [string, string])[]): VNode => (
    <Select
      label={label}
      value={query.get(name) ?? ""}
      options={[["", `Any ${label.toLowerCase()}`], ...options]}
      onChange={(value) =>
        refine({ [name]: value, pageToken: undefined, ...(name === "agent" && { skill: undefined }) })
      }
    />
  );
  const agentIds = new Set([...agents.map(({ id }) => id), ...query.getAll("agent")]);
  const owners = new Map([...keys, ...tasks.map(({ owner }) => owner)].map(({ id, name }) => [id, name]));
  const skills = agents.find(({ id }) => id === query.get("agent"))?.skills ?? [];
  return (
    <div class="filters">
      {filter(
        "state",
        "State",
        [...STATES].map(([name, [label]]) => [name, label]),
      )}
      {filter(
        "phase",
        "Phase",
        PHASES.map((phase) => [phase, sentenceCase(phase)]),
      )}
      {filter(
        "agent",
        "Agent",
        [...agentIds].map((id) => [id, nameOf(id)]),
      )}
      {(skills.length > 1 || query.has("skill")) &&
        filter(
          "skill",
          "Skill",
          skills.map((id) => [id, id]),
        )}
      {filter("owner", "Owner", [...owners])}
      <TimeFilter />
      <LabelFilter />
      {Object.entries({ contextId: "One context", parent: "Children of one task" }).map(
        ([name, text]) =>
          query.has(name) && (
            <Chip key={name} text={text} onRemove={() => refine({ [name]: undefined, pageToken: undefined })} />
          ),
      )}
    </div>
  );
}

export function GoToTask(): VNode {
  const { go } = useRoute();
  return (
    <input
      type="search"
      class="task-id"
      aria-label="Go to a task by its id"
      placeholder="Go to a task id"
      onKeyDown={({ key, currentTarget: { value } }) =>
        key === "Enter" && value.trim() && go(path`tasks/${value.trim()}`)
      }
    />
  );
}

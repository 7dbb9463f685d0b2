import type { VNode } from "preact";
import { hasEnded, TASK_STATES } from "../../src/protocol/states.js";
import { path, withQuery } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { Key, Schedule, TaskPage } from "../api/shapes.js";
import { count, plural } from "../ui/format.js";
import { Problem } from "../ui/notices.js";
import { useAgents } from "./agent.js";

const SHOWN = 5;
const UNFINISHED = TASK_STATES.filter((state) => !hasEnded(state));

interface Group {
  noun: string;
  /** What becomes of them. */
  fate: string;
  items: { label: string; address: string }[] | undefined;
  total?: number | null;
}

function Listed({ noun, fate, items = [], total }: Group): VNode | null {
  if (items.length === 0) return null;
  const all = total ?? items.length;
  return (
    <li>
      <b>{plural(all, noun)}</b>
      <small>{fate}</small>
      {items.slice(0, SHOWN).map(({ label, address }) => (
        <a key={address + label} class="clip" href={address}>
          {label}
        </a>
      ))}
      {all > SHOWN && <small>and {count(all - SHOWN)} more</small>}
    </li>
  );
}

/** What depends on an agent, for someone who is about to delete it. */
export function Dependents({ id }: { id: string }): VNode {
  const tasks = useResource<TaskPage>(withQuery("/tasks", { agent: id, state: UNFINISHED, pageSize: SHOWN }));
  const keys = useResource<{ keys: Key[] }>("/keys");
  const schedules = useResource<{ schedules: Schedule[] }>("/schedules");
  const agents = useAgents();
  const groups: Group[] = [
    {
      noun: "unfinished task",
      fate: "One that waits is canceled and refunded. One that is running may finish.",
      items: tasks.data?.tasks.map((task) => ({
        label: `${task.owner.name}: ${task.preview || task.skill}`,
        address: path`tasks/${task.id}`,
      })),
      total: tasks.data?.totalSize,
    },
    {
      noun: "key",
      fate: "Made for this agent alone, and left with nothing to call.",
      items: keys.data?.keys.filter(({ agent }) => agent === id).map(({ name }) => ({ label: name, address: "keys" })),
    },
    {
      noun: "agent",
      fate: "Will go on without it as a tool.",
      items: agents.data?.agents
        .filter((agent) => agent.id !== id && agent.calls.includes(id))
        .map((agent) => ({ label: agent.name, address: path`agents/${agent.id}` })),
    },
    {
      noun: "schedule",
      fate: "Will start no more tasks.",
      items: schedules.data?.schedules
        .filter(({ agent }) => agent === id)
        .map(({ name }) => ({ label: name, address: path`schedules/${name}` })),
    },
  ];
  const error = [tasks, keys, schedules, agents].find(({ error }) => error)?.error;
  if (error) return <Problem error={error} />;
  if (groups.some(({ items }) => !items)) return <p class="muted">Looking for what depends on it…</p>;
  if (groups.every(({ items }) => items?.length === 0)) return <p class="muted">Nothing depends on it.</p>;
  return (
    <ul class="card list dependents" aria-label="What depends on it">
      {groups.map((group) => (
        <Listed key={group.noun} {...group} />
      ))}
    </ul>
  );
}

import type { SessionUpdate, ToolCallUpdate } from "@agentclientprotocol/sdk";
import type { SkillContext } from "../../agents/skill.js";
import { titleOf } from "./permissions.js";

const MESSAGE_CHARACTERS = 1_000_000;
const STORY_CHARACTERS = 20_000;
const FIELD_CHARACTERS = 8000;

/** A tool call may carry whole files, and is stored for as long as its task. */
export function clipped<T>(update: T): T {
  const clip = (_key: string, value: unknown): unknown =>
    typeof value === "string" && value.length > FIELD_CHARACTERS
      ? `${value.slice(0, FIELD_CHARACTERS).toWellFormed()}[${value.length - FIELD_CHARACTERS} more characters]`
      : value;
  return JSON.parse(JSON.stringify(update, clip));
}

/** Passes an agent's updates on to the task's observers, and remembers what the skill needs of them. */
export class Transcript {
  /** The agent's latest message: what it said between two tool calls, or after the last. */
  message = "";
  /** The end of all that it has said and done, for a process that takes its place. */
  story = "";
  readonly #open = new Map<string, ToolCallUpdate>();
  #interrupted = false;

  constructor(
    private readonly ctx: SkillContext,
    private readonly completed: (call: ToolCallUpdate) => void,
  ) {}

  async add(update: SessionUpdate): Promise<void> {
    if (update.sessionUpdate === "agent_message_chunk" && update.content.type === "text") {
      await this.#say(update.content.text);
    } else if (update.sessionUpdate === "tool_call" || update.sessionUpdate === "tool_call_update") {
      this.#use(update, update.sessionUpdate === "tool_call");
    } else if (update.sessionUpdate === "plan") {
      const done = update.entries.filter((entry) => entry.status === "completed").length;
      this.ctx.progress([{ text: `${done} of ${update.entries.length} steps done` }, { data: clipped(update) }]);
    }
  }

  /** What was said so far no longer counts as the answer. */
  reset(): void {
    this.#interrupted ||= this.message !== "";
    this.message = "";
  }

  /** The reply has words of another process already. */
  beginParagraph(): void {
    this.#interrupted = true;
  }

  /** An update, like a permission request, need only carry the fields that have changed. */
  complete(update: ToolCallUpdate): ToolCallUpdate {
    const given = Object.entries(update).filter(([name, value]) => value != null && name !== "sessionUpdate");
    const before = this.#open.get(update.toolCallId);
    const _meta = before?._meta && { _meta: { ...before._meta, ...update._meta } };
    return { toolCallId: update.toolCallId, ...before, ...Object.fromEntries(given), ..._meta };
  }

  #say(text: string): Promise<void> | undefined {
    if (this.#interrupted && !text.trim()) return undefined;
    const gap = this.#interrupted ? "\n\n" : "";
    this.message = ((this.#interrupted ? "" : this.message) + text).slice(-MESSAGE_CHARACTERS);
    this.#interrupted = false;
    this.#tell(gap + text);
    return this.ctx.write(gap + text);
  }

  #tell(text: string): void {
    this.story = (this.story + text).slice(-STORY_CHARACTERS);
  }

  #use(update: ToolCallUpdate, begins: boolean): void {
    const before = this.#open.get(update.toolCallId);
    const call = this.complete(update);
    const { toolCallId, title, status = "pending" } = call;
    if (status === "completed" || status === "failed") this.#open.delete(toolCallId);
    else this.#open.set(toolCallId, call);
    if (status === "completed" || status === "failed") this.#tell(`\n[${titleOf(call).slice(0, 200)}: ${status}]\n`);
    if (status === "completed") this.completed(call);
    if (begins && this.message) this.#interrupted = true;
    // A running command's whole output comes again with each new line of it. The last update has it all.
    if (before && before.status === call.status && before.title === title) return;
    this.ctx.progress([{ text: `${title ?? toolCallId}: ${status}` }, { data: clipped(update) }]);
  }
}

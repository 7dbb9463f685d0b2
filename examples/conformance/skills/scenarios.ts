import { setTimeout as sleep } from "node:timers/promises";
import { defineSkill, type Part, type SkillContext, SkillError, type StreamTaskResult } from "errand-a2a";

type Scenario = (ctx: SkillContext) => Promise<StreamTaskResult>;

const FILE = { filename: "output.txt", mediaType: "text/plain" };
const INLINE_FILE = { ...FILE, raw: Buffer.from("A small file").toString("base64") };
/** The kit wants twice its streaming timeout, which is two seconds. */
const LONG_TASK_MS = 5000;

const delivers =
  (part: Part): Scenario =>
  async () => ({ artifacts: [{ parts: [part] }] });

/** By the start of the message's id, which is how the kit names a scenario. The first match wins. */
const SCENARIOS: Record<string, Scenario> = {
  "tck-complete-task": async () => ({ message: "Hello from TCK" }),
  "tck-message-response": async () => ({ message: "Direct message response", direct: true }),
  "tck-reject-task": () => Promise.reject(new SkillError("rejected", { reject: true })),
  "tck-artifact-text": delivers({ text: "Generated text content" }),
  "tck-artifact-file-url": delivers({ ...FILE, url: "https://example.com/output.txt" }),
  "tck-artifact-file": delivers(INLINE_FILE),
  "tck-artifact-data": delivers({ data: { key: "value", count: 42 } }),
  "tck-stream-001": delivers({ text: "Stream hello from TCK" }),
  "tck-stream-002": async () => ({}),
  "tck-stream-003": delivers({ text: "Stream task lifecycle" }),
  "tck-stream-ordering-001": delivers({ text: "Ordered output" }),
  "tck-stream-artifact-text": delivers({ text: "Streamed text content" }),
  "tck-stream-artifact-file": delivers(INLINE_FILE),
  "tck-stream-artifact-chunked": async (ctx) => {
    await ctx.artifact({ artifactId: "chunks", parts: [{ text: "chunk-1 " }] });
    await ctx.artifact({ artifactId: "chunks", parts: [{ text: "chunk-2" }] }, { append: true, lastChunk: true });
    return {};
  },
  "test-resubscribe-message-id": async (ctx) => {
    await sleep(LONG_TASK_MS, undefined, { signal: ctx.signal });
    return {};
  },
};

export default defineSkill({
  description: "Plays the scenario that a message's id names. Given any other message, it asks for another.",
  tags: ["conformance"],
  resumable: true,
  async run(task, ctx) {
    // The v0.3 kit continues and cancels a task straight after sending, so a task with no scenario stays open.
    for (let { message } = task; ; { message } = await ctx.ask("What next?")) {
      const scenario = Object.entries(SCENARIOS).find(([prefix]) => message.messageId.startsWith(prefix));
      if (scenario) return scenario[1](ctx);
    }
  },
});

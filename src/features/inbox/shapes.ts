// What the inbox answers with. The console compiles against these types.

import { z } from "zod";
import type { Message } from "../../protocol/types.js";
import { type ShownPart, taskState } from "../../server/admin/shapes.js";

type Question = Pick<Message, "messageId" | "role" | "metadata"> & { parts: ShownPart[] };

const question: z.ZodType<Question, Question> = z
  .any()
  .describe(
    "An A2A v1.0 Message, with any metadata.schema. A part that was cut short has its whole size in `clipped`.",
  );

const inboxTask = z.object({
  id: z.string(),
  agent: z.string(),
  agentName: z.string(),
  skill: z.string(),
  owner: z
    .object({
      id: z.string(),
      name: z.string(),
      revoked: z.boolean().optional().describe("True if its key has been revoked, so that a thief may be asking"),
    })
    .describe("For whom it asks"),
  state: taskState,
  question,
  from: z.array(z.string()).describe("The roles of which an answer needs one. Empty if it asks its owner."),
  askedAt: z.string(),
  until: z.string().nullable().describe("When the question closes"),
});

export const inboxPage = z.object({
  tasks: z.array(inboxTask),
  nextPageToken: z.string().describe("Empty on the last page. A page before the last may be short."),
});

export type InboxTask = z.output<typeof inboxTask>;
export type InboxPage = z.output<typeof inboxPage>;

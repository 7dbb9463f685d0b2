// A site that puts a caller's text in every kind of place where Errand keeps anything.

import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { expect } from "vitest";
import { UnpushedCommits } from "../../../src/features/coding/forge/unpushed.js";
import { type NewDatabase, withSkill } from "../../engine/contract/store.js";
import { startProvider } from "../../support/models.js";
import { LOOPBACK, startReceiver } from "../../support/receiver.js";
import { folder, say } from "../../support/server.js";
import { shop } from "../coding/shop.js";
import { upload } from "../files/site.js";
import { callThenRepeat, skillFile } from "../llm/shop.js";
import { chatWith, clientOf } from "../openai/chat.js";

/** Read by another process, since closing a file would drop this one's locks on it. */
export const textOfFolder = (dir: string) =>
  execFileSync("find", [dir, "-type", "f", "-exec", "cat", "{}", "+"], { encoding: "latin1", maxBuffer: 2 ** 29 });

/** The tables that hold something of a task or an owner. Each has rows once all is planted, and none once it is erased. */
export const CLEANED = [
  ...["tasks", "task_log", "task_counts", "task_labels", "idempotency_keys", "context_state"],
  ...["files", "file_chunks", "file_uses", "file_quotas", "webhooks", "deliveries", "model_calls"],
  ...["chat_exchanges", "unpushed_commits"],
];

/** Every other table, with the reason why no caller's content stays in it. */
export const FREE_OF_CONTENT = {
  context_locks: "a task gives its lock up when it ends",
  limited_steps: "digests, which go with their task",
  reservations: "amounts, which are settled when a task ends",
  use_tallies: "amounts, which are settled when a task ends",
  oauth_connections: "sealed tokens, which go with their owner, as the tests of OAuth show",
  oauth_links: "ids and addresses, which go with their owner too",
  oauth_clients: "the server's own",
  jobs: "ids and digests",
  crash_reports: "a wipe takes out the names of deleted tasks' steps",
  rate_windows: "counts, which go with their owner",
  accounts: "amounts",
  ledger: "amounts, and the operator's notes",
  payments: "amounts, and the wallet's own signatures",
  sales: "amounts and addresses, and a sealed message until its task starts, as the tests of x402 show",
  model_totals: "amounts",
  remote_calls: "counts",
  remote_cards: "the cards of the operator's agents",
  agents: "listings and deployments, which are deleted by their own routes",
  listing_reviews: "the reviews of listings, which go with them",
  deleted_agents: "the names of listings and deployments",
  agent_switches: "the operator's",
  audit_log: "who did what to which id, which outlasts an erasure",
  api_keys: "the operator's",
  old_secrets: "digests of keys",
  schedules: "the operator's",
  schedule_nodes: "the operator's",
  schedule_ticks: "times, ids and the server's own words",
  inbox: "ids and roles, which go when their question closes",
  inbox_files: "ids, which go when their question closes",
  kept_tasks: "ids, which go with their task",
  settings: "the operator's",
  nodes: "the server's own",
  revision: "the server's own",
  migrations: "the server's own",
};

const everything = {
  resumable: true,
  async run({ text, message }, ctx) {
    if (text.startsWith("child")) return text;
    ctx.label({ customer: text });
    ctx.log.info(text);
    ctx.progress(text);
    await ctx.state.set(text, text);
    await ctx.step(text, () => text, { limit: { name: text, max: 1 } });
    await ctx.saveFile(Buffer.from(`never named ${text}`), { filename: text });
    const copy = await ctx.saveFile(ctx.file(message.parts[1]), { filename: text });
    await ctx.call("host", `child ${text}`);
    await ctx.call("host", `child ${text.repeat(2000)}`);
    await ctx.call("chat", text);
    const { model } = ctx;
    await model("local/small")
      .doGenerate({ prompt: [{ role: "user", content: [{ type: "text", text: `refuse ${text}` }] }] })
      .catch(() => {});
    await ctx.ask(text);
    return { artifacts: [{ parts: [copy, { text }] }] };
  },
};

export async function startSite(newDatabase: NewDatabase) {
  const chat = callThenRepeat({ name: "repeat", input: {} }) as (request) => { tools?: object[] };
  const provider = await startProvider((request) => {
    const { content } = request.body.messages.at(-1);
    if (content.startsWith("refuse")) return { status: 400, text: content };
    return chat(request).tools ? { tools: [{ name: "repeat", input: { message: content } }] } : content;
  });
  const tools = folder({ "repeat.ts": skillFile("run: ({ text }) => text") });
  const coding = shop([]);
  const receiver = await startReceiver(() => 500);
  const server = await withSkill(newDatabase, everything, {
    outbound: LOOPBACK,
    env: { PATH: process.env.PATH },
    pricing: { model: "per_call", amount: "1" },
    providers: { local: provider.config },
    routing: { retries: 0 },
    agents: { chat: { kind: "llm", tools: { repeat: { module: join(tools, "repeat.ts") } } }, coder: coding.config },
  });

  /** Gives the ids of the tasks that `caller` sent, all of which have ended. */
  async function plant(caller, marker: string) {
    await server.api("POST", `/credits/accounts/${caller.name}/grants`, { amount: "10" });
    const parts = [{ text: marker }, { url: await upload(server, marker.repeat(50_000), caller.key) }];
    const webhook = { url: `${receiver.url}/${marker}`, id: marker, token: marker };
    const request = say(marker, {
      parts,
      contextId: marker,
      metadata: { marker },
      configuration: { taskPushNotificationConfig: webhook },
    });
    const { task } = await caller.call("SendMessage", request, { headers: { "idempotency-key": marker } });
    expect((await caller.send(marker, { taskId: task.id })).status.state).toBe("TASK_STATE_COMPLETED");

    const session = await chatWith(clientOf(server, { apiKey: caller.key }), "coder/open-session")(marker);
    const worktree = join(coding.config.worktreeDir, `errand-${session.taskId}-left`);
    mkdirSync(worktree);
    writeFileSync(join(worktree, "notes.txt"), marker);
    const pack = Readable.from([Buffer.from(marker)]);
    await new UnpushedCommits(server.host.db, "shop").add(marker, session.taskId, pack, new AbortController().signal);
    return [task.id, session.taskId];
  }
  return { server, plant, worktrees: coding.worktrees, coder: coding.config };
}

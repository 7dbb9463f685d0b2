import { connect } from "../../client/agent-client.js";
import { AgentError, hasCode } from "../../client/agent-error.js";
import { RemoteTask, type Update } from "../../client/remote-task.js";
import { isParked, stateName, TASK_STATES, type Task, textOf } from "../../client/vocabulary.js";
import { print, printable, remark, table } from "../output.js";
import { compose, connectOptions, type Flags, urlOf } from "./compose.js";
import { conclude, converse } from "./converse.js";
import { saveFiles } from "./files.js";
import { describeReport, TaskPrinter } from "./printer.js";

type Agent = Awaited<ReturnType<typeof connect>>;
type Action = (flags: Flags, args: string[]) => Promise<void>;

const LARGEST_PAGE = 100;

function advice({ status, failure }: AgentError, flags: Flags): string {
  if (status === 401 && !flags.key) return " Give a key with --key or ERRAND_KEY.";
  return failure === "unreachable" && !flags.url ? ' Start a server with "errand serve", or name one with --url.' : "";
}

function withAgent(action: (agent: Agent, flags: Flags, args: string[]) => Promise<void>): Action {
  return async (flags, args) => {
    try {
      await action(await connect(urlOf(flags), connectOptions(flags)), flags, args);
    } catch (error) {
      if (!(error instanceof AgentError)) throw error;
      throw new Error(`${urlOf(flags)}: ${printable(error.message)}${advice(error, flags)}`);
    }
  };
}

/** An approver may answer a task that they cannot read. */
function toAnswer(agent: Agent, id: string): Promise<RemoteTask> {
  return agent.get(id).then(
    (task) => RemoteTask.after(agent, task),
    (error) => (hasCode(error, "TASK_NOT_FOUND") ? new RemoteTask(agent, { id }) : Promise.reject(error)),
  );
}

async function begin(agent: Agent, flags: Flags, words: string[]): Promise<RemoteTask> {
  const request = await compose(agent, flags, words);
  const task = flags.task ? await toAnswer(agent, flags.task) : new RemoteTask(agent);
  await task.send(request);
  return task;
}

async function follow(task: RemoteTask, flags: Flags, untilEnd: boolean): Promise<void> {
  const printer = new TaskPrinter();
  const show = (update: Update): void => (flags.json ? print(flags, update, "") : printer.update(update));
  conclude(await converse(task, show, untilEnd).finally(() => printer.endLine()));
}

function showTask(flags: Flags, task: Task): void {
  const { id, contextId, status } = task;
  const about = [
    ["Task", id],
    ["Context", contextId],
    ["State", stateName(status.state)],
    ...(status.message ? [["Message", textOf(status.message.parts)]] : []),
  ];
  print(flags, task, `${table(about)}${task.artifacts?.length ? "\n" : ""}`);
  if (!flags.json) new TaskPrinter().task({ ...task, status: { state: status.state } });
}

export const list: Action = withAgent(async ({ found: { card } }, flags) => {
  const rows = card.skills.map(({ id, description }) => [id, description]);
  print(flags, card.skills, rows.length > 0 ? table(rows) : "The agent's card lists no skills.");
});

export const card: Action = withAgent(async ({ found: { card, json }, endpoint }, flags) => {
  const price = json["x-homie-pricing"] as Record<string, string | undefined> | undefined;
  const amount = price?.maxAmount ? `By use, up to ${price.maxAmount}` : price?.amount;
  const rows = [
    ["Name", `${card.name} ${card.version}`],
    ["Description", card.description],
    ["Provider", card.provider?.organization],
    ["Price", price && (amount ? `${amount} ${price.currency ?? "USDh"} a call` : `${price.model}`)],
    ["Profile", endpoint.profile],
    ["Streaming", endpoint.streaming ? "yes" : "no"],
    ["Security", Object.keys(card.securitySchemes ?? {}).join(", ")],
    ["Skills", card.skills.map(({ id }) => id).join(", ")],
    ...card.supportedInterfaces.map((one) => [`${one.protocolBinding} ${one.protocolVersion}`, one.url]),
  ];
  print(flags, json, table(rows.filter((row): row is string[] => Boolean(row[1]))));
});

export const send: Action = withAgent(async (agent, flags, words) => {
  // Some agents stop work when their stream is dropped.
  if (flags.wait === false) agent.endpoint.streaming = false;
  const task = await begin(agent, flags, words);
  if (flags.wait === false && task.id !== undefined) {
    task.close();
    return print(flags, { id: task.id, contextId: task.contextId }, printable(task.id));
  }
  const printer = new TaskPrinter();
  const updates: Update[] = [];
  const keep = (update: Update): void => {
    if ("statusUpdate" in update && isParked(update.statusUpdate.status.state)) printer.update(update);
    else if (!flags.json) updates.push(update);
  };
  const last = await converse(task, keep);
  if (flags.json) print(flags, "message" in last ? last.message : await agent.get(task.id as string), "");
  for (const update of standing(updates)) printer.update(update);
  printer.endLine();
  conclude(last);
});

/** Without progress, and without output that the agent replaced later. Each artifact's chunks come together. */
function standing(updates: Update[]): Update[] {
  const artifacts = new Map<string, Update[]>();
  for (const update of updates) {
    if (!("artifactUpdate" in update)) continue;
    const { artifact, append } = update.artifactUpdate;
    if (append && artifacts.has(artifact.artifactId)) artifacts.get(artifact.artifactId)?.push(update);
    else artifacts.set(artifact.artifactId, [update]);
  }
  const ending = updates.filter((update) =>
    "statusUpdate" in update ? update.statusUpdate.status.state === "TASK_STATE_COMPLETED" : "message" in update,
  );
  return [...[...artifacts.values()].flat(), ...ending];
}

export const stream: Action = withAgent(async (agent, flags, words) =>
  follow(await begin(agent, flags, words), flags, false),
);

export const watch: Action = withAgent((agent, flags, [id]) => follow(new RemoteTask(agent, { id }), flags, true));

export const get: Action = withAgent(async (agent, flags, [id = ""]) => showTask(flags, await agent.get(id)));

export const download: Action = withAgent(async (agent, flags, [id = ""]) => {
  const paths = await saveFiles(agent, await agent.get(id), flags.dir ?? ".");
  if (paths.length === 0) throw new Error(printable(`Task ${id} has given out no files.`));
  print(flags, paths, paths.join("\n"));
});

export const cancel: Action = withAgent(async (agent, flags, [id = ""]) => {
  const task = await agent.cancel(id);
  print(flags, task, printable(`Task ${task.id} is ${stateName(task.status.state)}.`));
});

export const tasks: Action = withAgent(async (agent, flags) => {
  const limit = Number(flags.limit ?? 50);
  if (!Number.isInteger(limit) || limit < 1) throw new Error("--limit takes a whole number, 1 or more.");
  const status = TASK_STATES.find((state) => stateName(state) === flags.state || state === flags.state);
  if (flags.state && !status) throw new Error(`--state takes one of ${TASK_STATES.map(stateName).join(", ")}.`);
  const query = { contextId: flags.context, status, pageSize: Math.min(limit, LARGEST_PAGE) };
  const found: Task[] = [];
  let pageToken: string | undefined;
  do {
    const page = await agent.list({ ...query, pageToken });
    found.push(...page.tasks.slice(0, limit - found.length));
    pageToken = page.tasks.length > 0 ? page.nextPageToken : "";
  } while (pageToken && found.length < limit);
  const rows = found.map(({ id, status, history }) => [
    id,
    stateName(status.state),
    status.timestamp ?? "",
    textOf(history?.[0]?.parts ?? []).slice(0, 50),
  ]);
  print(
    flags,
    found,
    rows.length > 0 ? table([["ID", "STATE", "UPDATED", "MESSAGE"], ...rows]) : "There are no tasks.",
  );
  if (pageToken) remark("There are more. Raise --limit to see them.");
});

export const check: Action = async (flags, [url = flags.url]) => {
  const { checkAgent } = await import("../../client/check/check.js");
  const report = await checkAgent(urlOf({ url }), {
    ...connectOptions({ ...flags, url }),
    skill: flags.skill,
    text: flags.text,
  });
  print(flags, report, describeReport(report));
  if (!report.passed) process.exitCode = 1;
};

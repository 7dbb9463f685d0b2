import type { Command } from "commander";
import type { Host } from "../../app.js";
import { stateName } from "../../client/vocabulary.js";
import { changeStore, operator, storeCommand } from "../flags.js";
import { confirm, print, printable, remark, withExamples } from "../output.js";
import { type CodeFlags, withCodeFlags, withSkillCode } from "./skill-code.js";

type Plan = Awaited<ReturnType<Host["engine"]["planChanges"]>>;
type Resumed = Awaited<ReturnType<Host["engine"]["resume"]>>;
type Dropped = NonNullable<Plan["changes"]>["dropped"][number];

interface ResumeFlags extends CodeFlags {
  acceptChanges?: boolean;
  dryRun?: boolean;
  yes?: boolean;
}

function describeDropped({ kind, name, finished, undo, child }: Dropped): string {
  const operation = name ? `${kind} ${JSON.stringify(name)}` : kind;
  const what = finished ? `the result of ${operation}` : `${operation}, which has not finished`;
  return `  - ${what}${undo ? ", and its undo" : ""}${child ? `. Its task ${child} is not canceled` : ""}`;
}

function describePlan({ entry, changes }: Plan): string {
  if (!entry || !changes) return "The code on disk fits the task as it is, so nothing is dropped.";
  const { kept, dropped, final, next } = changes;
  const drops = final ? "It drops:" : "It drops each of these, unless the code comes to it later:";
  const lines = [
    entry.reason,
    `With this code, the task keeps ${kept === 1 ? "1 result" : `${kept} results`}. ${dropped.length > 0 ? drops : "It drops nothing."}`,
    ...dropped.map(describeDropped),
    next,
  ];
  return printable(lines.join("\n"));
}

function report(flags: ResumeFlags, { served, ...result }: Resumed): void {
  const { id, outcome, state, reason } = result;
  const words = {
    resumed: `Task ${id} no longer waits for code. Its state is ${stateName(state)}.`,
    woken: `Task ${id} is to be replayed, and asks anew if the server's code names other roles.`,
    paused: `Task ${id} still waits for code that fits. ${reason}`,
    pending: served
      ? `Task ${id} is still being tried. To see what comes of it: errand tasks show ${id}`
      : `No server is running. The next one to start tries task ${id}.`,
  };
  if (outcome === "paused") process.exitCode = 1;
  print(flags, result, printable(words[outcome]));
}

function acceptChanges(id: string, flags: ResumeFlags): Promise<never> {
  return withSkillCode("replay", flags, async ({ engine, registry, audit, taskFinder }) => {
    const { agent } = await engine.tasks.row(undefined, id);
    if (registry.runnable(agent)?.serverOnly)
      throw new Error(`Only a server can replay the tasks of the agent "${agent}". Use its console or its API.`);
    const plan = await engine.planChanges(id);
    const { entry, changes } = plan;
    if (flags.dryRun) await audit.recordReading(operator(), await (await taskFinder()).reading(id));
    if (flags.dryRun) return () => print(flags, { id, reason: entry?.reason, changes }, describePlan(plan));
    remark(describePlan(plan));
    if (entry && !flags.yes) await confirm("accept these changes");
    const result = await engine.resume(id, { plan, by: "the command line" }, audit.recorder(operator()));
    return () => report(flags, result);
  });
}

async function resume(id: string, flags: ResumeFlags): Promise<void> {
  if (flags.acceptChanges) return acceptChanges(id, flags);
  if (flags.dryRun) throw new Error("--dry-run needs --accept-changes.");
  report(flags, await changeStore(flags, ({ engine }, record) => engine.resume(id, undefined, record)));
}

export function addResumeCommand(tasks: Command): void {
  const command = storeCommand(tasks, "resume <id>", "Have a paused task tried now, or undos that wait for code");
  withCodeFlags(command)
    .option("--accept-changes", "let it go on with the code on disk, and drop what no longer fits")
    .option("--dry-run", "only list what --accept-changes would drop")
    .option("-y, --yes", "do not ask first")
    .action(resume);
  const id = "019b2f6e-5c1a-7d40-9a53-0c6f1e2d8b77";
  withExamples(command, [`errand tasks resume ${id}`, `errand tasks resume ${id} --accept-changes`]);
}

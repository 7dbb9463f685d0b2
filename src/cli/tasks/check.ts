import { type Command, InvalidArgumentError, Option } from "commander";
import ms from "ms";
import type { Host } from "../../app.js";
import { duration } from "../../client/vocabulary.js";
import { addFlag, storeCommand } from "../flags.js";
import { print, printable, remark, withExamples } from "../output.js";
import { tasksOf } from "./action.js";
import { type CodeFlags, withCodeFlags, withSkillCode } from "./skill-code.js";

type Result = Awaited<ReturnType<Host["engine"]["check"]>>;
type Misfits = Result["skills"][number];

interface CheckFlags extends CodeFlags {
  patience?: number;
  ignorePaused?: boolean;
}

const SKIPPED: Record<keyof Result["skipped"], string> = {
  notReplayed: "that a server would not replay: not begun, timed out, or at work and not resumable",
  serverOnly: "of remote or coding agents",
  unrecordedModelCall: "from release 1 whose replay would call a model",
};

function patience(text: string): number {
  const given = duration.safeParse(text).data;
  if (given && given <= ms("1d")) return given;
  throw new InvalidArgumentError("Expected a duration with its unit, such as 30s, of up to 1d.");
}

function describeMisfits({ agent, skill, groups }: Misfits): string {
  const lines = groups.flatMap(({ reason, error, undos, pausedAlready, count, taskIds }) => {
    const now = undos ? "with undos that wait already" : "paused already";
    const then = undos ? "with undos that would wait" : "would pause";
    const more = count > taskIds.length ? ` and ${(count - taskIds.length).toLocaleString("en")} more` : "";
    return [
      `  ${tasksOf(count, undos ? "ended" : "")} ${pausedAlready ? now : then}. ${reason}`,
      ...(error?.split("\n", 2).map((line) => `    ${line}`) ?? []),
      `    ${taskIds.join(", ")}${more}`,
    ];
  });
  return [`The skill "${skill}"${agent === "host" ? "" : ` of the agent "${agent}"`}:`, ...lines].join("\n");
}

function describe({ fit, wouldResume, skipped, skills }: Result): string {
  const unfit = skills.reduce((sum, { wouldPause, pausedAlready }) => sum + wouldPause + pausedAlready, 0);
  const sum = [
    `The code fits ${fit.toLocaleString("en")} of ${tasksOf(fit + unfit, "replayed")}.`,
    ...(wouldResume > 0 ? [`${tasksOf(wouldResume, "paused")} would go on.`] : []),
    ...Object.entries(SKIPPED).flatMap(([why, words]) => {
      const count = skipped[why as keyof typeof SKIPPED];
      return count > 0 ? `Skipped ${tasksOf(count)} ${words}.` : [];
    }),
  ];
  return printable([...skills.map(describeMisfits), sum.join("\n")].join("\n\n"));
}

function check(flags: CheckFlags): Promise<never> {
  return withSkillCode("check", flags, async ({ engine, registry }) => {
    remark("Replaying unfinished tasks. No step runs and nothing is stored, but code outside steps does run.");
    const serverOnly = (agent: string): boolean => !!registry.runnable(agent)?.serverOnly;
    const result = await engine.check({ patience: flags.patience, serverOnly });
    const ok = result.skills.every(({ wouldPause }) => flags.ignorePaused && wouldPause === 0);
    return () => {
      if (!ok) process.exitCode = 1;
      print(flags, { ok, ...result }, describe(result));
    };
  });
}

export function addCheckCommand(tasks: Command): void {
  const command = storeCommand(
    tasks,
    "check",
    "Tell which unfinished tasks the code on disk would pause, and fail if any",
  );
  withCodeFlags(command).option("--ignore-paused", "do not fail for tasks that are paused already").action(check);
  const option = new Option("--patience <duration>", "how long a replay may make no progress (default: 10s)");
  addFlag(command, option.argParser(patience), "ERRAND_PATIENCE");
  withExamples(command, ["errand tasks check", "errand tasks check --skills ./next/skills --json"]);
}

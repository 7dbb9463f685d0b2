import { setTimeout as sleep } from "node:timers/promises";
import { type Command, InvalidArgumentError, Option } from "commander";
import ms from "ms";
import type { Host } from "../app.js";
import { duration } from "../client/vocabulary.js";
import { addFlag, changeStore, operator, type StoreFlags, storeCommand } from "./flags.js";
import { confirm, print, printable, remark, withExamples } from "./output.js";
import { Progress, tasksOf } from "./tasks/action.js";
import { wipe } from "./tasks/delete.js";

const BETWEEN_PASSES_MS = 250;

type Eraser = Awaited<ReturnType<Host["erasure"]["eraser"]>>;
type Pass = Awaited<ReturnType<Eraser["deleteTasks"]>>;

interface EraseFlags extends StoreFlags {
  owner: string;
  wait: number;
  yes?: boolean;
}

function milliseconds(text: string): number {
  const parsed = duration.safeParse(text).data;
  if (parsed === undefined) throw new InvalidArgumentError("Expected a duration with its unit, such as 30s or 5m.");
  return parsed;
}

/** Commander would keep the last, and so erase fewer than were meant. */
function onlyOnce(text: string, earlier: string | undefined): string {
  if (earlier !== undefined) throw new InvalidArgumentError("Erase one owner at a time.");
  return text;
}

async function ask({ owner, yes }: EraseFlags, ids: string[], eraser: Eraser): Promise<number> {
  const { tasks, unfinished } = await eraser.count(ids);
  const who = ids.length === 1 && ids[0] === owner ? owner : `${owner} (${ids.join(", ")})`;
  remark(printable(`${who} has ${tasksOf(tasks)}.`));
  // No list of users or subjects is kept, so a mistyped one looks like one that has been erased.
  if (tasks === 0 && owner.includes(":"))
    remark("If you expected some, check the spelling. Upper and lower case differ.");
  if (unfinished > 0) remark(`${tasksOf(unfinished, "unfinished")} will be canceled first, which runs any undos.`);
  if (yes) return tasks;
  remark("Erasing deletes all tasks and files of this owner, and of its users if it is an app. There is no way back.");
  await confirm("erase them");
  return tasks;
}

const isServed = ({ db }: Host): Promise<boolean> => db.transaction((tx) => db.isServed(tx));

/** Only a server runs undos, so without one there is nothing to wait for. */
async function deleteTasks(host: Host, ids: string[], total: number, waitMs: number): Promise<Pass> {
  const eraser = await host.erasure.eraser();
  const progress = new Progress(total);
  const sums = { canceled: 0, deleted: 0 };
  for (let end: number | undefined; ; await sleep(BETWEEN_PASSES_MS)) {
    const pass = await eraser.deleteTasks(ids, (deleted) => progress.show(sums.deleted + deleted));
    progress.clear();
    sums.canceled += pass.canceled;
    sums.deleted += pass.deleted;
    const { tasks: held } = await eraser.count(ids);
    if (held === 0 || performance.now() >= (end ?? Infinity) || !(await isServed(host)))
      return { ...pass, ...sums, held };
    if (end === undefined) remark(`Waiting up to ${ms(waitMs)} for ${tasksOf(held)} that cannot be deleted yet.`);
    end ??= performance.now() + waitMs;
  }
}

function erase(flags: EraseFlags): Promise<void> {
  return changeStore(flags, async (host) => {
    const [owners, eraser] = [await host.access.owners.idsOfOnePerson(flags.owner), await host.erasure.eraser()];
    const total = await ask(flags, owners, eraser);
    const record = async (details: Record<string, unknown>): Promise<void> => {
      for (const target of owners) await host.audit.recordAlone(operator(), { action: "owner.erase", target, details });
    };
    // First, since an erasure takes many transactions and may be cut short.
    await record({ stage: "begun", tasks: total });
    const { canceled, deleted, held, holds } = await deleteTasks(host, owners, total, flags.wait);
    const remaining = holds.map(({ id, why }) => `Task ${id} stays. ${why}`);
    if (held > holds.length) remaining.push(`${tasksOf(held - holds.length, holds.length > 0 ? "more" : "new")} stay.`);
    remaining.push(...(await eraser.deleteRest(owners)), ...(await wipe(host)));
    const erased = remaining.length === 0;
    await record({ stage: erased ? "finished" : "incomplete", canceled, deleted });
    const sum = `${erased ? `Erased ${flags.owner}. ` : ""}Deleted ${tasksOf(deleted)}.`;
    print(flags, { erased, owners, canceled, deleted, remaining }, printable(sum));
    if (erased) return;
    for (const sentence of remaining) remark(sentence);
    remark(printable(`error: ${flags.owner} is not erased yet. Run this again when the above is over.`));
    process.exitCode = 1;
  });
}

export function addEraseCommand(program: Command): void {
  const wait = new Option("--wait <duration>", "how long to wait for undos");
  const command = storeCommand(program, "erase", "Delete all tasks and files of an owner, for good")
    .requiredOption("--owner <name>", "a name, which covers revoked keys too, or an id", onlyOnce)
    .option("-y, --yes", "do not ask first")
    .action(erase);
  addFlag(command, wait.argParser(milliseconds).default(30_000, "30s"), "ERRAND_WAIT");
  withExamples(command, ["errand erase --owner ada", "errand erase --owner shop:ada --yes"]);
}

import type { Command } from "commander";
import { wordDetails } from "../client/vocabulary.js";
import { addLimitFlag, type StoreFlags, storeCommand, withStore } from "./flags.js";
import { print, remark, table, withExamples } from "./output.js";
import { localTime, once, time } from "./tasks/filter.js";

const PAGE = 500;

interface AuditFlags extends StoreFlags {
  actor?: string;
  action?: string;
  target?: string;
  since?: string;
  until?: string;
  limit: number;
}

function list(flags: AuditFlags): Promise<void> {
  return withStore(flags, async (host) => {
    const { actor, action, target, since, until, limit } = flags;
    const search = await host.searchAudit();
    const query = search.readQuery({ actor, action, target, since, until });
    const page = await search.page({ ...query, pageSize: Math.min(PAGE, limit) });
    while (page.nextPageToken && page.records.length < limit) {
      const pageSize = Math.min(PAGE, limit - page.records.length);
      const next = await search.page({ ...query, pageSize, pageToken: page.nextPageToken });
      page.records.push(...next.records);
      page.nextPageToken = next.nextPageToken;
    }
    const rows = page.records.map((record) => {
      const { name, via, address } = record.actor;
      const from = [via, address].filter(Boolean).join(" ");
      return [localTime(record.time), name, from, record.action, record.target?.name ?? "", wordDetails(record)];
    });
    const head = ["TIME", "ACTOR", "FROM", "ACTION", "TARGET", "DETAILS"];
    print(flags, page, rows.length > 0 ? table([head, ...rows]) : "No record matches.");
    if (page.nextPageToken && !flags.json) remark(`These are the latest ${rows.length}. For more, raise --limit.`);
  });
}

export function addAuditCommand(program: Command): void {
  const command = storeCommand(program, "audit", "Search the audit log, newest first")
    .optionsGroup("Filters:")
    .option("--actor <name>", "who did it: an owner's name or id, or a user of the system", once)
    .option("--action <action>", "such as key.create, or key for all that begin so", once)
    .option("--target <id>", "what it was done to, or the owner of that", once)
    .option("--since <time>", "then or later: 2h, today, 2026-03-02, 09:30", time)
    .option("--until <time>", "before then", time)
    .optionsGroup("Options:");
  withExamples(addLimitFlag(command).action(list), [
    "errand audit --actor ops --since 7d",
    "errand audit --action task.answer --json",
    "errand audit --target shop",
  ]);
}

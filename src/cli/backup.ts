import { existsSync, mkdirSync, renameSync, rmSync, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { Command } from "commander";
import type { Host } from "../app.js";
import { operator, type StoreFlags, storeCommand, withStore } from "./flags.js";
import { print, remark, withExamples } from "./output.js";

type Store = Pick<Host, "config" | "db"> & Partial<Pick<Host, "audit">>;

async function copy({ db, config, audit }: Store, file: string, flags: StoreFlags): Promise<void> {
  // It holds everything that callers have sent.
  process.umask(0o077);
  mkdirSync(dirname(file), { recursive: true });
  // So that a backup which was cut short never has the name of a whole one.
  const partial = `${file}.${process.pid}.partial`;
  try {
    await db.backup(partial);
    await audit?.recordReading(operator(), { action: "database.backup", details: { file } });
    renameSync(partial, file);
  } finally {
    rmSync(partial, { force: true });
  }
  const { size: bytes } = statSync(file);
  print(flags, { file, bytes }, `Wrote ${file} (${bytes.toLocaleString("en")} bytes).`);
  if (config.secretFrom === "file" && !flags.json) remark(`To restore it you also need ${config.secretFile}`);
}

async function backup(given: string, flags: StoreFlags): Promise<void> {
  const file = resolve(given);
  if (existsSync(file)) throw new Error(`${file} exists already. Choose another name for the backup.`);
  // A backup before an upgrade is the way back, so neither it nor the database may be migrated.
  const { openOlderStore } = await import("../app.js");
  const older = await openOlderStore({ command: "beside", flags: { db: flags.db, config: flags.config } });
  if (older) await copy(older, file, flags).finally(() => older.db.close());
  else await withStore(flags, (host) => copy(host, file, flags));
}

export function addBackupCommand(program: Command): void {
  const command = storeCommand(program, "backup <file>", "Copy the SQLite database, also while it is being served");
  withExamples(command.action(backup), ["errand backup backups/monday.db"]);
}

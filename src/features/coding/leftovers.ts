// What a task may leave: commits that were never pushed, and worktrees that no watchdog removed after a power cut.

import { existsSync } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { agentsOfKind, type Base, type Feature } from "../feature.js";
import type { CodingConfig } from "./config.js";
import { deleteUnpushed } from "./forge/unpushed.js";
import { locate, type Origin } from "./paths.js";

/** Its id is that of a task which has been deleted. */
const LEFTOVERS_JOB = "remove-worktrees";

export const worktreeDirOf = ({ worktreeDir }: CodingConfig, origin: Origin): string =>
  locate(worktreeDir ?? tmpdir(), origin);

export const prefixOf = (taskId: string): string => `errand-${taskId}-`;

export async function removeLeftovers(worktreeDir: string, taskId: string): Promise<void> {
  for (const name of existsSync(worktreeDir) ? await readdir(worktreeDir) : []) {
    if (name.startsWith(prefixOf(taskId))) await rm(join(worktreeDir, name), { recursive: true, force: true });
  }
}

export function leftoversOfDeleted({ config, db, jobs }: Base): Feature {
  const agents = agentsOfKind<CodingConfig>(config, "coding");
  const { inList } = db.syntax;
  const run = async ({ id }: { id: string }): Promise<undefined> => {
    for (const dir of new Set(agents.map((agent) => worktreeDirOf(agent, config)))) await removeLeftovers(dir, id);
  };
  return {
    hook: {
      name: "coding",
      async deleted(tx, taskIds) {
        deleteUnpushed(db, tx, taskIds);
        if (agents.length === 0) return;
        const select = `SELECT id FROM tasks WHERE id ${inList} AND agent || '' ${inList}`;
        const lists = [JSON.stringify(taskIds), JSON.stringify(agents.map(({ id }) => id))];
        for (const { id } of await tx.all<{ id: string }>(select, lists))
          await jobs.queue(tx, { kind: LEFTOVERS_JOB, id });
      },
    },
    jobs: { [LEFTOVERS_JOB]: { atOnce: 1, run } },
    erasure: { jobs: [LEFTOVERS_JOB] },
  };
}

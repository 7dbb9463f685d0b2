// Commits that the forge does not have yet. They are in the database, so that any node can go on with a task.

import { setTimeout as sleep } from "node:timers/promises";
import type { Database, Transaction } from "../../../db/database.js";
import { isOutage } from "../../../db/outage.js";

export const CHUNK_BYTES: number = 512 * 1024;
const RETRY_MS = 500;

/** A step that failed for an outage of the database would take an agent's finished work with it. */
async function patiently<T>(signal: AbortSignal, attempt: () => Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!isOutage(error)) throw error;
      await sleep(RETRY_MS, undefined, { signal });
    }
  }
}

export function deleteUnpushed(db: Database, tx: Transaction, taskIds: readonly string[]): void {
  tx.write(`DELETE FROM unpushed_commits WHERE task ${db.syntax.inList}`, [JSON.stringify(taskIds)]);
}

/** Each is a git pack of what the commit adds to its parents. It stays until it is pushed, or its task is deleted. */
export class UnpushedCommits {
  constructor(
    private readonly db: Database,
    private readonly workspace: string,
  ) {}

  async add(commit: string, taskId: string, pack: AsyncIterable<Buffer>, signal: AbortSignal): Promise<void> {
    const insert = `INSERT INTO unpushed_commits (workspace, id, seq, task, bytes)
      VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`;
    let seq = 0;
    for await (const bytes of pack) {
      signal.throwIfAborted();
      const values = [this.workspace, commit, seq++, taskId, bytes];
      await patiently(signal, () => this.db.transaction((tx) => tx.run(insert, values)));
    }
  }

  async *read(commit: string, signal: AbortSignal): AsyncGenerator<Buffer> {
    const select = "SELECT bytes FROM unpushed_commits WHERE workspace = ? AND id = ? AND seq = ?";
    for (let seq = 0; ; seq++) {
      const chunk = await patiently(signal, () =>
        this.db.get<{ bytes: Buffer }>(select, [this.workspace, commit, seq]),
      );
      if (!chunk) return;
      yield chunk.bytes;
    }
  }

  async among(commits: string[], signal: AbortSignal): Promise<Set<string>> {
    const select = `SELECT id FROM unpushed_commits WHERE workspace = ? AND seq = 0 AND id ${this.db.syntax.inList}`;
    const values = [this.workspace, JSON.stringify(commits)];
    const rows = await patiently(signal, () => this.db.all<{ id: string }>(select, values));
    return new Set(rows.map(({ id }) => id));
  }

  async remove(commits: string[], signal: AbortSignal): Promise<void> {
    const remove = `DELETE FROM unpushed_commits WHERE workspace = ? AND id ${this.db.syntax.inList}`;
    const values = [this.workspace, JSON.stringify(commits)];
    await patiently(signal, () => this.db.transaction((tx) => tx.run(remove, values)));
  }
}

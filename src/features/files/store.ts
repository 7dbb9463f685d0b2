// A file is a row and its chunks. No statement touches more than a few chunks, so none holds the thread or the database.
// Each write may be made again if the answer to its commit was lost.

import { randomBytes } from "node:crypto";
import { isClosedTo } from "../../agents/rights.js";
import type { Recorder, Transaction } from "../../db/database.js";
import type { JobResult } from "../../db/jobs.js";
import type { FileSaving, Patience } from "../../engine/types.js";
import { A2AError, isError } from "../../protocol/errors.js";
import { sponsorOf } from "../../protocol/owners.js";
import type { Caller } from "../../protocol/types.js";
import { FILES_PATH } from "../../protocol/uploads.js";
import { repeat } from "../../repeat.js";
import type { Base, OwnerMatch } from "../feature.js";
import type { fileFields } from "./config.js";
import { EXPIRY_JOB, READABLE } from "./uses.js";

export const CHUNK_BYTES: number = 512 * 1024;
const CHUNKS_DELETED_AT_ONCE = 8;
/** So that the quota also bounds the number of files. */
const LEAST_CHARGE = 64 * 1024;
const RENEWALS_PER_LEASE = 3;
const UNFINISHED_USES = "SELECT 1 FROM file_uses JOIN tasks ON tasks.id = file_uses.task WHERE phase <> 'ended'";

export interface StoredFile {
  id: string;
  owner: string;
  /** JSON */
  name: string;
  state: "open" | "whole" | "gone";
  size: number;
  charged: number;
  expires: number;
  task: string | null;
}

interface ListedFile extends StoredFile {
  usedBy: "none" | "ended" | "unfinished";
}

interface NewFile extends Partial<FileSaving> {
  owner: string;
  /** If it is known beforehand, it is charged at once, and two uploads cannot each take half of what either needs. */
  size?: number;
}

const once: Patience = (attempt) => attempt();

export const noFile = (id: string): A2AError => new A2AError("NOT_FOUND", `There is no file ${id}.`);

/** Runs one piece of work at a time, each in a turn of the event loop of its own. Owners take turns. */
class Line {
  #last: Promise<unknown> = Promise.resolve();
  readonly #lastOf = new Map<string, Promise<unknown>>();

  run<T>(whose: string, work: () => Promise<T>): Promise<T> {
    const owner = sponsorOf(whose);
    const result = (this.#lastOf.get(owner) ?? Promise.resolve()).then(() => {
      const done = this.#last.then(() => new Promise(setImmediate)).then(work);
      this.#last = done.then(ignore, ignore);
      return done;
    });
    const leave = (): void => void (this.#lastOf.get(owner) === last && this.#lastOf.delete(owner));
    const last: Promise<void> = result.then(leave, leave);
    this.#lastOf.set(owner, last);
    return result;
  }
}

function ignore(): void {}

export class FileStore {
  /** However many files are under way, a task's commit waits for one chunk at most, and the pool keeps its room. */
  readonly #writes = new Line();
  readonly #reads = new Line();
  /** How long an open file outlives the node that was writing it. */
  readonly #leaseMs: number;

  constructor(private readonly base: Base<typeof fileFields>) {
    this.#leaseMs = RENEWALS_PER_LEASE * base.config.tasks.failover;
  }

  /** The file, if it is whole and this key may read it. Without a key, anyone's. */
  find(id: string, reader: string | undefined): Promise<StoredFile | undefined> {
    const sql = "SELECT * FROM files WHERE id = ? AND state = 'whole'";
    const { db } = this.base;
    return reader === undefined ? db.get(sql, [id]) : db.get(`${sql} AND ${READABLE}`, [id, reader, reader]);
  }

  /** Leaves out what the caller did not upload, and has only through tasks that they cannot read. */
  async shownTo<File extends StoredFile>(caller: Caller, files: readonly File[]): Promise<File[]> {
    const { db, registry } = this.base;
    const ids = files.filter(({ owner, task }) => owner !== caller.id || task !== null).map(({ id }) => id);
    if (caller.admin || ids.length === 0) return [...files];
    const list = JSON.stringify(ids);
    const tasks = await db.all<{ file: string; agent: string; skill: string }>(
      `SELECT file, agent, skill FROM file_uses JOIN tasks ON tasks.id = file_uses.task
       WHERE file ${db.syntax.inList} AND file_uses.owner = ?
       UNION SELECT files.id, agent, skill FROM files JOIN tasks ON tasks.id = files.task
       WHERE files.id ${db.syntax.inList} AND files.owner = ?`,
      [list, caller.id, list, caller.id],
    );
    const hidden = new Set(tasks.map(({ file }) => file));
    for (const { file, agent, skill } of tasks) {
      if (!isClosedTo(caller, registry.runnable(agent) ?? registry.deleted(agent), skill)) hidden.delete(file);
    }
    return files.filter(({ id }) => !hidden.has(id));
  }

  /** The files that count towards a key's quota, in the order of their ids. */
  list(owner: string, after: string, limit: number): Promise<ListedFile[]> {
    return this.base.db.all(
      `SELECT *, CASE WHEN EXISTS (${UNFINISHED_USES} AND file = files.id) THEN 'unfinished'
         WHEN EXISTS (SELECT 1 FROM file_uses WHERE file = files.id) THEN 'ended' ELSE 'none' END AS "usedBy"
       FROM files WHERE owner = ? AND id > ? AND state <> 'gone' ORDER BY id LIMIT ?`,
      [owner, after, limit],
    );
  }

  /** How much of its quota a key uses. */
  async chargedTo(owner: string): Promise<number> {
    const sql = "SELECT charged FROM file_quotas WHERE owner = ?";
    return (await this.base.db.get<{ charged: number }>(sql, [sponsorOf(owner)]))?.charged ?? 0;
  }

  async *read({ id, owner, size }: StoredFile, patiently: Patience = once): AsyncGenerator<Buffer> {
    const sql = "SELECT bytes FROM file_chunks WHERE file = ? AND start = ?";
    for (let start = 0; start < size; ) {
      const get = (): Promise<{ bytes: Buffer } | undefined> => this.base.db.get(sql, [id, start]);
      const chunk = await patiently(() => this.#reads.run(owner, get));
      if (!chunk) throw new A2AError("NOT_FOUND", `The file ${id} was deleted while it was being read.`);
      start += chunk.bytes.length;
      yield chunk.bytes;
    }
  }

  /** Stores all of `source` and gives the file's id, or throws and leaves nothing. */
  async write(file: NewFile, source: AsyncIterable<Uint8Array>): Promise<string> {
    const { config, db, log } = this.base;
    const { owner, patiently = once, signal } = file;
    const id = randomBytes(16).toString("hex");
    const commit = (work: (tx: Transaction) => Promise<unknown>): Promise<unknown> =>
      patiently(() => this.#commit(owner, work));
    const renewal = `UPDATE files SET expires = ${db.syntax.now} + ? WHERE id = ? AND state = 'open'`;
    const renew = (): Promise<unknown> => db.transaction((tx) => tx.run(renewal, [this.#leaseMs, id]));
    const stopRenewing = repeat(this.#leaseMs / RENEWALS_PER_LEASE, renew, log);
    const giveUp = async (): Promise<void> => {
      await stopRenewing();
      // If this fails, the lease runs out.
      await this.#commit(owner, async (tx) => this.#discard(tx, await this.#lock(tx, id))).catch(ignore);
    };
    signal?.addEventListener("abort", giveUp);
    try {
      if (file.by) await commit((tx) => this.#discardEarlier(tx, file.by as FileSaving["by"]));
      await commit((tx) => this.#open(tx, id, file));
      const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
      let [start, filled] = [0, 0];
      for await (const piece of source) {
        for (let taken = 0; taken < piece.length; ) {
          const fits = piece.subarray(taken, taken + CHUNK_BYTES - filled);
          buffer.set(fits, filled);
          taken += fits.length;
          filled += fits.length;
          if (filled < CHUNK_BYTES) continue;
          await commit((tx) => this.#append(tx, id, start, buffer));
          [start, filled] = [start + filled, 0];
        }
      }
      await commit(async (tx) => {
        await this.#append(tx, id, start, buffer.subarray(0, filled));
        const { keepUnused } = config.files;
        const sql = `UPDATE files SET state = 'whole', size = ?, expires = ${db.syntax.now} + ? WHERE id = ?`;
        await tx.run(sql, [start + filled, Math.ceil(keepUnused), id]);
        await this.base.jobs.queue(tx, { kind: EXPIRY_JOB, id, inMs: keepUnused });
      });
      return id;
    } catch (error) {
      await giveUp();
      throw error;
    } finally {
      signal?.removeEventListener("abort", giveUp);
      await stopRenewing();
    }
  }

  /** For a file's owner, or an admin. */
  async delete({ id, owner }: Pick<StoredFile, "id" | "owner">, record?: Recorder): Promise<void> {
    await this.#commit(owner, async (tx) => {
      const file = await this.#lock(tx, id);
      if (await tx.get(`${UNFINISHED_USES} AND file = ? LIMIT 1`, [id])) {
        throw new A2AError("CONFLICT", "A task that uses this file has not ended. Wait for it, or cancel it.");
      }
      await this.#discard(tx, file);
      if (file && file.state !== "gone") record?.(tx, { action: "file.delete", target: id, owner });
    });
  }

  /** Deletes all files of these owners, also those that others' tasks use, and says if some must stay. */
  async erase({ where, values }: OwnerMatch): Promise<string[]> {
    const { db } = this.base;
    let used = 0;
    for (const file of await db.all<StoredFile>(`SELECT id, owner FROM files WHERE ${where}`, values)) {
      await this.delete(file).catch((error) => (isError(error, "CONFLICT") ? used++ : Promise.reject(error)));
    }
    await db.transaction((tx) => tx.run(`DELETE FROM file_quotas WHERE charged = 0 AND ${where}`, values));
    return used === 0 ? [] : [`Tasks that have not ended use ${used} of the files. Wait for them, or cancel them.`];
  }

  /** The job of one file. While a task uses the file there is none, and that task's deletion queues it again. */
  async expire(id: string, signal: AbortSignal): Promise<JobResult | undefined> {
    const { db, config } = this.base;
    const { owner } = (await db.get<StoredFile>("SELECT owner FROM files WHERE id = ?", [id])) ?? {};
    if (owner === undefined) return undefined;
    const fate = await this.#commit(owner, async (tx): Promise<"gone" | JobResult> => {
      const file = await this.#lock(tx, id);
      if (!file || file.state === "gone") return "gone";
      if (await this.#isUsed(tx, id)) return {};
      const { now } = (await tx.get(`SELECT ${db.syntax.now} AS now`)) as { now: number };
      if (file.expires > now) return { againInMs: file.expires - now };
      // Its skill may yet name it.
      const saver = await tx.get("SELECT 1 FROM tasks WHERE id = ? AND phase <> 'ended'", [file.task]);
      if (saver) return { againInMs: config.files.keepUnused };
      await this.#discard(tx, file);
      return "gone";
    });
    if (fate !== "gone") return fate;
    const some = "SELECT start FROM file_chunks WHERE file = ? ORDER BY start LIMIT ?";
    for (let more = true; more; signal.throwIfAborted()) {
      more = await this.#commit(owner, async (tx) => {
        const sql = `DELETE FROM file_chunks WHERE file = ? AND start IN (${some})`;
        if ((await tx.run(sql, [id, id, CHUNKS_DELETED_AT_ONCE])) === CHUNKS_DELETED_AT_ONCE) return true;
        await tx.run("DELETE FROM file_uses WHERE file = ?", [id]);
        await tx.run("DELETE FROM files WHERE id = ?", [id]);
        return false;
      });
    }
    return undefined;
  }

  #commit<T>(owner: string, work: (tx: Transaction) => Promise<T>): Promise<T> {
    return this.#writes.run(owner, () => this.base.db.transaction(work));
  }

  /** A file's row is locked before its owner's quota, and that before its job. */
  #lock(tx: Transaction, id: string): Promise<StoredFile | undefined> {
    return tx.get(`SELECT * FROM files WHERE id = ? ${this.base.db.syntax.forUpdate}`, [id]);
  }

  async #isUsed(tx: Transaction, id: string): Promise<boolean> {
    return (await tx.get("SELECT 1 FROM file_uses WHERE file = ? LIMIT 1", [id])) !== undefined;
  }

  async #open(tx: Transaction, id: string, { owner, name = "", size = 0, by }: NewFile): Promise<void> {
    const { db, jobs } = this.base;
    await tx.run(
      `INSERT INTO files (id, owner, name, state, size, charged, expires, task, place, epoch)
       VALUES (?, ?, ?, 'open', 0, 0, ${db.syntax.now} + ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
      [id, owner, JSON.stringify(name), this.#leaseMs, by?.task ?? null, by?.place ?? null, by?.epoch ?? null],
    );
    await tx.run("INSERT INTO file_quotas (owner, charged) VALUES (?, 0) ON CONFLICT DO NOTHING", [sponsorOf(owner)]);
    await this.#charge(tx, id, size);
    await jobs.queue(tx, { kind: EXPIRY_JOB, id, inMs: this.#leaseMs });
  }

  async #append(tx: Transaction, id: string, start: number, bytes: Buffer): Promise<void> {
    await this.#charge(tx, id, start + bytes.length);
    if (bytes.length === 0) return;
    const sql = "INSERT INTO file_chunks (file, start, bytes) VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
    await tx.run(sql, [id, start, bytes]);
  }

  /** Sees to it that the file counts as `size` at least. One statement checks and adds, so it holds over all nodes. */
  async #charge(tx: Transaction, id: string, size: number): Promise<void> {
    const { maxBytes, quotaBytes } = this.base.config.files;
    if (size > maxBytes) {
      const message = `The file is larger than files.maxBytes (${maxBytes}).`;
      throw new A2AError("BODY_TOO_LARGE", message, { metadata: { limit: "maxBytes" } });
    }
    const file = await this.#lock(tx, id);
    if (!file || file.state === "gone") throw new A2AError("CONFLICT", "The file was given up before it was whole.");
    const more = Math.max(size, Math.min(LEAST_CHARGE, quotaBytes)) - file.charged;
    if (more <= 0) return;
    const sql = "UPDATE file_quotas SET charged = charged + ? WHERE owner = ? AND charged <= ?";
    if ((await tx.run(sql, [more, sponsorOf(file.owner), quotaBytes - more])) === 0) {
      const message =
        `With this file, the key's files would pass files.quotaBytes (${quotaBytes}). ` +
        `List them with GET ${FILES_PATH}, and delete some with DELETE ${FILES_PATH}/{id}. ` +
        "Files of tasks that have ended count until tasks.retention is over, but can be deleted now.";
      throw new A2AError("BODY_TOO_LARGE", message, { metadata: { limit: "quotaBytes" } });
    }
    await tx.run("UPDATE files SET charged = charged + ? WHERE id = ?", [more, id]);
  }

  /** Ends a locked file at once for its readers and its quota, and leaves its chunks to its job. */
  async #discard(tx: Transaction, file: StoredFile | undefined): Promise<void> {
    if (!file || file.state === "gone") return;
    await tx.run("UPDATE files SET state = 'gone' WHERE id = ?", [file.id]);
    await tx.run("UPDATE file_quotas SET charged = charged - ? WHERE owner = ?", [file.charged, sponsorOf(file.owner)]);
    await this.base.jobs.queue(tx, { kind: EXPIRY_JOB, id: file.id, inMs: 0 });
  }

  /** A step that runs again saves its files again. What it saved before goes, unless the log has come to name it. */
  async #discardEarlier(tx: Transaction, { task, place, epoch }: FileSaving["by"]): Promise<void> {
    const earlier = await tx.all<StoredFile>(
      `SELECT * FROM files WHERE task = ? AND place = ? AND epoch <= ? ORDER BY id ${this.base.db.syntax.forUpdate}`,
      [task, place, epoch],
    );
    for (const file of earlier) if (!(await this.#isUsed(tx, file.id))) await this.#discard(tx, file);
  }
}

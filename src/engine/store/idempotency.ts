import { type Effect, locking, type Sql, shardedLock } from "../../db/database.js";
import { A2AError } from "../../protocol/errors.js";
import { digestOf } from "../../protocol/ids.js";

interface IdempotentRequest {
  digest: string;
  fingerprint: string;
  task: string;
  /** The entry with which the task took the request. */
  seq: number;
}

export function claimIdempotencyKey({ digest, fingerprint, task, seq }: IdempotentRequest, refusal?: A2AError): Effect {
  return locking(shardedLock("idempotency", digest), async (tx) => {
    const insert =
      "INSERT INTO idempotency_keys (digest, fingerprint, task, seq) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
    if ((await tx.run(insert, [digest, fingerprint, task, seq])) > 0) return;
    throw refusal ?? new A2AError("CONFLICT", "This Idempotency-Key has been used already.");
  });
}

export function findIdempotentRequest(sql: Sql, digest: string): Promise<IdempotentRequest | undefined> {
  return sql.get("SELECT * FROM idempotency_keys WHERE digest = ?", [digest]);
}

/** Each retry takes over the keys of the task before it, so this one names the latest for as long as that is kept. */
export const keyOfRetry = (id: string): string => digestOf(["retry of", id]);

/** The id of the last retry of a task, which may itself have been deleted, or else its own. */
export async function latestOf(sql: Sql, id: string): Promise<string> {
  return (await findIdempotentRequest(sql, keyOfRetry(id)))?.task ?? id;
}

// An exchange is one request and its reply. Its row holds only digests, by which a later request finds it: as the
// turn before its own, or as itself, sent again.

import { setTimeout as sleep } from "node:timers/promises";
import { type Database, type Effect, locking, type Sql, shardedLock } from "../../db/database.js";
import { A2AError, invalidField } from "../../protocol/errors.js";

/** Longer than the ten minutes that OpenAI's clients wait before they try again. */
const REPEAT_WITHIN_MS = 15 * 60_000;
/** That a reply has been delivered is stored just after its client has it, and that client may be quick. */
const DELIVERY = { looks: 20, pauseMs: 25 };
const MOST_CANDIDATES = 100;

export interface Tokens {
  input: number;
  output: number;
}

export interface Exchange {
  id: string;
  task: string;
  /** Of the request as it was sent. */
  fingerprint: string;
  /** Of its `Idempotency-Key`. */
  idempotency: string | null;
  /** Of the request's messages, without the system prompt. */
  asked: string;
  /** The marks of the conversation's last messages, with those that its client has dropped. A space parts them. */
  trail: string;
  /** Its message was not used, since it came for a question that had closed. */
  late: number;
  /** The reply is what the task's log has after the first of these entries, up to the second. */
  after_seq: number;
  last_seq: number | null;
  /** Of the reply's text. */
  reply: string | null;
  /** The id of the question with which the reply ends. */
  question: string | null;
  /** The task's `Tokens` as JSON, before the request and with the reply. */
  tokens_before: string;
  tokens: string | null;
  /** The conversation has gone on from it, so to go on from it again is to branch. */
  followed: number;
  delivered: number;
  /** The node to which its client is connected. */
  node: string | null;
  /** How many requests like it have since been told to try again, and have not yet. */
  refused: number;
  created: number;
  touched: number;
}

/** What decides whether a request repeats another. */
export interface Attempt extends Pick<Exchange, "fingerprint" | "idempotency"> {
  /** Of the agent and the owner. */
  scope: string;
  /** How many attempts came before it, if its client says. */
  retries: number | undefined;
  /** The exchange whose reply its connection waits for. */
  holds?: string;
  closed: boolean;
}

export type NewExchange = Pick<Exchange, "id" | "task" | "asked" | "trail" | "late" | "after_seq" | "tokens_before">;

/** Another request has come first, so this one must be looked at again. */
export const OVERTAKEN: A2AError = new A2AError("CONFLICT", "Another request has changed this conversation.");

const lockOf = ({ scope }: Attempt): string => shardedLock("chat", scope);

export class Exchanges {
  /** The open connections of this node. Its rows learn of a closed one a moment later. */
  readonly #connections = new Map<string, Set<Attempt>>();

  constructor(
    private readonly db: Database,
    private readonly node: string,
  ) {}

  get(id: string): Promise<Exchange | undefined> {
    return this.db.get("SELECT * FROM chat_exchanges WHERE id = ?", [id]);
  }

  /** Those with these very messages, and with this reply if one is given. The newest that is not followed is first. */
  withMessages(asked: string, reply: string | undefined, limit: number): Promise<Exchange[]> {
    return this.db.all(
      `SELECT * FROM chat_exchanges WHERE asked = ? ${reply ? "AND reply = ?" : ""}
       ORDER BY followed, id DESC LIMIT ${limit}`,
      reply ? [asked, reply] : [asked],
    );
  }

  /** Newest first. */
  withReply(reply: string): Promise<Exchange[]> {
    return this.db.all(`SELECT * FROM chat_exchanges WHERE reply = ? ORDER BY id DESC LIMIT ${MOST_CANDIDATES}`, [
      reply,
    ]);
  }

  /** Gives the exchange that the attempt repeats, if any, and takes over its reply. */
  async rejoin(attempt: Attempt): Promise<Exchange | undefined> {
    const { db } = this;
    let found = await this.#repeated(db, attempt);
    const unmarked = attempt.retries === undefined && attempt.idempotency === null;
    for (let looks = 0; unmarked && found?.reply && found.node && looks < DELIVERY.looks; looks++) {
      await sleep(DELIVERY.pauseMs);
      found = await this.#repeated(db, attempt);
    }
    if (!found) return undefined;
    const repeated = await db.transaction(async (tx) => {
      await tx.lock(lockOf(attempt));
      const exchange = await this.#repeated(tx, attempt);
      if (!exchange || exchange.fingerprint !== attempt.fingerprint) return exchange;
      this.#hold(attempt, exchange.id);
      tx.write("UPDATE chat_exchanges SET node = ?, touched = ? WHERE id = ?", [
        this.node,
        db.clock.now(),
        exchange.id,
      ]);
      return exchange;
    });
    if (!repeated || repeated.fingerprint === attempt.fingerprint) return repeated;
    throw invalidField("Idempotency-Key", "This key was used for another request. Use a new key for each request");
  }

  /** Stores the attempt as a new exchange, which may go on from another. It fails with `OVERTAKEN`. */
  begin(attempt: Attempt, exchange: NewExchange, follows: Exchange | undefined): Effect {
    const { fingerprint, idempotency, retries } = attempt;
    const follow = "UPDATE chat_exchanges SET followed = 1 WHERE id = ? AND followed = 0";
    return locking(lockOf(attempt), async (tx) => {
      this.#hold(attempt, undefined);
      // Its client may have tried again already, and the first attempt would not know that one for its own.
      if (attempt.closed || (await this.#repeated(tx, attempt))) throw OVERTAKEN;
      if (follows && (await tx.run(follow, [follows.id])) === 0) throw OVERTAKEN;
      const refused = retries ? Math.max(0, ((await this.#newest(tx, attempt))?.refused ?? 0) - 1) : 0;
      const now = this.db.clock.now();
      const row = { ...exchange, fingerprint, idempotency, refused, node: this.node, created: now, touched: now };
      tx.insertMany("chat_exchanges", Object.keys(row) as (keyof typeof row)[], [row]);
      this.#hold(attempt, exchange.id);
    });
  }

  /** A first attempt has been told to try again. Its retry must not be taken for that of an earlier request like it. */
  async noteRefusal(attempt: Attempt): Promise<void> {
    const newest = attempt.retries === 0 && !attempt.holds && (await this.#newest(this.db, attempt));
    if (!newest || (await this.#repeated(this.db, attempt))) return;
    await this.db.transaction((tx) =>
      tx.run("UPDATE chat_exchanges SET refused = refused + 1 WHERE id = ?", [newest.id]),
    );
  }

  /** Must be on disk before the client has the reply's end, since its next request may come at once, to any node. */
  async conclude(id: string, end: Pick<Exchange, "last_seq" | "reply" | "question">, tokens: Tokens): Promise<void> {
    const update = "UPDATE chat_exchanges SET last_seq = ?, reply = ?, question = ?, tokens = ? WHERE id = ?";
    await this.db.transaction((tx) =>
      tx.run(update, [end.last_seq, end.reply, end.question, JSON.stringify(tokens), id]),
    );
  }

  /** The attempt's connection has closed. */
  async leave(attempt: Attempt, delivered: boolean): Promise<void> {
    const { db, node } = this;
    const id = attempt.holds;
    attempt.closed = true;
    if (id === undefined) return;
    // One that has been delivered must not look dropped meanwhile.
    if (!delivered) this.#hold(attempt, undefined);
    if (!delivered && this.#connections.has(id)) return;
    const update = delivered
      ? "UPDATE chat_exchanges SET node = nullif(node, ?), touched = ?, delivered = 1 WHERE id = ?"
      : "UPDATE chat_exchanges SET node = nullif(node, ?), touched = ? WHERE id = ?";
    const storing = db.transaction(async (tx) => {
      // Whoever holds the lock sees the row and its connections agree.
      await tx.lock(lockOf(attempt));
      tx.write(update, [node, db.clock.now(), id]);
    });
    await storing.finally(() => this.#hold(attempt, undefined));
  }

  #hold(attempt: Attempt, id: string | undefined): void {
    const { holds = "" } = attempt;
    const before = this.#connections.get(holds);
    if (before?.delete(attempt) && before.size === 0) this.#connections.delete(holds);
    attempt.holds = attempt.closed ? undefined : id;
    if (attempt.holds)
      this.#connections.set(attempt.holds, (this.#connections.get(attempt.holds) ?? new Set()).add(attempt));
  }

  #newest(sql: Sql, { fingerprint }: Attempt): Promise<Exchange | undefined> {
    return sql.get("SELECT * FROM chat_exchanges WHERE fingerprint = ? ORDER BY id DESC LIMIT 1", [fingerprint]);
  }

  /** The rule that docs/reference/openai.md gives under "Retries". */
  async #repeated(sql: Sql, attempt: Attempt): Promise<Exchange | undefined> {
    const { fingerprint, idempotency, retries } = attempt;
    if (idempotency !== null) return sql.get("SELECT * FROM chat_exchanges WHERE idempotency = ?", [idempotency]);
    const { clock, shared, syntax } = this.db;
    const since = clock.now() - REPEAT_WITHIN_MS;
    const undelivered = await sql.all<Exchange & { lease: number | null }>(
      `SELECT chat.*, (SELECT expires FROM nodes WHERE id = chat.node AND expires > ${syntax.now}) AS lease
       FROM chat_exchanges AS chat JOIN tasks ON tasks.id = chat.task
       WHERE fingerprint = ? AND delivered = 0 AND followed = 0 AND (touched > ? OR updated > ? OR phase <> 'ended')
       ORDER BY chat.node IS NULL DESC, chat.id DESC LIMIT ${MOST_CANDIDATES}`,
      [fingerprint, since, since],
    );
    const dropped = undelivered.find(({ id, node, lease }) =>
      node === this.node ? !this.#connections.has(id) : !(shared && lease),
    );
    // A count of 0 is no proof of a first attempt: LangChain, for one, does its own retries over OpenAI's client.
    if (dropped || retries === 0) return dropped;
    // A connection can be dead without this server knowing.
    if (retries === undefined) return undelivered[0];
    const newest = await this.#newest(sql, attempt);
    if (!newest || newest.refused > 0) return undefined;
    return undelivered[0] ?? (newest.touched > since && !newest.followed ? newest : undefined);
  }
}

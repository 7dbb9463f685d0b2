import { isDeepStrictEqual as same } from "node:util";
import { replyFrom, said, stateOf } from "../../engine/contract/store.js";
import { replyOf } from "../../support/server.js";
import { type Account, hasEnded } from "./callers.js";
import { PRICE } from "./cluster.js";

export interface Evidence {
  accounts: Account[];
  /** Each task that its owner's list shows at the end, with its whole stream. */
  stored: Map<string, { owner: string; task; log }>;
  /** The bodies that the webhook got, by task. */
  pushed: Map<string, unknown[]>;
  /** The tasks whose handlers were still at work when all was over. */
  stillWorking: Set<string>;
  audit: { ok: boolean; openReservations: number };
  /** What each key's account has spent. */
  spent: Map<string, number>;
}

function wholeReply({ steps, ask }: Account["plan"]["data"]) {
  return Array.from({ length: steps }, (_, n) => `<${n}>${n === 0 && ask ? "yes" : ""}`).join("");
}

function* checkTask({ plan, id, views, canceled, strangerGot }: Account, { stored, pushed, stillWorking }: Evidence) {
  if (!stored.has(id)) return yield [1, "was acknowledged and is gone"];
  const { owner, task, log } = stored.get(id);
  const events = log.map(({ seq, ...event }) => event);
  const bodies = (pushed.get(id) ?? []).filter((body) => !body.task);
  if (!views.every((view) => view.slice(1).every((event) => log.some((kept) => same(kept, event)))))
    yield [1, "told an event that is not stored"];
  if (!bodies.every((body) => events.some((kept) => same(kept, body)))) yield [1, "pushed an event that is not stored"];

  if (!hasEnded(task)) return yield [2, `is still ${stateOf(task)}`];
  const excuse = plan.skill === "fragile" ? /not resumable/ : /crashed 3 times/;
  if (stateOf(task) === "FAILED" && !excuse.test(said(task))) yield [2, `failed: ${said(task)}`];

  if (log.filter(({ statusUpdate }) => statusUpdate && hasEnded(statusUpdate)).length !== 1)
    yield [3, "has not one final state"];
  if (plan.webhook && !events.every((kept) => bodies.some((body) => same(kept, body))))
    yield [3, "has an event that was never pushed"];
  if (stateOf(task) === "COMPLETED" && replyOf(task) !== wholeReply(plan.data))
    yield [3, `has the output ${replyOf(task)}`];
  for (const [first, ...rest] of views.filter((view) => view.length > 0)) {
    if (
      !same(
        rest,
        log.filter(({ seq }) => seq > first.seq),
      )
    )
      yield [3, "showed an observer another history"];
    if (replyFrom([first, ...rest]) !== (replyOf(task) ?? "")) yield [3, "showed an observer other output"];
  }

  if (canceled && !same(canceled, task)) yield [4, "changed after its cancel"];
  if (stateOf(task) === "CANCELED" && stillWorking.has(id)) yield [4, "is canceled and still at work"];

  if (owner !== plan.owner || (strangerGot ?? -32001) !== -32001) yield [5, "was seen by a stranger"];
}

/** Each broken promise of docs/architecture.md, by its number. */
export function check(evidence: Evidence): { promise: number; what: string }[] {
  const { accounts, stored, audit, spent } = evidence;
  const broken = accounts.flatMap((account) =>
    account.id
      ? [...checkTask(account, evidence)].map(([promise, what]) => ({ promise, what: `Task ${account.id} ${what}` }))
      : { promise: 2, what: `${account.plan.name} was never taken` },
  );
  const told = new Set(accounts.map(({ id }) => id));
  for (const id of stored.keys()) if (!told.has(id)) broken.push({ promise: 3, what: `Task ${id} doubles a request` });

  if (!audit.ok || audit.openReservations > 0)
    broken.push({ promise: 7, what: `The audit says ${JSON.stringify(audit)}` });
  const pays = ({ task }) => stateOf(task) === "COMPLETED" || (stateOf(task) === "CANCELED" && task.artifacts);
  for (const [key, amount] of spent) {
    const due = [...stored.values()].filter((one) => one.owner === key && pays(one)).length;
    if (Math.round(amount / PRICE) !== due) broken.push({ promise: 7, what: `A key paid ${amount} for ${due} tasks` });
  }
  return broken;
}

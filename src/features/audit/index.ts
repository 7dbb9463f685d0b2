import { z } from "zod";
import type { Owners } from "../../access/owners.js";
import type { Call, TaskHook } from "../../agents/call.js";
import type { Effect } from "../../db/database.js";
import { detailsOf } from "../../engine/types.js";
import { type Act, actorOf } from "../../protocol/audit.js";
import { positiveDuration } from "../../protocol/duration.js";
import { isObject } from "../../protocol/json.js";
import type { Message } from "../../protocol/types.js";
import type { Base, Feature } from "../feature.js";
import { AuditLog } from "./log.js";
import type { AuditSearch } from "./search.js";

const EXPIRY_JOB = "audit-expiry";

export const auditFields = { audit: z.strictObject({ retention: positiveDuration.prefault("365d") }).prefault({}) };

export interface AuditFeature extends Feature {
  log: AuditLog;
  search(): Promise<AuditSearch>;
}

const VERDICT = /^\s{0,9}(yes|no|allow|deny|approved?|reject(?:ed)?)[.!]?\s{0,9}$/i;

/** Only an answer that is a bare yes or no is noted, since any other is the task's content. */
function verdictIn({ parts }: Message): string | undefined {
  const { text = "", data } = (parts.length === 1 && parts[0]) || {};
  const flag = isObject(data) ? (data.approved ?? data.allow) : undefined;
  if (typeof flag === "boolean") return flag ? "yes" : "no";
  return VERDICT.exec(text)?.[1]?.toLowerCase();
}

/** Every binding's messages pass here, so none of them has to know of the log. */
function messagesHook(log: AuditLog): TaskHook {
  function recording({ caller, answerer = caller, parent, peer }: Call, act: Act): Effect {
    const actor = actorOf(answerer, parent ? "task" : (peer?.via ?? "a2a"), peer?.address());
    return async (tx) => log.recorder(actor)(tx, act);
  }
  return {
    name: "audit",
    admit({ call, taskId, answers, retryOf }) {
      const { account } = call;
      // An admin may have another's account pay for a task. Its children and retries only inherit that.
      if (account === undefined || !call.caller.admin || answers || call.parent || retryOf) return undefined;
      return recording(call, { action: "task.send", target: taskId, owner: call.caller.id, details: { account } });
    },
    answered(call, row, answer) {
      const { messageId: question, approvers, audit } = detailsOf(row).question ?? {};
      const { id, roles } = call.answerer ?? call.caller;
      if (!approvers && !audit && id === row.owner) return undefined;
      const details = { said: verdictIn(answer), from: approvers?.from, roles, question, parent: call.parent };
      return recording(call, { action: "task.answer", target: row.id, owner: row.owner, details });
    },
  };
}

/** Who changed, approved or read what. An erasure leaves its records, which would otherwise be a way to hide them. */
export function auditFeature(
  { config, db, jobs, log, registry }: Base<typeof auditFields>,
  owners: Owners,
): AuditFeature {
  const auditLog = new AuditLog(db, log);
  const search = async (): Promise<AuditSearch> => new (await import("./search.js")).AuditSearch(db, owners, registry);
  return {
    log: auditLog,
    search,
    hook: messagesHook(auditLog),
    jobs: { [EXPIRY_JOB]: { atOnce: 1, run: () => auditLog.expire(config.audit.retention) } },
    apiRoutes: async (app) => (await import("./search.js")).auditRoute(app, await search()),
    async start() {
      // A full disk must not keep the server from starting. The job never ends, so an earlier start has mostly left it.
      await db
        .transaction((tx) => jobs.queue(tx, { kind: EXPIRY_JOB, id: "", inMs: 0 }))
        .catch((err) => log.debug({ err }, "The audit log's expiry could not be queued"));
      return async () => {};
    },
  };
}

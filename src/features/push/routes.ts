import { z } from "zod";
import type { Vault } from "../../db/vault.js";
import { A2AError } from "../../protocol/errors.js";
import { isoTime } from "../../protocol/json.js";
import { describedUnder, paged, pageSize } from "../../server/admin/route-schemas.js";
import { storedId } from "../../server/admin/task-filter.js";
import type { Api } from "../../server/context.js";
import { type Delivery, delivery, type FailingEndpoints, failingEndpoints, type Webhook, webhook } from "./shapes.js";
import type { DeliveryRow, Receiver, WebhookStanding, WebhookStore } from "./webhook-store.js";

const MOST_FAILING = 1000;

function urlOf(sealed: string, vault: Vault): string {
  const { origin, pathname } = new URL(vault.open<Receiver>(sealed).url);
  return origin + pathname;
}

function showDelivery(row: DeliveryRow, vault: Vault): Delivery {
  const { id, task, name, sealed, version, seq, state, attempts, queued, tried, due, error } = row;
  return {
    id,
    taskId: task,
    configId: JSON.parse(name),
    url: urlOf(sealed, vault),
    version,
    seq,
    state,
    attempts,
    queuedAt: isoTime(queued),
    lastAttemptAt: isoTime(tried),
    nextAttemptAt: state === "pending" && due !== null ? isoTime(Math.max(due, queued)) : null,
    lastError: error,
  };
}

function showWebhook(standing: WebhookStanding, vault: Vault): Webhook {
  const { id, task, name, sealed, delivered, pending, failed, error, tried, due } = standing;
  return {
    id,
    taskId: task,
    configId: JSON.parse(name),
    url: urlOf(sealed, vault),
    delivered,
    pending,
    failed,
    lastError: error,
    lastErrorAt: isoTime(tried),
    nextAttemptAt: pending > 0 ? isoTime(due) : null,
  };
}

/** Each task has webhooks of its own, so one receiver that is down makes many fail. */
function byEndpoint(failing: readonly WebhookStanding[], vault: Vault): FailingEndpoints["endpoints"] {
  const endpoints = new Map<string, FailingEndpoints["endpoints"][number]>();
  for (const one of [...failing].sort((a, b) => (b.tried ?? 0) - (a.tried ?? 0))) {
    const { endpoint: id, sealed, task: taskId, error: lastError, tried } = one;
    const endpoint = endpoints.get(id) ?? {
      ...{ id, url: urlOf(sealed, vault), webhooks: 0, owed: 0 },
      ...{ taskId, lastError, lastErrorAt: isoTime(tried) },
    };
    endpoint.webhooks += 1;
    endpoint.owed += one.pending + one.failed;
    endpoints.set(id, endpoint);
  }
  return [...endpoints.values()].sort((a, b) => b.owed - a.owed || (a.id < b.id ? -1 : 1));
}

const described = describedUnder("deliveries");
const deliveryId = z.coerce.number().int().positive();
const failingFilter = z.strictObject({
  agent: storedId.optional().describe("Only the webhooks of its tasks"),
  endpoint: storedId.optional().describe("The id of one of the failing endpoints"),
});
const queued = z.object({ queued: z.number().describe("How many deliveries were owed") });

/** The outbox as an operator sees it. */
export function deliveryRoutes(app: Api, store: WebhookStore, vault: Vault): void {
  app.get(
    "/deliveries",
    described(
      "List push deliveries, newest first",
      {
        querystring: z.object({
          taskId: z.guid().optional(),
          state: delivery.shape.state.optional(),
          pageSize,
          pageToken: deliveryId.optional(),
        }),
      },
      z.object({ deliveries: z.array(delivery), nextPageToken: z.string() }),
    ),
    async ({ query: { taskId, state, pageSize, pageToken } }) => {
      const found = await store.listDeliveries({ task: taskId, state, before: pageToken, limit: pageSize + 1 });
      const [page, nextPageToken] = paged(found, pageSize, "id");
      return { deliveries: page.map((row) => showDelivery(row, vault)), nextPageToken };
    },
  );

  app.post(
    "/deliveries/:id/resend",
    described("Send a delivery again, whatever became of it", { params: z.object({ id: deliveryId }) }, delivery),
    async ({ params: { id }, record }) => {
      const row = await store.requeueDelivery(id, record);
      if (!row) throw new A2AError("NOT_FOUND", `There is no delivery ${id}.`);
      return showDelivery(row, vault);
    },
  );

  app.get(
    "/webhooks",
    described(
      "List a task's webhooks, with how their deliveries stand",
      { querystring: z.object({ taskId: storedId }) },
      z.object({ webhooks: z.array(webhook) }),
    ),
    async ({ query }) => ({ webhooks: (await store.standingsOf(query.taskId)).map((one) => showWebhook(one, vault)) }),
  );

  app.post(
    "/webhooks/:id/resend",
    described("Send all that a webhook is owed, now", { params: z.object({ id: storedId }) }, queued),
    async ({ params: { id }, record }) => {
      const queued = await store.requeueOwed(id, record);
      if (queued === undefined) throw new A2AError("NOT_FOUND", `There is no webhook ${id}.`);
      return { queued };
    },
  );

  app.get(
    "/webhooks/failing",
    described("List the endpoints whose webhooks fail", { querystring: failingFilter }, failingEndpoints),
    async ({ query }) => {
      const failing = await store.failing(query, MOST_FAILING + 1);
      return { endpoints: byEndpoint(failing.slice(0, MOST_FAILING), vault), more: failing.length > MOST_FAILING };
    },
  );

  app.post(
    "/webhooks/failing/resend",
    described("Send all that the failing webhooks are owed, now", { querystring: failingFilter }, queued),
    async ({ query, record }) => ({ queued: await store.requeueFailing(query, record) }),
  );
}

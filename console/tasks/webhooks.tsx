// What webhooks are owed, and the button that sends it: of one task, and of all that fail.

import type { VNode } from "preact";
import { path, withQuery } from "../api/client.js";
import { useAction, useResource } from "../api/resource.js";
import type { FailingEndpoints, Webhook } from "../api/shapes.js";
import { useSession } from "../shell/session.js";
import { count, duration, plural, sentenceCase } from "../ui/format.js";
import { Ago, Badge, Problem, type Tone } from "../ui/notices.js";
import { Card } from "../ui/page.js";

const ENDPOINTS_SHOWN = 5;

function Resend({ route, children }: { route: string; children: string }): VNode {
  const { client } = useSession();
  const action = useAction();
  const resend = (): void => action.run(() => client.send("POST", route));
  return (
    <>
      <button type="button" class="small" aria-busy={action.busy} onClick={resend}>
        {children}
      </button>
      <Problem error={action.error} />
    </>
  );
}

function LastError({ lastError, lastErrorAt }: Pick<Webhook, "lastError" | "lastErrorAt">): VNode | null {
  if (!lastError || !lastErrorAt) return null;
  return (
    <p class="last-error">
      {lastError}{" "}
      <small>
        <Ago time={lastErrorAt} />
      </small>
    </p>
  );
}

function badgeOf({ delivered, pending, failed, lastError }: Webhook): [Tone, string] {
  if (pending > 0) return lastError ? ["warn", "Failing"] : ["busy", "Sending"];
  if (failed > 0) return ["bad", "Given up"];
  return delivered > 0 ? ["good", "Delivered"] : ["plain", "Nothing sent"];
}

function WebhookRow({ webhook }: { webhook: Webhook }): VNode {
  const { id, url, delivered, pending, failed, lastError, nextAttemptAt } = webhook;
  const [tone, label] = badgeOf(webhook);
  const left = nextAttemptAt ? Date.parse(nextAttemptAt) - Date.now() : 0;
  const notes = [
    `${count(delivered)} of ${plural(delivered + pending + failed, "event")} delivered`,
    pending > 0 && failed > 0 && `${count(failed)} given up`,
    lastError && left >= 1000 && `next try in ${duration(left)}`,
  ];
  return (
    <li class="webhook">
      <div class="row between">
        <b>{url}</b>
        <Badge tone={tone}>{label}</Badge>
      </div>
      <LastError {...webhook} />
      <div class="row between wrap">
        <small>{notes.filter(Boolean).join(" · ")}</small>
        {lastError && <Resend route={path`/webhooks/${id}/resend`}>{`Send ${count(pending + failed)} now`}</Resend>}
      </div>
    </li>
  );
}

export function TaskWebhooks({ webhooks }: { webhooks: readonly Webhook[] }): VNode | null {
  if (webhooks.length === 0) return null;
  return (
    <Card title="Webhooks" flush>
      <ul class="list">
        {webhooks.map((webhook) => (
          <WebhookRow key={webhook.id} webhook={webhook} />
        ))}
      </ul>
    </Card>
  );
}

/** Of one agent's tasks, or of all. Nothing, while none fails. */
export function FailingWebhooks({ agent }: { agent: string }): VNode | null {
  const { data, stale } = useResource<FailingEndpoints>(withQuery("/webhooks/failing", { agent }));
  if (!data || stale || data.endpoints.length === 0) return null;
  const { endpoints, more } = data;
  const routeOf = (endpoint?: string): string => withQuery("/webhooks/failing/resend", { agent, endpoint });
  const atLeast = more ? "at least " : "";
  const others = endpoints.length - ENDPOINTS_SHOWN;
  return (
    <Card
      title="Failing webhooks"
      aside={endpoints.length > 1 && <Resend route={routeOf()}>Send all now</Resend>}
      flush
    >
      <ul class="list">
        {endpoints.slice(0, ENDPOINTS_SHOWN).map((endpoint) => (
          <li key={endpoint.id} class="webhook">
            <b>{endpoint.url}</b>
            <LastError {...endpoint} />
            <div class="row between wrap">
              <small>
                {sentenceCase(atLeast + plural(endpoint.owed, "event"))} owed to {plural(endpoint.webhooks, "webhook")}{" "}
                · <a href={path`tasks/${endpoint.taskId}`}>Latest task</a>
              </small>
              <Resend route={routeOf(endpoint.id)}>{more ? "Send now" : `Send ${count(endpoint.owed)} now`}</Resend>
            </div>
          </li>
        ))}
        {others > 0 && <li class="muted">And {atLeast + plural(others, "other endpoint")}</li>}
      </ul>
    </Card>
  );
}

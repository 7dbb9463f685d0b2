import type { VNode } from "preact";
import { useResource } from "../api/resource.js";
import type { Provider, Providers } from "../api/shapes.js";
import { compact, duration, plural, sentenceCase } from "../ui/format.js";
import { Badge, Empty, Loaded, type Tone } from "../ui/notices.js";
import { Card } from "../ui/page.js";

const HEALTH: Record<Provider["state"], [Tone, string]> = {
  healthy: ["good", "Healthy"],
  resting: ["warn", "Resting"],
  "half-open": ["warn", "Recovering"],
  open: ["bad", "Failing"],
};

function ProviderHealth({ provider }: { provider: Provider }): VNode {
  const { id, state, models, retryAfterMs, p95FirstTokenMs, quotas } = provider;
  const [tone, label] = HEALTH[state];
  const notes = [
    models.length > 0 && plural(models.length, "model"),
    ...models
      .filter((model) => state === "healthy" && model.state !== "healthy")
      .map((model) => `${model.id} is ${HEALTH[model.state][1].toLowerCase()}`),
    p95FirstTokenMs !== null && `first token p95 ${duration(p95FirstTokenMs)}`,
    retryAfterMs && `next try in ${duration(retryAfterMs)}`,
  ];
  return (
    <li>
      <div class="row between">
        <div class="clip">
          <b>{id}</b> <small>{notes.filter(Boolean).join(" · ")}</small>
        </div>
        <Badge tone={tone}>{label}</Badge>
      </div>
      {quotas.map(({ name, used, limit }) => (
        <label key={name} class="quota">
          <span>{sentenceCase(name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`))}</span>
          <progress class={used >= limit * 0.9 ? "bad" : "busy"} value={used} max={limit} />
          <span>
            {compact(used)} of {compact(limit)}
          </span>
        </label>
      ))}
    </li>
  );
}

export function ProviderCard(): VNode {
  return (
    <Card title="Providers" flush>
      <Loaded of={useResource<Providers>("/providers")}>
        {({ providers }) =>
          providers.length === 0 ? (
            <Empty title="No model providers">
              Add one under <code>providers</code> in errand.yaml, and agents can use its models.
            </Empty>
          ) : (
            <ul class="list">
              {providers.map((provider) => (
                <ProviderHealth key={provider.id} provider={provider} />
              ))}
            </ul>
          )
        }
      </Loaded>
    </Card>
  );
}

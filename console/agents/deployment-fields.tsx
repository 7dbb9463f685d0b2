// The form of an llm agent: what its fields show, and the request that their edits make.

import type { VNode } from "preact";
import { useResource } from "../api/resource.js";
import type { Deployment, Providers } from "../api/shapes.js";
import { ChoiceField, Field, NumberField, type Values } from "../ui/form.js";
import { Card } from "../ui/page.js";
import { useAgents } from "./agent.js";
import { PriceFields, shownPrice, typedPrice } from "./price-fields.js";

const TOOL = { name: "find_order", executionType: "webhook", webhookUrl: "https://…" };
const SCHEMA = { type: "object", properties: { total: { type: "number" } } };
const OPTIONS = { openai: { reasoningEffort: "low" } };
const CONNECTION = { name: "crm", endpoint: "https://…/mcp", default_permission: "ask" };

const QUESTIONS = [
  ["no", "Never asks"],
  ["yes", "May ask"],
] as const;

const WHEN_BUSY = [
  ["refuse", "Refuse it"],
  ["queue", "Queue it"],
] as const;

const written = (value: object | undefined): string => (value ? JSON.stringify(value, null, 2) : "");
const listed = (items: unknown[] | undefined): string => written(items?.length ? items : undefined);

type Rewritten = "ask_user" | "when_busy" | "output_schema" | "provider_options" | "tools" | "mcp_connections";

/** What each control shows, by its name. */
function shownOf({
  agent,
  tools,
  mcp_connections,
}: Deployment): Omit<Deployment["agent"], Rewritten> & Record<Rewritten, string> {
  return {
    ...agent,
    ...shownPrice(agent.pricing),
    ask_user: agent.ask_user ? "yes" : "no",
    when_busy: agent.when_busy ?? "refuse",
    output_schema: written(agent.output_schema),
    provider_options: written(agent.provider_options),
    tools: listed(tools),
    mcp_connections: listed(mcp_connections),
  };
}

/** Only what was edited, over what is stored now: the rest may have no field here, or have changed meanwhile. */
export function withEdits(current: Deployment, values: Values): Deployment {
  const { text, number, json, edited } = values;
  values.requireSeen(shownOf(current));
  const settings = edited({
    name: text("name"),
    description: text("description"),
    model: text("model"),
    system_prompt: text("system_prompt"),
    max_steps: number("max_steps"),
    history_limit: number("history_limit"),
    temperature: number("temperature"),
    ask_user: text("ask_user") === "yes",
    when_busy: text("when_busy"),
    output_schema: json("output_schema"),
    provider_options: json("provider_options"),
    pricing: typedPrice(values),
  });
  const lists = edited({ tools: json("tools") ?? [], mcp_connections: json("mcp_connections") ?? [] });
  // The server checks what was typed.
  return { ...current, ...lists, agent: { ...current.agent, ...settings } } as Deployment;
}

function ModelField({ model }: { model: string }): VNode {
  const { providers, combos = [] } = useResource<Providers>("/providers").data ?? {};
  const models = providers?.flatMap((provider) => provider.models.map(({ id }) => `${provider.id}/${id}`)) ?? [];
  const hint =
    providers?.length === 0
      ? "This server has no models yet. Add one under providers in errand.yaml."
      : "A provider's model, a combo, or auto to let the router choose.";
  return (
    <Field label="Model" hint={hint}>
      <input name="model" list="models" defaultValue={model} required autocomplete="off" />
      <datalist id="models">
        {["auto", ...combos.map(({ id }) => id), ...models].map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </Field>
  );
}

interface JsonProps {
  label: string;
  name: string;
  hint: string;
  value: string;
  example: object;
}

function JsonField({ label, name, hint, value, example }: JsonProps): VNode {
  return (
    <Field label={label} hint={hint}>
      <textarea name={name} class="mono" rows={3} defaultValue={value} placeholder={JSON.stringify(example)} />
    </Field>
  );
}

/** The JSON has only their ids. */
function CalledAgents({ tools = [] }: Pick<Deployment, "tools">): VNode {
  const { nameOf } = useAgents();
  return (
    <>
      {tools.map(
        (tool) =>
          tool.executionType === "agent" && (
            <small key={tool.name}>
              <code>{tool.name}</code> calls {nameOf(tool.agentId)}.
            </small>
          ),
      )}
    </>
  );
}

export function DeploymentFields({ deployment, secret }: { deployment: Deployment; secret?: VNode }): VNode {
  const shown = shownOf(deployment);
  return (
    <>
      <Card title="Agent">
        <div class="stack">
          <div class="fields">
            <Field label="Name">
              <input name="name" defaultValue={shown.name} required autocomplete="off" />
            </Field>
            <ModelField model={shown.model} />
          </div>
          <Field label="Description" hint="Callers read this on the agent's public card.">
            <textarea name="description" rows={2} defaultValue={shown.description} />
          </Field>
          <Field label="System prompt">
            <textarea name="system_prompt" rows={7} defaultValue={shown.system_prompt} />
          </Field>
          <div class="fields">
            <NumberField
              label="Step limit"
              hint="Model calls for one task"
              name="max_steps"
              value={shown.max_steps}
              min={1}
            />
            <NumberField
              label="History"
              hint="Earlier messages that the model sees"
              name="history_limit"
              value={shown.history_limit}
            />
            <NumberField label="Temperature" name="temperature" value={shown.temperature} fractional />
          </div>
        </div>
      </Card>
      <Card title="Price">
        <PriceFields pricing={shown.pricing} />
      </Card>
      <Card title="Replies">
        <div class="stack">
          <div class="fields">
            <ChoiceField
              label="Questions"
              hint="Whether the model may ask the caller for what it lacks"
              name="ask_user"
              value={shown.ask_user}
              options={QUESTIONS}
            />
            <ChoiceField
              label="When busy"
              hint="For a message that comes while its conversation has a turn running"
              name="when_busy"
              value={shown.when_busy}
              options={WHEN_BUSY}
            />
          </div>
          <JsonField
            label="Output schema"
            hint="A JSON Schema. The reply is then data that fits it, and not text."
            name="output_schema"
            value={shown.output_schema}
            example={SCHEMA}
          />
          <JsonField
            label="Provider options"
            hint="JSON that is passed to the model's vendor, under that vendor's name."
            name="provider_options"
            value={shown.provider_options}
            example={OPTIONS}
          />
        </div>
      </Card>
      <Card title="Tools" aside={secret}>
        <div class="stack">
          <div class="stack tight">
            <JsonField
              label="Webhooks and agents"
              hint="A JSON list. A tool of the type agent has an agentId in place of a URL, and may name a skill."
              name="tools"
              value={shown.tools}
              example={[TOOL]}
            />
            <CalledAgents tools={deployment.tools} />
          </div>
          <JsonField
            label="MCP servers"
            hint="A JSON list. In both lists, leave ******** as it is to keep a stored secret."
            name="mcp_connections"
            value={shown.mcp_connections}
            example={[CONNECTION]}
          />
        </div>
      </Card>
    </>
  );
}

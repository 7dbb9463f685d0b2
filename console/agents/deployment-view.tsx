import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { path } from "../api/client.js";
import { randomId } from "../api/random-id.js";
import { ONCE, useAction, useResource } from "../api/resource.js";
import type { Deployed, Deployment, Providers } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { useSession } from "../shell/session.js";
import { Copyable } from "../ui/copy.js";
import { Dialog } from "../ui/dialog.js";
import { Field, Form, NumberField, type Values } from "../ui/form.js";
import { Loaded, Problem } from "../ui/notices.js";
import { Card, Page } from "../ui/page.js";

const TOOL = { name: "find_order", executionType: "webhook", webhookUrl: "https://…" };
const SCHEMA = { type: "object", properties: { total: { type: "number" } } };
const OPTIONS = { openai: { reasoningEffort: "low" } };
const CONNECTION = { name: "crm", endpoint: "https://…/mcp", default_permission: "ask" };

const written = (value: object | undefined): string => (value ? JSON.stringify(value, null, 2) : "");
const listed = (items: unknown[] | undefined): string => written(items?.length ? items : undefined);

/** The members of `typed` that differ from `shown`. A form's text comes trimmed, which is no change. */
function changesTo(shown: object, typed: object): object {
  const plain = (value: unknown): string => JSON.stringify(typeof value === "string" ? value.trim() : value);
  const before = new Map(Object.entries(shown));
  return Object.fromEntries(Object.entries(typed).filter(([name, value]) => plain(value) !== plain(before.get(name))));
}

/** Only what was edited, over what is stored now: the rest may have no field here, or have changed meanwhile. */
function edited(shown: Deployment, { deployment, channels }: Deployed, { text, number, json }: Values): object {
  const settings = changesTo(
    { ask_user: false, when_busy: "refuse", ...shown.agent },
    {
      name: text("name"),
      description: text("description"),
      model: text("model"),
      system_prompt: text("system_prompt"),
      max_steps: number("max_steps"),
      history_limit: number("history_limit"),
      temperature: number("temperature"),
      ask_user: text("ask_user") === "yes",
      when_busy: text("when_busy"),
      output_schema: json("output_schema", "The output schema"),
      provider_options: json("provider_options", "The provider options"),
    },
  );
  const lists = changesTo(shown, {
    tools: json("tools", "The list of tools") ?? [],
    mcp_connections: json("mcp", "The list of MCP servers") ?? [],
  });
  return { ...deployment, ...lists, agent: { ...deployment.agent, ...settings }, channels };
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

function Fields({ deployment: { agent, tools, mcp_connections } }: { deployment: Deployment }): VNode {
  return (
    <>
      <Card title="Agent">
        <div class="stack">
          <div class="fields">
            <Field label="Name">
              <input name="name" defaultValue={agent.name} required autocomplete="off" />
            </Field>
            <ModelField model={agent.model} />
          </div>
          <Field label="Description" hint="Callers read this on the agent's public card.">
            <textarea name="description" rows={2} defaultValue={agent.description} />
          </Field>
          <Field label="System prompt">
            <textarea name="system_prompt" rows={7} defaultValue={agent.system_prompt} />
          </Field>
          <div class="fields">
            <NumberField label="Step limit" hint="Model calls for one task" name="max_steps" value={agent.max_steps} />
            <NumberField
              label="History"
              hint="Earlier messages that the model sees"
              name="history_limit"
              value={agent.history_limit}
            />
            <NumberField label="Temperature" name="temperature" value={agent.temperature} fractional />
          </div>
        </div>
      </Card>
      <Card title="Replies">
        <div class="stack">
          <div class="fields">
            <Field label="Questions" hint="Whether the model may ask the caller for what it lacks">
              <select name="ask_user">
                <option value="no">Never asks</option>
                <option value="yes" selected={agent.ask_user}>
                  May ask
                </option>
              </select>
            </Field>
            <Field label="When busy" hint="For a message that comes while its conversation has a turn running">
              <select name="when_busy">
                <option value="refuse">Refuse it</option>
                <option value="queue" selected={agent.when_busy === "queue"}>
                  Queue it
                </option>
              </select>
            </Field>
          </div>
          <Field label="Output schema" hint="A JSON Schema. The reply is then data that fits it, and not text.">
            <textarea
              name="output_schema"
              class="mono"
              rows={3}
              defaultValue={written(agent.output_schema)}
              placeholder={JSON.stringify(SCHEMA)}
            />
          </Field>
          <Field label="Provider options" hint="JSON that is passed to the model's vendor, under that vendor's name.">
            <textarea
              name="provider_options"
              class="mono"
              rows={2}
              defaultValue={written(agent.provider_options)}
              placeholder={JSON.stringify(OPTIONS)}
            />
          </Field>
        </div>
      </Card>
      <Card title="Tools">
        <div class="stack">
          <Field
            label="Webhooks and agents"
            hint="A JSON list. A tool of the type agent has an agentId in place of a URL, and may name a skill."
          >
            <textarea
              name="tools"
              class="mono"
              rows={3}
              defaultValue={listed(tools)}
              placeholder={JSON.stringify([TOOL])}
            />
          </Field>
          <Field label="MCP servers" hint="A JSON list. Leave ******** as it is to keep a stored secret.">
            <textarea
              name="mcp"
              class="mono"
              rows={3}
              defaultValue={listed(mcp_connections)}
              placeholder={JSON.stringify([CONNECTION])}
            />
          </Field>
        </div>
      </Card>
    </>
  );
}

function Editor({ stored }: { stored: Deployed }): VNode {
  const { client } = useSession();
  const { go } = useRoute();
  const action = useAction();
  const [saved, setSaved] = useState<Deployed>();
  const [deleting, setDeleting] = useState(false);
  const { id, name } = stored.deployment.agent;
  const show = ({ deployment }: Deployed): void => go(path`agents/${deployment.agent.id ?? ""}`);

  async function save(values: Values): Promise<void> {
    const current = id ? await client.get<Deployed>(path`/developer/deployments/${id}`) : stored;
    const request = edited(stored.deployment, current, values);
    const result = await client.send<Deployed>("POST", "/developer/deployments", request);
    if (result.webhook_secret || result.warnings?.length) setSaved(result);
    else show(result);
  }

  return (
    <>
      <Form class="measure" action={action} onSubmit={save}>
        <Fields deployment={stored.deployment} />
        <Problem error={action.error} />
        <div class="row">
          <button type="submit" class="primary" aria-busy={action.busy}>
            {id ? "Save" : "Create agent"}
          </button>
          <a class="button" href={id ? path`agents/${id}` : "agents"}>
            Cancel
          </a>
          <span class="grow" />
          {id && (
            <button type="button" class="danger" onClick={() => setDeleting(true)}>
              Delete
            </button>
          )}
        </div>
      </Form>
      {saved && (
        <Dialog title="The agent is saved" verb="Done" onClose={() => show(saved)}>
          {saved.warnings?.map((warning) => (
            <p key={warning} class="notice warn">
              {warning}
            </p>
          ))}
          {saved.webhook_secret && (
            <>
              <p>Calls to its webhook tools are signed with this secret. It is shown only now.</p>
              <p class="secret">
                <Copyable text={saved.webhook_secret} what="the secret" />
              </p>
            </>
          )}
        </Dialog>
      )}
      {deleting && id && (
        <Dialog
          title={`Delete ${name}?`}
          verb="Delete agent"
          dangerous
          onSubmit={() => client.send("DELETE", path`/developer/deployments/${id}`).then(() => go("agents"))}
          onClose={() => setDeleting(false)}
        >
          <p>Its URL stops working for good. To pause it, turn it off instead.</p>
        </Dialog>
      )}
    </>
  );
}

/** Edits an llm agent, or without an id creates one. */
export function DeploymentView({ id }: { id: string | undefined }): VNode {
  const stored = useResource<Deployed>(id && path`/developer/deployments/${id}`, ONCE);
  // One reference for the life of the form, so that a second try cannot make a second agent.
  const [blank] = useState<Deployed>(() => ({
    deployment: { external_ref: `console-${randomId()}`, agent: { name: "", model: "auto" } },
    channels: [{ type: "a2a" }],
  }));
  if (id === undefined) {
    return (
      <Page title="New LLM agent" up={{ address: "agents", label: "Agents" }}>
        <Editor stored={blank} />
      </Page>
    );
  }
  return (
    <Page title="Edit agent" up={{ address: path`agents/${id}`, label: stored.data?.deployment.agent.name ?? "Agent" }}>
      <Loaded of={stored}>{(data) => <Editor stored={data} />}</Loaded>
    </Page>
  );
}

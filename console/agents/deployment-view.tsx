import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { path } from "../api/client.js";
import { randomId } from "../api/random-id.js";
import { ONCE, useAction, useResource } from "../api/resource.js";
import type { Deployed, Deployment } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { useSession } from "../shell/session.js";
import { Copyable } from "../ui/copy.js";
import { Dialog } from "../ui/dialog.js";
import { Form, type Values } from "../ui/form.js";
import { Loaded, Problem } from "../ui/notices.js";
import { Page } from "../ui/page.js";
import { Dependents } from "./dependents.js";
import { DeploymentFields, withEdits } from "./deployment-fields.js";

const ROUTE = "/developer/deployments";

const routeOf = (id: string): string => ROUTE + path`/${id}`;

/** The page makes it, and not the server, so that it is not lost with an answer. */
const newWebhookSecret = (): string =>
  `whsec_${btoa(String.fromCharCode(...crypto.getRandomValues(new Uint8Array(32))))}`;

/** `tools` is whatever JSON was typed. */
const hasWebhooks = ({ tools }: Deployment): boolean =>
  Array.isArray(tools) && tools.some((tool) => tool?.executionType === "webhook");

function WebhookSecret({ secret }: { secret: string }): VNode {
  return (
    <>
      <p>Calls to its webhook tools are signed with this secret. It is shown only now.</p>
      <p class="secret">
        <Copyable text={secret} what="the secret" />
      </p>
    </>
  );
}

function ReplaceSecretDialog({ id, onClose }: { id: string; onClose(): void }): VNode {
  const { client } = useSession();
  const [secret] = useState(newWebhookSecret);
  const replaced = useRef(false);
  const [showing, setShowing] = useState(false);

  async function replace(): Promise<void> {
    const { deployment, channels } = await client.get<Deployed>(routeOf(id));
    await client.send("POST", ROUTE, { ...deployment, channels, webhook_secret: secret });
    replaced.current = true;
  }

  return showing ? (
    <Dialog key="shown" title="The new webhook secret" verb="Done" onClose={onClose}>
      <WebhookSecret secret={secret} />
    </Dialog>
  ) : (
    <Dialog
      title="Replace the webhook secret?"
      verb="Replace secret"
      dangerous
      onSubmit={replace}
      onClose={() => (replaced.current ? setShowing(true) : onClose())}
    >
      <p>
        Calls are signed with the new one from now on. Your webhooks will refuse them until you have given it to them.
      </p>
    </Dialog>
  );
}

function Editor({ stored }: { stored: Deployed }): VNode {
  const { client } = useSession();
  const { go } = useRoute();
  const action = useAction();
  const [saved, setSaved] = useState<Deployed>();
  const [asking, setAsking] = useState<"secret" | "delete">();
  // Kept from one try to the next, since a try that seemed to fail may have stored it.
  const firstSecret = useRef<string | undefined>(undefined);
  const { id, name } = stored.deployment.agent;
  const show = ({ deployment }: Deployed): void => go(path`agents/${deployment.agent.id ?? ""}`);
  const close = (): void => setAsking(undefined);

  async function save(values: Values): Promise<void> {
    const current = id ? await client.get<Deployed>(routeOf(id)) : stored;
    const deployment = withEdits(current.deployment, values);
    if (hasWebhooks(deployment) && !current.has_webhook_secret) firstSecret.current ??= newWebhookSecret();
    const webhook_secret = firstSecret.current;
    const request = { ...deployment, channels: current.channels, webhook_secret };
    const result = await client.send<Deployed>("POST", ROUTE, request);
    if (webhook_secret || result.warnings?.length) setSaved({ ...result, webhook_secret });
    else show(result);
  }

  const secretButton = stored.has_webhook_secret ? (
    <button type="button" class="small" onClick={() => setAsking("secret")}>
      Replace webhook secret
    </button>
  ) : undefined;
  return (
    <>
      <Form class="measure" action={action} onSubmit={save} draft={`agent ${id ?? ""}`}>
        <DeploymentFields deployment={stored.deployment} secret={secretButton} />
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
            <button type="button" class="danger" onClick={() => setAsking("delete")}>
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
          {saved.webhook_secret && <WebhookSecret secret={saved.webhook_secret} />}
        </Dialog>
      )}
      {asking === "secret" && id && <ReplaceSecretDialog id={id} onClose={close} />}
      {asking === "delete" && id && (
        <Dialog
          title={`Delete ${name}?`}
          verb="Delete agent"
          dangerous
          onSubmit={() => client.remove(routeOf(id)).then(() => go("agents"))}
          onClose={close}
        >
          <p>
            It takes no more messages, for good. Its callers can still read their tasks. To pause it, turn it off
            instead.
          </p>
          <Dependents id={id} />
        </Dialog>
      )}
    </>
  );
}

/** Edits an llm agent, or without an id creates one. */
export function DeploymentView({ id }: { id: string | undefined }): VNode {
  const stored = useResource<Deployed>(id && routeOf(id), ONCE);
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

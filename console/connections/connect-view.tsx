// The page of a link by which a task asks to use an MCP server in its owner's name.

import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { path } from "../api/client.js";
import { ONCE, useAction, useResource } from "../api/resource.js";
import type { LinkOutcome, LinkView } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { useSession } from "../shell/session.js";
import { moment } from "../ui/format.js";
import { Empty, Loaded, Problem } from "../ui/notices.js";
import { Card, Facts, Page } from "../ui/page.js";

/** In sessionStorage: the link for which this tab has left for an issuer. */
const BEGUN = "errand.connecting";

/** Before anything is drawn or anyone signs in: someone who was sent here by another must have nothing to pass back. */
function takeAnswer(): string | undefined {
  const address = new URL(location.href);
  const answer = address.searchParams.get("answer");
  if (answer === null || !address.pathname.endsWith("/connect")) return undefined;
  address.searchParams.delete("answer");
  history.replaceState(null, "", address);
  return answer;
}

let arrived = takeAnswer();

const OUTCOMES = {
  connected: ["Connected", "Your tasks that waited for this go on by themselves."],
  refused: ["Not connected", "The task goes on without these tools."],
} as const;

export function ConnectView(): VNode {
  const { client, me } = useSession();
  const id = useRoute().query.get("link") ?? "";
  const route = path`/connection-links/${id}`;
  const action = useAction();
  const [finishing, setFinishing] = useState(arrived !== undefined);
  const [ended, setEnded] = useState<LinkOutcome>();
  const link = useResource<LinkView>(finishing || ended ? undefined : route, ONCE);

  async function finish(answer: string): Promise<void> {
    const begunHere = sessionStorage.getItem(BEGUN) === id;
    sessionStorage.removeItem(BEGUN);
    if (!begunHere) throw new Error("That was not begun in this tab, so nothing has been connected.");
    setEnded(await client.send<LinkOutcome>("POST", `${route}/finish`, { answer }));
  }

  useEffect(() => {
    const answer = arrived;
    arrived = undefined;
    if (answer !== undefined) action.run(() => finish(answer).finally(() => setFinishing(false)));
  }, []);

  async function start(): Promise<void> {
    const { url } = await client.send<{ url: string }>("POST", `${route}/start`);
    sessionStorage.setItem(BEGUN, id);
    location.assign(url);
  }

  const refuse = async (): Promise<void> => setEnded(await client.send<LinkOutcome>("POST", `${route}/refuse`));

  return (
    <Page title="Connect" lead="An agent asks to use a service in your name.">
      <Problem error={action.error} />
      {ended ? (
        <Empty title={OUTCOMES[ended.outcome][0]}>
          {OUTCOMES[ended.outcome][1]} You can close this page, or see your <a href="profile">connections</a>.
        </Empty>
      ) : (
        <Loaded of={link}>
          {({ agentName, server, url, issuer, scopes, expiresAt }) => (
            <Card title={`${agentName} wants to use ${server}`}>
              <div class="stack">
                <Facts
                  facts={{
                    Service: url,
                    "You agree at": issuer,
                    Access: scopes.join(", "),
                    "Usable by": `${me.name}, in every task at this agent`,
                    "Link good until": moment(expiresAt),
                  }}
                />
                <p class="callout warn">
                  Go on only if you asked this agent yourself, and {me.name} is you. Whoever can sign in as {me.name}{" "}
                  gets this access.
                </p>
                <div class="row end">
                  <button type="button" onClick={() => action.run(refuse)}>
                    Refuse
                  </button>
                  <button type="button" class="primary" aria-busy={action.busy} onClick={() => action.run(start)}>
                    Connect
                  </button>
                </div>
              </div>
            </Card>
          )}
        </Loaded>
      )}
    </Page>
  );
}

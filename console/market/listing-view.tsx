// A listing as a buyer sees it.

import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { schemasIn } from "../../src/protocol/data-schemas.js";
import type { AgentSkill, Metadata } from "../../src/protocol/types.js";
import { isFree, priceBasisOf, priceOf } from "../agents/price.js";
import { path, withQuery } from "../api/client.js";
import type { ListingDetail } from "../api/shapes.js";
import { useOwnBalance } from "../keys/statement.js";
import { Json } from "../parts/json.js";
import { OutsideLink } from "../parts/markdown.js";
import { Chat, useConversation } from "../playground/chat.js";
import { readSchema, type Schema } from "../playground/schema.js";
import { useRoute } from "../shell/router.js";
import { isVisitor, useSession } from "../shell/session.js";
import { Copyable } from "../ui/copy.js";
import { Select } from "../ui/form.js";
import { credits, sentenceCase } from "../ui/format.js";
import { Icon } from "../ui/icon.js";
import { Ago, Empty } from "../ui/notices.js";
import { Card, Facts, Figure, Page } from "../ui/page.js";
import { isListed, ListingBadge, LoadedListing, MeasuredFigures, useListing } from "./listing.js";

const MODES = new Map([
  ["text/plain", "text"],
  ["text/markdown", "Markdown"],
  ["application/json", "JSON"],
  ["application/pdf", "PDF"],
  ["image/*", "images"],
  ["*/*", "anything"],
]);

const MOST_CHOICES = 5;

function wordType({ types, choices }: Schema): string {
  const allowed = choices && choices.length <= MOST_CHOICES ? choices.map((choice) => JSON.stringify(choice)) : types;
  return allowed.join(" or ");
}

function Fields({ schema }: { schema: Metadata }): VNode {
  return (
    <ul class="data-fields">
      {readSchema(schema).properties.map(({ name, required, schema }) => (
        <li key={name}>
          <code>{name}</code> <small>{[wordType(schema), !required && "optional"].filter(Boolean).join(", ")}</small>
          {schema.description && <small class="explains">{schema.description}</small>}
        </li>
      ))}
    </ul>
  );
}

function Side({ title, modes, schema }: { title: string; modes?: string[] | null; schema?: Metadata }): VNode {
  const kinds = modes?.map((mode) => MODES.get(mode) ?? mode).join(", ") ?? (schema && "JSON");
  return (
    <div>
      <dt>{title}</dt>
      <dd>
        {kinds ? kinds.includes("/") ? kinds : sentenceCase(kinds) : <span class="unknown">Not stated</span>}
        {schema && <Fields schema={schema} />}
        {schema && (
          <details>
            <summary>JSON Schema</summary>
            <Json value={schema} />
          </details>
        )}
      </dd>
    </div>
  );
}

const tryAddress = ({ id }: ListingDetail, skill?: string): string =>
  withQuery(path`../market/agents/${id}/try`, { skill });

function SkillRow({ listing, skill: { id, name, description } }: { listing: ListingDetail; skill: AgentSkill }): VNode {
  const { inputModes, outputModes } = listing.skills.find((one) => one.id === id) ?? {};
  const { inputSchema, outputSchema } = schemasIn(listing.card, id);
  return (
    <li class="stack tight skill">
      <div class="row between">
        <div>
          <h3>{id === "default" && name === id ? "Any message" : name}</h3>
          <p class="muted">{description}</p>
        </div>
        {isListed(listing) && (
          <a class="button" href={tryAddress(listing, id)} aria-label={`Try ${name}`}>
            Try
          </a>
        )}
      </div>
      <dl class={inputSchema || outputSchema ? "typed" : undefined}>
        <Side title="Input" modes={inputModes} schema={inputSchema} />
        <Side title="Output" modes={outputModes} schema={outputSchema} />
      </dl>
    </li>
  );
}

function About({ listing }: { listing: ListingDetail }): VNode {
  const { provider, card, tags, requiresRole, createdAt } = listing;
  return (
    <Card title="About">
      <Facts
        facts={{
          Provider: provider ? <OutsideLink href={provider.url}>{provider.organization}</OutsideLink> : "Not stated",
          Docs: card.documentationUrl && <OutsideLink href={card.documentationUrl}>Read them</OutsideLink>,
          "For the role": requiresRole.join(" or "),
          Submitted: createdAt && <Ago time={createdAt} />,
          Tags: tags.length > 0 && (
            <span class="labels">
              {tags.map((tag) => (
                <a key={tag} class="clip" href={withQuery("../market", { tag })}>
                  {tag}
                </a>
              ))}
            </span>
          ),
        }}
      />
    </Card>
  );
}

export function ListingView({ id }: { id: string }): VNode {
  const { me } = useSession();
  const resource = useListing(id);
  const listing = resource.data;
  const actions = listing && (
    <>
      {listing.remote && (
        <a class="button" href={me.admin ? path`agents/${id}` : path`../market/selling/${id}`}>
          Manage
        </a>
      )}
      {isListed(listing) && (
        <a class="button primary" href={tryAddress(listing)}>
          {isVisitor(me) ? "Sign in to try it" : "Try it"}
        </a>
      )}
    </>
  );
  return (
    <Page
      title={listing?.name ?? "Agent"}
      up={{ address: "../market", label: "Market" }}
      badge={listing && !isListed(listing) && <ListingBadge listing={listing} />}
      lead={listing?.description}
      actions={actions}
    >
      <LoadedListing of={resource}>
        {(listing) => (
          <>
            <dl class="card figures">
              <Figure label="Price" value={priceOf(listing)} note={priceBasisOf(listing)} />
              <MeasuredFigures listing={listing} />
            </dl>
            <div class="with-aside">
              <Card title="Skills" flush>
                <ul class="list">
                  {listing.card.skills.map((skill) => (
                    <SkillRow key={skill.id} listing={listing} skill={skill} />
                  ))}
                </ul>
              </Card>
              <div class="stack">
                <About listing={listing} />
                {isListed(listing) && (
                  <Card title="Call it from a program">
                    <div class="stack tight">
                      <Copyable text={listing.cardUrl} what="the card's URL" />
                      <small>
                        Give this card and your key to any A2A client, or start from a{" "}
                        <a href={path`../a2a/${id}`} target="_blank" rel="noopener">
                          code sample
                        </a>
                        .
                      </small>
                    </div>
                  </Card>
                )}
              </div>
            </div>
          </>
        )}
      </LoadedListing>
    </Page>
  );
}

/** `stage` changes whenever a call begins or ends, and with it the balance. */
function Cost({ listing, stage }: { listing: ListingDetail; stage: string }): VNode {
  const { data: balance, reload } = useOwnBalance();
  useEffect(reload, [stage]);
  if (isFree(listing)) return <>These are real calls, and they are free.</>;
  return (
    <>
      You pay {priceOf(listing)} {priceBasisOf(listing)}. Failures are free, unless paid by x402.{" "}
      {balance && (
        <>
          You have <a href="../market/credits">{credits(balance.available)} USDh</a>.
        </>
      )}
    </>
  );
}

export function TryView({ id }: { id: string }): VNode {
  const { query, refine } = useRoute();
  const resource = useListing(id);
  const listing = resource.data;
  const skills = listing?.card.skills ?? [];
  const [conversation, restart] = useConversation(listing && isListed(listing) ? listing : undefined);
  // A call that is refused for its price must not leave the old one on the page.
  useEffect(() => {
    if (conversation?.busy === false) resource.reload();
  }, [conversation?.busy]);
  const chosen = query.get("skill") ?? conversation?.turns.at(-1)?.skill;
  const skill = skills.find(({ id }) => id === chosen) ?? skills[0];
  const actions = conversation && skill && (
    <>
      {skills.length > 1 && (
        <Select
          label="Skill"
          value={skill.id}
          options={skills.map(({ id, name }) => [id, name])}
          onChange={(skill) => refine({ skill })}
        />
      )}
      <button type="button" onClick={restart}>
        <Icon name="plus" /> New chat
      </button>
    </>
  );
  return (
    <Page
      title={listing ? `Try ${listing.name}` : "Try an agent"}
      up={{ address: path`../market/agents/${id}`, label: "About this agent" }}
      lead={listing && <Cost listing={listing} stage={`${conversation?.turns.length} ${conversation?.cancelable}`} />}
      actions={actions}
    >
      <LoadedListing of={resource}>
        {(listing) =>
          conversation && skill ? (
            <div class="playground trial">
              <Chat
                conversation={conversation}
                card={listing.card}
                skill={skill}
                maxPrice={listing.pricing.amount ?? "0"}
              />
            </div>
          ) : (
            <div class="card">
              <Empty title="It cannot be called now">It is waiting for a review, suspended or turned off.</Empty>
            </div>
          )
        }
      </LoadedListing>
    </Page>
  );
}

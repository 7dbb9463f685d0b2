import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { pathOf } from "../../src/protocol/address.js";
import type { AgentSkill } from "../../src/protocol/types.js";
import { frameworkSnippetsFor } from "../../src/server/pages/framework-snippets.js";
import { snippetsFor } from "../../src/server/pages/snippets.js";
import { path, withQuery } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { AgentDetail } from "../api/shapes.js";
import { Json } from "../parts/json.js";
import { Copyable, CopyButton } from "../ui/copy.js";
import { Segments, Select } from "../ui/form.js";
import { Badge, Empty, Loaded, Problem } from "../ui/notices.js";
import { Card, Facts, Page } from "../ui/page.js";
import { AgentBadge, isCallable, kindOf, useAgentSwitches, useAgents } from "./agent.js";
import { ListingReview } from "./listing-review.js";
import { priceBasisOf, priceOf } from "./price.js";

function FrameworkSnippets({ agent, skill }: { agent: AgentDetail; skill: AgentSkill }): VNode {
  const [chosen, setChosen] = useState("Google ADK");
  const agents = agent.id === "host" ? `${agent.url}/` : agent.url.slice(0, -agent.id.length);
  const url = agents + pathOf({ agent: agent.id, skill: skill.id, replies: "whole" });
  const snippets = frameworkSnippetsFor(agent.card, url, skill);
  const code = snippets.find(({ framework }) => framework === chosen)?.code ?? "";
  const frameworks = snippets.map(({ framework }) => [framework, framework] as const);
  return (
    <Card title="From an agent framework">
      <div class="stack tight">
        <Copyable text={url} what="the skill's address" />
        <div class="row between">
          <Select label="Framework" value={chosen} options={frameworks} onChange={setChosen} />
          <CopyButton text={code} what="the framework's code" />
        </div>
        <pre class="code">{code}</pre>
      </div>
    </Card>
  );
}

function Snippets({ agent }: { agent: AgentDetail }): VNode | null {
  const { card, cardUrl, defaultSkill } = agent;
  const [skillId, setSkillId] = useState(defaultSkill);
  const [language, setLanguage] = useState("curl");
  const skill = card.skills.find(({ id }) => id === skillId) ?? card.skills[0];
  if (!skill) return null;
  const snippets = snippetsFor(card, cardUrl, skill);
  const code = snippets.find((snippet) => snippet.language === language)?.code ?? "";
  const languages = snippets.map(({ language }) => [language, language] as const);
  return (
    <>
      <Card
        title="Call it"
        aside={<Segments label="Language" value={language} options={languages} onChange={setLanguage} />}
      >
        <div class="stack tight">
          <div class="row between">
            {card.skills.length > 1 && (
              <Select
                label="Skill"
                value={skill.id}
                options={card.skills.map(({ id }) => [id, id])}
                onChange={setSkillId}
              />
            )}
            <small class="grow">{card.securitySchemes ? "Put a key in ERRAND_KEY first." : "No key is needed."}</small>
            <CopyButton text={code} what="the snippet" />
          </div>
          <pre class="code">{code}</pre>
        </div>
      </Card>
      <FrameworkSnippets agent={agent} skill={skill} />
    </>
  );
}

function Skills({ agent }: { agent: AgentDetail }): VNode {
  return (
    <Card title="Skills" flush>
      {agent.card.skills.length === 0 && (
        <Empty title="No skills">
          {agent.kind === "remote"
            ? "They are read from its card when it is checked."
            : "Add a file to its skills folder."}
        </Empty>
      )}
      <ul class="list">
        {agent.card.skills.map(({ id, description }) => (
          <li key={id} class="row between">
            <div>
              <code class="strong">{id}</code> {id === agent.defaultSkill && <small>default</small>}
              <p class="muted">{description}</p>
            </div>
            {isCallable(agent) && (
              <a class="button" href={withQuery("playground", { agent: agent.id, skill: id })} aria-label={`Try ${id}`}>
                Try
              </a>
            )}
          </li>
        ))}
      </ul>
    </Card>
  );
}

function DeletedAgent({ id, name }: { id: string; name: string }): VNode {
  return (
    <Page title={name} up={{ address: "agents", label: "Agents" }} badge={<Badge tone="plain">Deleted</Badge>}>
      <div class="card">
        <Empty title="This agent has been deleted">
          Its <a href={withQuery("tasks", { agent: id })}>tasks</a> can still be read.
        </Empty>
      </div>
    </Page>
  );
}

export function AgentView({ id }: { id: string }): VNode {
  const resource = useResource<AgentDetail>(path`/agents/${id}`);
  const [switchOf, refusal] = useAgentSwitches();
  const { data: all, nameOf } = useAgents();
  const deleted = all?.deleted.find((agent) => agent.id === id);
  if (deleted) return <DeletedAgent {...deleted} />;
  const agent = resource.data;
  const actions = agent && (
    <>
      <span class="row serve muted">Serve {switchOf(agent)}</span>
      <a class="button" href={withQuery("tasks", { agent: id })}>
        Tasks
      </a>
      {agent.kind === "llm" && agent.source === "api" && (
        <a class="button" href={path`agents/${id}/edit`}>
          Edit
        </a>
      )}
      {isCallable(agent) && (
        <a class="button primary" href={withQuery("playground", { agent: id })}>
          Open in playground
        </a>
      )}
    </>
  );
  return (
    <Page
      title={agent?.name ?? "Agent"}
      up={{ address: "agents", label: "Agents" }}
      badge={agent && <AgentBadge agent={agent} />}
      lead={agent?.description}
      actions={actions}
    >
      <Problem error={refusal} />
      <Loaded of={resource}>
        {(agent) => (
          <div class="with-aside">
            <div class="stack">
              {agent.kind === "remote" && <ListingReview id={agent.id} />}
              <Skills agent={agent} />
              <Card title="Address">
                <Facts
                  facts={{
                    URL: <Copyable text={agent.url} what="the URL" />,
                    Card: <Copyable text={agent.cardUrl} what="the card's URL" />,
                  }}
                />
              </Card>
              <Snippets agent={agent} />
              <details class="card">
                <summary>Agent card</summary>
                <div class="padded">
                  <Json value={agent.card} />
                </div>
              </details>
            </div>
            <Card title="Details">
              <Facts
                facts={{
                  Id: <Copyable text={agent.id} what="the id" />,
                  Kind: kindOf(agent),
                  "Defined in": agent.source === "api" ? "The database" : "The configuration",
                  Price:
                    agent.pricing?.model === "per_use" ? `${priceOf(agent)} ${priceBasisOf(agent)}` : priceOf(agent),
                  ...(agent.requiresRole.length > 0 && { "Requires the role": agent.requiresRole.join(" or ") }),
                  Calls: agent.calls.map(nameOf).join(", "),
                  Version: agent.card.version,
                }}
              />
            </Card>
          </div>
        )}
      </Loaded>
    </Page>
  );
}

import { hash } from "node:crypto";
import { type Agent, agentUrl } from "../../agents/agent.js";
import { ROUTA_PATHS } from "../../agents/cards/routa-card.js";
import { pathOf } from "../../protocol/address.js";
import type { AgentCard, AgentSkill } from "../../protocol/types.js";
import { frameworkSnippetsFor } from "./framework-snippets.js";
import { pageHeaders } from "./headers.js";
import { snippetsFor } from "./snippets.js";

const STYLE = `
:root { color-scheme: light dark; --line: light-dark(#e3e4e9, #2a2d36); --muted: light-dark(#5f6473, #9a9fae); }
body { max-width: 50rem; margin: 0 auto; padding: 3.5rem 1.25rem; overflow-wrap: anywhere;
  font: 15px/1.6 Inter, system-ui, sans-serif; color: light-dark(#191b22, #e9eaee); background: light-dark(#fff, #111318); }
h1 { margin: 0; font-size: 2rem; line-height: 1.2; letter-spacing: -.025em; }
h2 { margin: 2.75rem 0 .75rem; font-size: 1.15rem; letter-spacing: -.01em; }
h1 + p { margin: .5rem 0 2rem; font-size: 1.1rem; }
a { color: light-dark(#3d55d6, #94a5ff); text-underline-offset: .2em; }
h1 + p, dt, small, footer { color: var(--muted); }
code { font: .875em/1.6 ui-monospace, Menlo, Consolas, monospace; }
dl { display: grid; grid-template-columns: 12rem 1fr; margin: 0; }
dt, dd { margin: 0; padding: .6rem 0; border-top: 1px solid var(--line); }
dt { padding-right: 1rem; }
dt code { color: light-dark(#191b22, #e9eaee); }
small { display: block; font-size: .875em; }
details { margin: .5rem 0; border: 1px solid var(--line); border-radius: 8px; }
summary { padding: .5rem .9rem; font-weight: 500; cursor: pointer; }
pre { margin: 0; padding: .9rem; overflow-x: auto; border-radius: 0 0 7px 7px; background: light-dark(#f6f7f9, #191c23); }
footer { margin-top: 3rem; font-size: .875em; }
@media (max-width: 36rem) { body { padding-top: 2rem; } dl { display: block; } dt { padding-bottom: 0; } dd { padding-top: 0; border: 0; } }
`;

export const HEADERS = pageHeaders([`style-src 'sha256-${hash("sha256", STYLE, "base64")}'`, "base-uri 'none'"]);

class Markup {
  constructor(readonly source: string) {}
}

type Content = Markup | string | false | undefined | Content[];

function render(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (Array.isArray(content)) return content.map(render).join("");
  return (content || "").replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** Every value is escaped, unless it came from here. */
function html(texts: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(String.raw({ raw: texts }, ...values.map(render)));
}

const fact = (name: Content, value: Content): Content => value && html`<dt>${name}</dt><dd>${value}</dd>`;

interface Particulars {
  baseUrl: string;
  agentId: string;
  isOneSkill: boolean;
  cardUrl: string;
  pricing: Agent["pricing"];
  defaultSkill: AgentSkill | undefined;
  hasDirectory: boolean;
  /** The coding agent that Routa's routes serve. */
  coder: { id: string; card: AgentCard } | undefined;
}

function wordPrice(pricing: NonNullable<Agent["pricing"]>): string | false {
  const unit = pricing.currency ?? "USDh";
  if (pricing.model !== "per_use") return pricing.model === "per_call" && `${pricing.amount} ${unit} for each task`;
  const margin = pricing.margin > 0 ? ` plus ${Number((pricing.margin * 100).toFixed(4))}%` : "";
  return `The model's cost${margin}, up to ${pricing.maxAmount} ${unit} for each task`;
}

function facts(
  { supportedInterfaces, securitySchemes, provider }: AgentCard,
  { cardUrl, pricing }: Particulars,
): Content {
  const grpc = supportedInterfaces.find(({ protocolBinding }) => protocolBinding === "GRPC");
  const issuers = Object.entries(securitySchemes ?? {}).filter(([, scheme]) => scheme.openIdConnectSecurityScheme);
  const orToken = issuers.length > 0 && `, or a token from ${issuers.map(([name]) => name).join(" or ")}`;
  const key = html`A key, in <code>Authorization: Bearer</code> or <code>X-API-Key</code>${orToken}`;
  return [
    fact("JSON-RPC and REST", html`<code>${supportedInterfaces[0]?.url}</code>`),
    fact("gRPC", grpc && html`<code>${grpc.url}</code>${grpc.tenant && html`, tenant <code>${grpc.tenant}</code>`}`),
    fact("Agent card", html`<a href="${cardUrl}"><code>${cardUrl}</code></a>`),
    fact("Protocol", "A2A 1.0 and 0.3, with streaming and push notifications"),
    fact("Access", securitySchemes ? key : "No key is needed, and only this machine may call"),
    fact("Price", pricing && wordPrice(pricing)),
    fact("Provider", provider?.organization),
  ];
}

function describeSkill(
  { id, description, examples }: AgentSkill,
  { baseUrl, agentId, isOneSkill }: Omit<Particulars, "coder">,
): Content {
  const url = agentUrl(baseUrl, pathOf({ agent: agentId, skill: id }));
  return fact(html`<code>${id}</code>`, [
    description,
    examples?.[0] && html`<small>“${examples[0]}”</small>`,
    !isOneSkill && html`<small><a href="${url}"><code>${url}</code></a></small>`,
  ]);
}

function describeCoder({ coder, ...particulars }: Particulars): Content {
  if (!coder) return undefined;
  const { baseUrl } = particulars;
  const [page, routaCard] = [agentUrl(baseUrl, coder.id), `${baseUrl}${ROUTA_PATHS.card}`];
  const skills = coder.card.skills.map((skill) => describeSkill(skill, { ...particulars, agentId: coder.id }));
  return html`<h2>Coding agent: ${coder.card.name}</h2>
<p>${coder.card.description} <a href="${page}">Its own page</a> shows how to call it. Routa's clients find it at
<a href="${routaCard}"><code>${routaCard}</code></a>.</p>
<dl>${skills}</dl>`;
}

function snippet(title: string, code: string, open = false): Content {
  return html`<details name="snippet" ${open && "open"}><summary>${title}</summary><pre><code>${code}</code></pre></details>`;
}

function fromFrameworks(card: AgentCard, { baseUrl, agentId, defaultSkill, hasDirectory }: Particulars): Content {
  // A host's own skills come first, and are what a framework is after.
  const skill = hasDirectory && defaultSkill?.id === "directory" ? card.skills[0] : (defaultSkill ?? card.skills[0]);
  if (!skill) return undefined;
  const url = agentUrl(baseUrl, pathOf({ agent: agentId, skill: skill.id, replies: "whole" }));
  return html`<h2>From an agent framework</h2>
<p>Give it a skill's URL, followed by <code>/replies/whole</code>. It then shows each reply once and in one piece.</p>
<dl>${fact(html`<code>${skill.id}</code>`, html`<code>${url}</code>`)}</dl>
${frameworkSnippetsFor(card, url, skill).map(({ framework, code }) => snippet(framework, code))}`;
}

function howToCall(card: AgentCard, { cardUrl, defaultSkill, hasDirectory }: Particulars): Content {
  const skill = defaultSkill ?? card.skills[0];
  if (!skill) return undefined;
  const snippets = snippetsFor(card, cardUrl, skill).map(({ language, code }, index) =>
    snippet(language, code, index === 0),
  );
  return html`<h2>How to call it</h2>
<p>Any A2A client will do. Name a skill in <code>metadata.skill</code>${defaultSkill && html`, or get <code>${defaultSkill.id}</code>`}.
${hasDirectory && html`The <code>directory</code> skill lists the other agents of this host.`}
${card.securitySchemes && html`These samples read your key from <code>ERRAND_KEY</code>.`}</p>
${snippets}`;
}

function page(title: string, baseUrl: string, content: Content): string {
  return html`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title>
<style>${new Markup(STYLE)}</style>
<main>
<h1>${title}</h1>
${content}
</main>
<footer>Served by Errand. Its operator signs in at the <a href="${baseUrl}/console">console</a>.</footer>
</html>`.source;
}

export function describeCard(card: AgentCard, particulars: Particulars): string {
  const content = html`<p>${card.description}</p>
<dl>${facts(card, particulars)}</dl>
<h2>Skills</h2>
<dl>${card.skills.map((skill) => describeSkill(skill, particulars))}</dl>
${describeCoder(particulars)}
${howToCall(card, particulars)}
${fromFrameworks(card, particulars)}`;
  return page(card.name, particulars.baseUrl, content);
}

/** `why` is what a program would be told, which does not tell an agent that is off from one that never was. */
export function describeAbsence(why: string, baseUrl: string): string {
  const content = html`<p>${why}</p>
<p>Check the address. If it is right, try again later, or ask whoever gave it to you.</p>`;
  return page("This agent is not available", baseUrl, content);
}

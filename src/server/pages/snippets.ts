// How to call an agent, from its card alone. The console shows these too, so this file must run in a browser.

import { schemasIn } from "../../protocol/data-schemas.js";
import { isObject } from "../../protocol/json.js";
import { shellWord } from "../../protocol/shell-word.js";
import type { AgentCard, AgentSkill, Metadata } from "../../protocol/types.js";

interface Snippet {
  language: string;
  code: string;
}

interface Example {
  url: string;
  cardUrl: string;
  needsKey: boolean;
  skill: string;
  parts: Metadata[];
}

const PLACEHOLDERS = new Map<unknown, unknown>(Object.entries({ string: "text", boolean: true, array: [] }));

/** The JSON Schema of a skill's data part, if the card publishes one. */
export const dataSchemaOf = (card: AgentCard, skillId: string): Metadata | undefined =>
  schemasIn(card, skillId).inputSchema;

/** The schema may be a remote agent's, and so hold anything. */
function sampleOf(schema: unknown): unknown {
  if (!isObject(schema)) return null;
  const { examples, enum: choices, anyOf, required, properties, type, minimum } = schema;
  const offered = [examples, schema.default, schema.const, choices].flat().find((value) => value !== undefined);
  if (offered !== undefined && type !== "array") return offered;
  if (Array.isArray(anyOf)) return sampleOf(anyOf[0]);
  if (type === "number" || type === "integer") return Math.max(1, typeof minimum === "number" ? minimum : 1);
  if (!isObject(properties)) return PLACEHOLDERS.get(type) ?? {};
  const names = [...new Set(Array.isArray(required) ? required : [])].filter((name) => typeof name === "string");
  return Object.fromEntries(names.map((name) => [name, sampleOf(properties[name])]));
}

/** With a space after each comma and colon. A card's text may be anyone's, and stays inside its string. */
export function literal(value: unknown, words: Record<string, string> = {}): string {
  if (Array.isArray(value)) return `[${value.map((item) => literal(item, words)).join(", ")}]`;
  const json = JSON.stringify(value);
  if (!isObject(value)) return words[json] ?? json;
  const members = Object.entries(value).map(([name, inner]) => `${literal(name)}: ${literal(inner, words)}`);
  return `{${members.join(", ")}}`;
}

function curl({ url, needsKey, skill, parts }: Example): string {
  const body = `{
  "jsonrpc": "2.0", "id": 1, "method": "SendMessage",
  "params": {
    "message": {
      "messageId": "1", "role": "ROLE_USER",
      "parts": ${literal(parts)}
    },
    "metadata": ${literal({ skill })}
  }
}`;
  return [
    `curl ${shellWord(url)}`,
    ...(needsKey ? ['-H "Authorization: Bearer $ERRAND_KEY"'] : []),
    `-H 'Content-Type: application/json' -H 'A2A-Version: 1.0' -d ${shellWord(body)}`,
  ].join(" \\\n  ");
}

/** With no `await` at its top, which a project that is not an ES module cannot run. */
function typescript({ cardUrl, needsKey, skill, parts }: Example): string {
  const options = `\n  const serviceParameters = { Authorization: \`Bearer \${process.env.ERRAND_KEY}\` };`;
  return `// npm install @a2a-js/sdk
import { SendMessageRequest, StreamResponse } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";

async function main() {
  const card = ${literal(cardUrl)};
  const client = await new ClientFactory().createFromUrl(card, "");
  const request = SendMessageRequest.fromJSON({
    message: {
      messageId: crypto.randomUUID(),
      role: "ROLE_USER",
      parts: ${literal(parts)},
    },
    metadata: { skill: ${literal(skill)} },
  });${needsKey ? options : ""}
  for await (const event of client.sendMessageStream(request${needsKey ? ", { serviceParameters }" : ""})) {
    console.log(JSON.stringify(StreamResponse.toJSON(event)));
  }
}

main();`;
}

function python({ cardUrl, needsKey, skill, parts }: Example): string {
  const headers = `\n    http.headers["Authorization"] = "Bearer " + os.environ["ERRAND_KEY"]`;
  const words = { true: "True", false: "False", null: "None" };
  return `# pip install a2a-sdk
import asyncio, ${needsKey ? "os, " : ""}uuid, httpx
from a2a.client import ClientConfig, create_client
from a2a.types import SendMessageRequest
from google.protobuf.json_format import ParseDict

async def main():
    http = httpx.AsyncClient(timeout=None)${needsKey ? headers : ""}
    url = ${literal(cardUrl.replace(/\/\.well-known\/[^/]*$/, ""))}
    client = await create_client(url, ClientConfig(httpx_client=http))
    request = ParseDict({
        "message": {
            "messageId": str(uuid.uuid4()),
            "role": "ROLE_USER",
            "parts": ${literal(parts, words)},
        },
        "metadata": ${literal({ skill })},
    }, SendMessageRequest())
    async for event in client.send_message(request):
        print(event)

asyncio.run(main())`;
}

/** The parts of a message that the skill takes. */
export function sampleParts(card: AgentCard, skill: AgentSkill): Metadata[] {
  const schema = dataSchemaOf(card, skill.id);
  const [text] = skill.examples ?? [];
  const data = schema && sampleOf(schema);
  // A skill whose data has nothing required is there for its text.
  const textual = text !== undefined || !Array.isArray(schema?.required);
  return [...(textual ? [{ text: text ?? "Hello" }] : []), ...(schema ? [{ data }] : [])];
}

export function snippetsFor(card: AgentCard, cardUrl: string, skill: AgentSkill): Snippet[] {
  const example = {
    url: card.supportedInterfaces[0]?.url ?? "",
    cardUrl,
    needsKey: card.securitySchemes !== undefined,
    skill: skill.id,
    parts: sampleParts(card, skill),
  };
  return [
    { language: "curl", code: curl(example) },
    { language: "TypeScript", code: typescript(example) },
    { language: "Python", code: python(example) },
  ];
}

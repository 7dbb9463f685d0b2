// How to call one skill from an agent framework. The console shows these too, so this file must run in a browser.

import type { AgentCard, AgentSkill } from "../../protocol/types.js";
import { literal, sampleParts } from "./snippets.js";

interface FrameworkSnippet {
  framework: string;
  code: string;
}

/** The first two are literals of either language. */
interface Example {
  url: string;
  text: string;
  needsKey: boolean;
}

/** A task may take any time, and the card may need the key too. */
function httpClient({ needsKey }: Example): string {
  const headers = needsKey ? ', headers={"Authorization": "Bearer " + os.environ["ERRAND_KEY"]}' : "";
  return `http = httpx.AsyncClient(timeout=None${headers})`;
}

const imports = ({ needsKey }: Example): string => `import asyncio, ${needsKey ? "os, " : ""}httpx`;

function adk(example: Example): string {
  return `# pip install "google-adk[a2a]"
${imports(example)}
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import InMemoryRunner

url = ${example.url}

async def main():
    ${httpClient(example)}
    agent = RemoteA2aAgent("errand", url + "/.well-known/agent-card.json", httpx_client=http)
    await InMemoryRunner(agent).run_debug(${example.text})

asyncio.run(main())`;
}

function agentFramework(example: Example): string {
  return `# pip install --pre agent-framework-a2a
${imports(example)}
from a2a.client import A2ACardResolver
from agent_framework.a2a import A2AAgent

url = ${example.url}

async def main():
    ${httpClient(example)}
    card = await A2ACardResolver(http, url).get_agent_card()
    agent = A2AAgent(agent_card=card, http_client=http)
    response = await agent.run(${example.text}, session=agent.create_session())
    print(response.text)

asyncio.run(main())`;
}

function mastra({ url, text, needsKey }: Example): string {
  const headers = needsKey ? `\n  headers: { Authorization: \`Bearer \${process.env.ERRAND_KEY}\` },` : "";
  return `// npm install @mastra/core
import { A2AAgent } from "@mastra/core/a2a";

const agent = new A2AAgent({
  url: ${url},${headers}
});

async function main() {
  const result = await agent.generate(${text});
  console.log(result.text);
}

main();`;
}

function strands(example: Example): string {
  return `# pip install "strands-agents[a2a]"
${imports(example)}, uuid
from a2a.client import ClientConfig
from strands.agent.a2a_agent import A2AAgent

url = ${example.url}

async def main():
    ${httpClient(example)}
    # Strands sends no ids, so this header makes its messages one conversation.
    http.headers["X-Errand-Context"] = str(uuid.uuid4())
    agent = A2AAgent(url, client_config=ClientConfig(httpx_client=http))
    print(await agent.invoke_async(${example.text}))

asyncio.run(main())`;
}

/** `url` is the skill's own, with whole replies. There, JSON text counts as data, which is all that these can send. */
export function frameworkSnippetsFor(card: AgentCard, url: string, skill: AgentSkill): FrameworkSnippet[] {
  const [first, last = first] = sampleParts(card, skill);
  const data = last?.data === undefined ? "{}" : JSON.stringify(last.data);
  const text = data === "{}" ? (first?.text ?? data) : data;
  const example = { url: literal(url), text: literal(text), needsKey: card.securitySchemes !== undefined };
  return [
    { framework: "Google ADK", code: adk(example) },
    { framework: "Microsoft Agent Framework", code: agentFramework(example) },
    { framework: "Mastra", code: mastra(example) },
    { framework: "Strands", code: strands(example) },
  ];
}

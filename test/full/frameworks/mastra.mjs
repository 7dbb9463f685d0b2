// Runs the cases that standard input gives, as cases.py does.

import { json } from "node:stream/consumers";
import { A2AAgent } from "@mastra/core/a2a";

async function converse({ url, mode, texts }) {
  const headers = { Authorization: `Bearer ${process.env.ERRAND_KEY}`, "X-Errand-Context": crypto.randomUUID() };
  const agent = new A2AAgent({ url, headers });
  const shown = [];
  let suspended;
  for (const text of texts) {
    if (mode === "blocking") {
      const result = await (suspended ? agent.resumeGenerate(text, suspended) : agent.generate(text));
      suspended = result.suspendPayload && { runId: result.runId };
      shown.push(result.text);
      continue;
    }
    const stream = await (suspended ? agent.resumeStream(text, suspended) : agent.stream(text));
    let said = "";
    for await (const { type, payload } of stream.fullStream) if (type === "text-delta") said += payload.text;
    suspended = (await stream.suspendPayload) && { runId: stream.runId };
    // Its stream has no text for a question or a failure.
    const { state, message } = (await stream.task).status;
    shown.push(state === "completed" ? said : said + message.parts[0].text);
  }
  return shown;
}

async function printedBy({ code }) {
  const { log } = console;
  const printed = [];
  console.log = (text) => printed.push(text);
  // A module with no file of its own cannot import a package by name.
  const source = code.replace("@mastra/core/a2a", import.meta.resolve("@mastra/core/a2a"));
  await import(`data:text/javascript,${encodeURIComponent(source.replace(/main\(\);$/, "await $&"))}`);
  console.log = log;
  return printed;
}

const shown = {};
for (const [name, one] of Object.entries(await json(process.stdin))) {
  shown[name] = await (one.code ? printedBy(one) : converse(one));
}
console.log(JSON.stringify(shown));

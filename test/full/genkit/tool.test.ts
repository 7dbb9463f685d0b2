import { genkit } from "genkit";
import { expect, test } from "vitest";
import { defineInvokeA2AMethod } from "../../../examples/marketplace/genkit-tool.js";
import { officialAgent } from "../../support/remote.js";
import { ADMIN_KEY, startErrand } from "../../support/server.js";

test("a Genkit model calls a listed agent through the example's tool, and the application's user pays", async () => {
  const { url } = await officialAgent("1.0");
  const errand = await startErrand({
    agents: { analyst: { kind: "remote", url, pricing: { model: "per_call", amount: "0.05" } } },
  });
  await errand.api("POST", "/credits/accounts/ada/grants", { amount: "1" });

  const ai = genkit({});
  const offered = [];
  const model = ai.defineModel(
    { name: "scripted", supports: { tools: true, multiturn: true } },
    async ({ messages, tools }) => {
      offered.push(...tools);
      const answered = messages.at(-1).content[0].toolResponse;
      const input = { agentId: "analyst", method: "message/send", message: "costs" };
      const content = answered ? { text: answered.output.text } : { toolRequest: { name: "invokeA2AMethod", input } };
      return { message: { role: "model", content: [content] }, finishReason: "stop" };
    },
  );
  const tool = defineInvokeA2AMethod(ai, { baseUrl: errand.url, apiKey: ADMIN_KEY });
  const { text } = await ai.generate({ model, prompt: "Ask the analyst", tools: [tool], context: { userId: "ada" } });

  expect(text).toBe("You said: costs");
  expect(Object.keys(offered[0].inputSchema.properties)).toEqual(["agentId", "method", "message", "params"]);
  expect(await (await errand.api("GET", "/credits/accounts/ada")).json()).toMatchObject({ available: "0.95" });
});

// A small shop's server, with something for every view to show.

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { z } from "zod";
import { defineSkill, type ErrandOptions, SkillError } from "../../../src/index.js";
import { listenProvider, type Script } from "../../support/provider.js";
import { SECRET, startErrand } from "../../support/server.js";

/** One blue pixel. */
export const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mOwDb32HwAE3wJoJDLdpAAAAABJRU5ErkJggg==";

const DIFF = `diff --git a/prices.csv b/prices.csv
--- a/prices.csv
+++ b/prices.csv
@@ -1,3 +1,3 @@
 item,price
-kettle,39.00
+kettle,34.50
 teapot,22.00
`;

const skills = {
  refund: defineSkill({
    name: "Refund",
    description: "Refunds an order once the caller confirms",
    examples: ["Refund order 1042, which arrived broken"],
    resumable: true,
    async run(_task, ctx) {
      const order = await ctx.step("find order", () => sleep(120, { id: 1042, total: "$34.50" }));
      const answer = await ctx.ask(`Refund **${order.total}** for order ${order.id}?`);
      if (answer.text !== "yes") return "Nothing was refunded.";
      await ctx.step("refund", () => sleep(200, { refund: "re_81" }));
      return "Refunded.";
    },
  }),
  report: defineSkill({
    description: "Writes the week's sales report, and proposes new prices",
    async run(_task, ctx) {
      await ctx.step("load sales", () => sleep(180, { orders: 412 }));
      ctx.progress("Comparing with last week");
      await ctx.call("host", { parts: [{ data: { item: "kettle", count: 40 } }], metadata: { skill: "restock" } });
      await ctx.write("## Sales this week\n\nOrders rose by **12%**.\n\n");
      await ctx.write("| Item | Sold |\n| --- | ---: |\n| Kettle | 140 |\n| Teapot | 96 |\n");
      await ctx.artifact({ name: "Prices", parts: [{ text: DIFF, mediaType: "text/x-diff" }] });
      await ctx.artifact({ name: "Figures", parts: [{ data: { orders: 412, best: "kettle", final: true } }] });
      await ctx.artifact({ name: "Chart", parts: [{ raw: PNG, mediaType: "image/png", filename: "sales.png" }] });
    },
  }),
  restock: defineSkill({
    description: "Orders more of an item from its supplier",
    data: z.object({
      item: z.enum(["kettle", "teapot"]),
      count: z.int().min(1).max(500),
      express: z.boolean().default(false),
      deliverTo: z.object({ city: z.string().describe("The warehouse's city"), docks: z.array(z.number()) }).optional(),
    }),
    async run({ data }, ctx) {
      if (data.count > 100) throw new SkillError("The supplier has only 100 left.");
      await ctx.step("order", () => sleep(90));
      return { artifacts: [{ name: "Order", parts: [{ data }] }] };
    },
  }),
  stocktake: defineSkill({
    description: "Counts the shelves until it is told to stop",
    async run(_task, ctx) {
      await ctx.write("Counting.");
      await once(ctx.signal, "abort");
    },
  }),
};

/** Answers a tool call with an order, and a webhook with `status`. */
async function startEndpoint() {
  const endpoint = { url: "", status: 200, received: 0 };
  const server = createServer((request, response) => {
    request.resume();
    if (request.url === "/orders") return void response.end('{"order":1042,"shipped":"Tuesday"}');
    endpoint.received += 1;
    response.writeHead(endpoint.status).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  endpoint.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return endpoint;
}

const lookUpThenTell: Script = ({ body }) =>
  body.tools && body.messages.at(-1).role !== "tool"
    ? { tools: [{ name: "find_order", input: { order: 1042 } }], usage: { input: 1840, output: 24 } }
    : {
        text: "Order **1042** shipped on Tuesday, and should be with you by Friday.",
        usage: { input: 1910, output: 18 },
      };

export async function startShop({ script = lookUpThenTell, ...options }: ErrandOptions & { script?: Script } = {}) {
  const [provider, endpoint] = await Promise.all([listenProvider(script), startEndpoint()]);
  onTestFinished(provider.close);
  const errand = await startErrand({
    name: "Shop",
    description: "Refunds, stock and reports for a small shop",
    skills,
    outbound: { allow: ["127.0.0.1/32"] },
    push: { retryFor: "0s" },
    providers: { local: { ...provider.config, quota: { requestsPerMinute: 60, tokensPerDay: 2_000_000 } } },
    agents: {
      support: {
        kind: "llm",
        name: "Support",
        description: "Answers questions about orders",
        model: "local/small",
        tools: { find_order: { url: `${endpoint.url}/orders` } },
        webhookSecret: `whsec_${btoa(SECRET)}`,
      },
    },
    ...options,
  });
  const json = async (method: string, path: string, body?: unknown) => (await errand.api(method, path, body)).json();
  return { ...errand, json, provider, endpoint };
}

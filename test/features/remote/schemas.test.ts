import { expect, test } from "vitest";
import { z } from "zod";
import { homieAgent } from "../../support/remote.js";
import { ADMIN_KEY, startErrand } from "../../support/server.js";
import { market } from "./market.js";

const read = async (url: string) => (await fetch(url)).json();
const schemasOn = (card) => card.capabilities.extensions.find(({ uri }) => uri.includes("data-schemas")).params;

test("another Errand's typed skill has the same schemas on the card that stands for it", async () => {
  const quote = {
    description: "Quotes",
    data: z.object({ rooms: z.int() }),
    output: z.object({ total: z.number() }),
    run: ({ data }) => ({ data: { total: data.rooms * 100 } }),
  };
  const remote = await startErrand({ skills: { quote } });
  const { errand, list } = await market();
  const id = await list({ url: remote.url, authentication: { bearerToken: ADMIN_KEY } });
  const own = schemasOn(await read(`${remote.url}/.well-known/agent-card.json`));
  expect(own).toMatchObject({
    skills: { quote: { required: ["rooms"] } },
    outputs: { quote: { required: ["total"] } },
  });
  expect(schemasOn(await read(`${errand.url}/a2a/${id}/.well-known/agent-card.json`))).toEqual(own);
  const { skills } = await read(`${errand.url}/a2a/${id}/skills/quote/.well-known/agent.json`);
  expect(skills).toMatchObject([{ inputSchema: own.skills.quote, outputSchema: own.outputs.quote }]);
});

test("schemas beside a skill are kept without the remote's address, and a bad one costs only itself", async () => {
  const nested = (levels: number) =>
    levels === 0 ? { type: { toString: 1 } } : { required: ["a", "a", ["a"]], properties: { a: nested(levels - 1) } };
  const remote = await homieAgent();
  remote.state.card.skills = [
    { id: "repeats", inputSchema: nested(28) },
    { id: "deep", inputSchema: nested(40) },
    { id: "large", inputSchema: { description: "x".repeat(200_000) } },
    { id: "words", inputSchema: "a string" },
    {
      id: "costs",
      input_schema: { $id: `${remote.url}/in`, title: "\ud800 \\ud800" },
      outputSchema: { type: "number" },
    },
  ];
  const { errand, list } = await market();
  const url = `${errand.url}/a2a/${await list({ url: remote.url })}`;
  expect(schemasOn(await read(`${url}/.well-known/agent-card.json`))).toEqual({
    skills: { repeats: nested(28), costs: { $id: "http://[hidden]/in", title: "\ufffd \\ud800" } },
    outputs: { costs: { type: "number" } },
  });
  expect((await fetch(url, { headers: { accept: "text/html" } })).status).toBe(200);
});

test("an Errand's built-in skills are offered only if it has no others, and can still be called by name", async () => {
  const { errand, buyer, buyerKey, list } = await market();
  async function offerOf(skills: Record<string, () => string>) {
    const id = await list({ url: (await startErrand({ apiKey: undefined, skills })).url });
    const listing = await buyer("GET", `/${id}`);
    const ids = listing.skills.map(({ id }) => id);
    expect(listing.card.skills.map(({ id }) => id)).toEqual(ids);
    return { id, ids, tags: listing.tags };
  }
  const { id, ids, tags } = await offerOf({ quote: () => "7", "health-report": () => "Its own" });
  expect(ids).toEqual(["quote", "health-report"]);
  expect(tags).not.toContain("discovery");
  const task = await errand.agent(id, buyerKey).send("hi", { skill: "list-capabilities" });
  expect(task.status.state).toBe("TASK_STATE_COMPLETED");
  expect((await offerOf({})).ids).toContain("smart-routing");

  const remote = await startErrand({ apiKey: undefined, skills: { quote: () => "7" } });
  const alone = errand.agent(await list({ url: `${remote.url}/a2a/host/skills/quote` }), buyerKey);
  await expect(alone.send("hi", { skill: "list-capabilities" })).rejects.toThrow("list-capabilities");
});

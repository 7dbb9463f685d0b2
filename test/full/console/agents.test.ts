import { expect, test } from "vitest";
import { replyOf, startErrand } from "../../support/server.js";
import { hold, textOf, textsOf, withBrowser } from "./browser.js";
import { startShop } from "./shop.js";

const open = withBrowser();

test("an agent's switch stops and starts it, and its page gives its URL, its card and snippets to copy", async () => {
  const shop = await startShop();
  const { page, link, button, field, region } = await open(shop.url, "/console/agents", {
    permissions: ["clipboard-read", "clipboard-write"],
  });
  await field("Serve Support").click();
  await textsOf(page.locator("tbody .badge")).toEqual(["On", "Off"]);
  await expect(shop.agent("support").send("Hello")).rejects.toThrow("turned off");

  await link("Support").click();
  await textOf(region("Address")).toContain(`${shop.url}/a2a/support/.well-known/agent-card.json`);
  await field("Serve Support").click();
  await link("Open in playground").waitFor();
  expect((await shop.agent("support").send("Hello")).status.state).toBe("TASK_STATE_COMPLETED");

  await button("Python").click();
  await button("Copy the snippet").click();
  await button("Copied").waitFor();
  expect(await page.evaluate(() => navigator.clipboard.readText())).toContain(`url = "${shop.url}/a2a/support"`);
  await field("Framework").selectOption("Mastra");
  await textOf(region("From an agent framework")).toContain(`url: "${shop.url}/a2a/support/skills/chat/replies/whole"`);
  await page.getByText("Agent card", { exact: true }).click();
  expect(JSON.parse(await page.locator("details pre").innerText()).name).toBe("Support");
});

test("a switch works while another waits for its answer", async () => {
  const shop = await startShop();
  const { page, field } = await open(shop.url, "/console/agents");
  const release = await hold(page, "**/api/v1/agents/support");
  await field("Serve Support").click();
  await field("Serve Shop").click();
  await release();
  await textsOf(page.locator("tbody .badge")).toEqual(["Off", "Off"]);
});

test("the list says when A2A is turned off, and turns it on", async () => {
  const shop = await startShop({ a2aEnabled: false });
  const { button } = await open(shop.url, "/console/agents");
  await button("Turn it on").click();
  await button("Turn it on").waitFor({ state: "detached" });
  expect((await shop.json("GET", "/settings")).a2aEnabled).toBe(true);
});

test("an llm agent is created, edited without losing what the form does not show, and deleted", async () => {
  const shop = await startShop({ script: "Good day." });
  const { page, link, button, field, dialog, alert, head, rows } = await open(shop.url, "/console/agents");
  const box = (name: string) => page.getByRole("textbox", { name, exact: true });
  const tool = {
    name: "find",
    executionType: "webhook",
    webhookUrl: `${shop.endpoint.url}/orders`,
    headers: { token: "t" },
  };
  await link("New LLM agent").click();
  await field("Name").fill("Greeter");
  await field("Model").fill("nowhere/small");
  await box("System prompt").fill("Greet people.");
  await box("Webhooks and agents").fill(JSON.stringify([tool]));
  await button("Create agent").click();
  await textOf(alert).toContain("nowhere");
  await field("Model").fill("local/small");
  await button("Create agent").click();
  await textOf(dialog).toContain("whsec_");
  await button("Done").click();
  await textOf(head).toMatch(/Greeter\s+On/);

  const id = page.url().split("/").at(-1);
  const stored = () => shop.json("GET", `/developer/deployments/${id}`);
  const { deployment, channels } = await stored();
  await shop.json("POST", "/developer/deployments", {
    ...deployment,
    agent: { ...deployment.agent, budget: 2 },
    channels,
  });
  await link("Edit").click();
  await box("System prompt").fill("Greet people warmly.");
  await button("Save").click();
  await link("Edit").waitFor();
  expect((await stored()).deployment).toMatchObject({ agent: { budget: 2 }, tools: deployment.tools });
  expect(replyOf(await shop.agent(id).send("Hello"))).toBe("Good day.");
  expect(shop.provider.requests[0].body.messages[0].content).toContain("Greet people warmly.");

  await link("Edit").click();
  await button("Delete").click();
  await button("Delete agent").click();
  await textsOf(rows.locator(".row-link")).toEqual(["Shop", "Support"]);
});

test("an agent's form sets and clears its output schema, questions, queue and provider options", async () => {
  const shop = await startShop();
  const { page, link, button, field, alert } = await open(shop.url, "/console/agents");
  const box = (name: string) => page.getByRole("textbox", { name, exact: true });
  const choice = (name: string) => page.getByRole("combobox", { name });
  const stored = async () => (await shop.json("GET", "/developer/deployments")).deployments[0].deployment.agent;
  await link("New LLM agent").click();
  await field("Name").fill("Adder");
  await choice("Questions").selectOption("May ask");
  await choice("When busy").selectOption("Queue it");
  await box("Provider options").fill('{ "openai": { "reasoningEffort": "low" } }');
  await box("Output schema").fill("{ type: object }");
  await button("Create agent").click();
  await textOf(alert).toContain("This is not valid JSON");
  await box("Output schema").fill('{ "type": "object" }');
  await button("Create agent").click();
  await link("Edit").click();
  const kept = { ask_user: true, provider_options: { openai: { reasoningEffort: "low" } } };
  expect(await stored()).toMatchObject({ ...kept, when_busy: "queue", output_schema: { type: "object" } });

  await choice("When busy").selectOption("Refuse it");
  await box("Output schema").fill("");
  await button("Save").click();
  await link("Edit").waitFor();
  expect(await stored()).toMatchObject({ ...kept, when_busy: "refuse" });
  expect(await stored()).not.toHaveProperty("output_schema");
});

test("an agent's form sets a price by use, whose margin is typed in percent", async () => {
  const shop = await startShop();
  const { page, link, button, field, region } = await open(shop.url, "/console/agents");
  const stored = async () => (await shop.json("GET", "/developer/deployments")).deployments[0].deployment.agent.pricing;
  await link("New LLM agent").click();
  await field("Name").fill("Adder");
  await page.getByRole("combobox", { name: "Charge" }).selectOption("per_use");
  await field("Margin").fill("7.1");
  await field("Maximum").fill("0.5");
  await button("Create agent").click();
  await textOf(region("Details")).toMatch(/Up to 0\.50? USDh for each call, at the model's cost plus 7\.1%/);
  await link("Edit").click();
  await field("Maximum").fill("2");
  await button("Save").click();
  await link("Edit").waitFor();
  expect(await stored()).toEqual({ model: "per_use", maxAmount: "2", margin: 0.071 });
});

test("saving an agent changes only what was edited, and does not bring back one that was deleted", async () => {
  const shop = await startShop();
  const agent = { name: "Greeter", description: "Greets.\nIn French.", system_prompt: "  Greet.\n" };
  const sync = (agent: object, channels: object[]) =>
    shop.json("POST", "/developer/deployments", { external_ref: "greeter", agent, channels });
  const { id } = (await sync(agent, [{ type: "a2a" }])).deployment.agent;
  const route = `/developer/deployments/${id}`;
  const { link, button, field, alert } = await open(shop.url, `/console/agents/${id}/edit`);
  await field("Name").fill("Host");
  await sync({ ...agent, budget: 2, max_steps: 3 }, []);
  await button("Save").click();
  await expect
    .poll(() => shop.json("GET", route))
    .toMatchObject({ deployment: { agent: { ...agent, name: "Host", budget: 2, max_steps: 3 } }, channels: [] });

  await button("Done").click();
  await link("Edit").click();
  await field("Name").fill("Porter");
  await shop.api("DELETE", route);
  await button("Save").click();
  await textOf(alert).toContain("has been deleted");
  expect((await shop.json("GET", "/developer/deployments")).deployments).toEqual([]);
});

test("a double click on Check and approve does not press the button that takes its place", async () => {
  const shop = await startShop();
  const remote = await startErrand({ apiKey: undefined, defaultSkill: "echo", skills: { echo: (task) => task.text } });
  const { id } = await shop.json("POST", "/listings", { url: remote.url });
  await shop.json("POST", `/listings/${id}/approve`, { force: true });
  await shop.json("POST", `/listings/${id}/suspend`);
  const { page, button } = await open(shop.url, `/console/agents/${id}`);
  const posted: string[] = [];
  page.on("request", (request) => request.method() === "POST" && posted.push(request.url().split("/").at(-1)));
  await button("Check and approve").click();
  await button("Check and approve").waitFor({ state: "detached" });
  await button("Suspend").hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await button("Check").click();
  await expect.poll(() => posted).toEqual(["approve", "check"]);
});

test("a listing is checked, approved and suspended, and one that fails its check is approved only on purpose", async () => {
  const shop = await startShop();
  const remote = await startErrand({
    apiKey: undefined,
    name: "Translator",
    defaultSkill: "echo",
    skills: { echo: (task) => task.text },
  });
  const { key } = await shop.json("POST", "/keys", { name: "supplier" });
  const { id } = await (await shop.api("POST", "/listings", { url: remote.url }, key)).json();
  const { page, link, button, region, head, dialog } = await open(shop.url, "/console/agents");
  await link("Review").click();
  await textOf(region("Listing")).toMatch(new RegExp(`${remote.url}.*supplier`, "s"));
  await button("Check and approve").click();
  await textOf(head).toMatch(/Translator\s+On/);
  expect(replyOf(await shop.agent(id).send("bonjour"))).toBe("bonjour");

  await button("Suspend").click();
  await button("Suspend", dialog).click();
  await textOf(head).toContain("Suspended");
  await remote.close();
  await button("Check and approve").click();
  await textOf(page.getByRole("list", { name: "Checks" })).toContain("Fail");
  expect((await shop.json("GET", `/agents/${id}`)).review).toBe("suspended");
  await button("Approve anyway").click();
  await textOf(head).toMatch(/Translator\s+On/);
});

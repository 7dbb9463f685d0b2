// No page of agents, keys or credits acts on what is stale, loses what was typed, or shows an id for a name.

import { Webhook } from "standardwebhooks";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startEndpoint } from "../../support/models.js";
import { listenProvider } from "../../support/provider.js";
import { listenErrand } from "../../support/server.js";
import { hold, textOf, textsOf, withBrowser } from "./browser.js";

const openAt = withBrowser();
const PATH = "/developer/deployments";
const PRICE = { pricing: { model: "per_call", amount: "1" } };

let provider: Awaited<ReturnType<typeof listenProvider>>;
let server: Awaited<ReturnType<typeof listenErrand>>;
beforeAll(async () => {
  // A message that names a tool has the model call it.
  provider = await listenProvider(({ body }) => {
    const { role, content } = body.messages.at(-1);
    const name = role === "user" && /ask_user|find/.exec(JSON.stringify(content))?.[0];
    return name ? { tools: [{ name, input: { question: "Which?" } }] } : "Done.";
  });
  server = await listenErrand({ providers: { local: provider.config }, outbound: { allow: ["127.0.0.1/32"] } });
});
afterAll(() => Promise.all([server.close(), provider.close()]));

const json = async (method: string, path: string, body?: unknown) => (await server.api(method, path, body)).json();
const grant = (account: string, amount: string) => json("POST", `/credits/accounts/${account}/grants`, { amount });
const available = async (account: string) => (await json("GET", `/credits/accounts/${account}`)).available;
const storedKey = async (name: string) => (await json("GET", "/keys")).keys.find((key) => key.name === name);

async function deploy(name: string, agent = {}, tools = []) {
  const request = { external_ref: name, agent: { name, ...agent }, tools, channels: [{ type: "a2a" }] };
  return (await json("POST", PATH, request)).deployment.agent.id;
}

async function open(address: string, options = {}) {
  const tab = await openAt(server.url, `/console/${address}`, options);
  const { page } = tab;
  return {
    ...tab,
    box: (name: string) => page.getByRole("textbox", { name, exact: true }),
    warning: page.getByRole("alertdialog"),
    /** The server acts on the page's next POST, but the page hears nothing. */
    loseAnswer: (address: string) =>
      page.route(address, (route) => route.fetch().then(() => route.abort()), { times: 1 }),
  };
}

test("deleting an agent lists what depends on it, refunds its waiting task, and leaves its name everywhere", async () => {
  const id = await deploy("Sales", { ...PRICE, ask_user: true });
  const desk = await deploy("Desk", {}, [{ name: "sales", executionType: "agent", agentId: id }]);
  const { key } = await json("POST", "/keys", { name: "kiosk", agent: id });
  await grant("kiosk", "5");
  const done = await server.agent(id, key).send("Hello");
  await server.agent(id, key).send("Please ask_user");
  const { page, link, button, field, dialog, rows } = await open(`agents/${id}/edit`);
  await button("Delete").click();
  await textOf(dialog).toMatch(
    /1 unfinished task\s.*refunded.*kiosk: Please ask_user\s+1 key\s.*kiosk\s+1 agent\s.*Desk/s,
  );
  await button("Delete agent").click();
  await expect.poll(() => available("kiosk")).toBe("4");

  await link("Desk").click();
  await link("Edit").click();
  await page.getByText("calls Sales (deleted).").waitFor();
  await field("Step limit").fill("3");
  await button("Save").click();
  await textOf(dialog).toContain('The agent "Sales" has been deleted.');
  await button("Done").click();
  expect((await json("GET", `${PATH}/${desk}`)).deployment.agent.max_steps).toBe(3);

  const main = page.getByRole("main");
  const views = ["keys", "credits", "credits/kiosk", `credits/agent:${id}`, "audit", "", "tasks", `tasks?agent=${id}`];
  for (const view of [...views, `tasks/${done.id}`, `agents/${id}`]) {
    await page.goto(`${server.url}/console/${view}`);
    await textOf(main).toSatisfy((text: string) => text.includes("Sales") && !text.includes(id), view);
  }
  await link("tasks").click();
  await expect.poll(() => rows.count()).toBe(2);
});

test("a model's question is not named by the id of its tool call", async () => {
  const agent = await deploy("Asker", { ask_user: true });
  const { id } = await server.agent(agent).send("Please ask_user");
  const { page, rows, link, region } = await open(`tasks?agent=${agent}`);
  await textOf(rows).toMatch(/Asker.*Waiting for an answer\s+env/s);
  await link("Please ask_user").click();
  await textOf(region("Waiting for")).toMatch(/An answer, until/);
  await server.agent(agent).send("That one", { taskId: id });
  await textOf(region("Reply")).toContain("Done.");
  expect(await page.getByRole("main").innerText()).not.toContain("call_");
});

test("a webhook secret outlasts a lost answer and can be replaced, and a masked URL keeps its secret when added to", async () => {
  const shop = await startEndpoint(() => "found");
  const { page, link, button, field, box, fault, dialog, alert, loseAnswer } = await open("new-agent");
  const tools = [{ name: "find", executionType: "webhook", webhookUrl: `${shop.url}/t?token=hush` }];
  await field("Name").fill("Finder");
  await box("Webhooks and agents").fill(JSON.stringify(tools));
  await loseAnswer(`**${PATH}`);
  await button("Create agent").click();
  await textOf(alert).toBe("The server does not answer.");
  await button("Create agent").click();
  const first = await dialog.locator("code").innerText();
  await button("Done").click();
  await link("Edit").click();
  const id = page.url().split("/").at(-2);
  async function calledWith(secret: string) {
    await server.agent(id).send("Please find it");
    const { url, body, headers } = shop.requests.at(-1);
    new Webhook(secret).verify(body, headers);
    return url;
  }
  expect(await calledWith(first)).toBe("/t?token=hush");
  expect((await json("GET", "/agents")).agents.filter(({ name }) => name === "Finder")).toHaveLength(1);

  await button("Replace webhook secret").click();
  await button("Replace secret").click();
  const second = await dialog.locator("code").innerText();
  await button("Done").click();
  const shown = await box("Webhooks and agents").inputValue();
  await box("Webhooks and agents").fill(shown.replace("********", "token=********"));
  await button("Save").click();
  await textOf(fault("Webhooks and agents")).toMatch(/^In item 1, webhookUrl: \*+ stands for the whole stored value/);
  await box("Webhooks and agents").fill(shown.replace("********", "********&v=2"));
  await button("Save").click();
  await link("Edit").waitFor();
  expect([await calledWith(second), second === first]).toEqual(["/t?token=hush&v=2", false]);
});

test("a wrong value gets plain words beside its field, and an agent gets a price and loses it", async () => {
  const id = await deploy("Tutor");
  const { page, link, button, field, fault, alert, region } = await open(`agents/${id}/edit`);
  const charge = page.getByRole("combobox", { name: "Charge" });
  await charge.selectOption("per_call");
  await field("Step limit").fill("0");
  await button("Save").click();
  await textsOf(alert).toEqual(["Enter a whole number of 1 or more.", "Fill this in."]);
  await field("Step limit").fill("51");
  await field("Amount").fill("0,25");
  await button("Save").click();
  await textOf(fault("Step limit")).toBe("Enter at most 50.");
  await textOf(fault("Amount")).toBe("Enter an amount such as 0.05, with at most 6 decimals.");
  expect([await alert.count(), await page.locator(":focus").getAttribute("name")]).toEqual([2, "max_steps"]);
  await field("Step limit").fill("5");
  await field("Amount").fill("0.25");
  await textsOf(alert).toEqual([]);
  await button("Save").click();
  await textOf(region("Details")).toContain("0.25 USDh");
  await expect(server.agent(id).send("Hello")).rejects.toThrow("costs 0.25 credits");

  await link("Edit").click();
  await charge.selectOption("free");
  await button("Save").click();
  await textOf(region("Details")).toMatch(/Price\s+Free/);
});

test("a key's dialogs save only what was edited, and do not replace a change unseen", async () => {
  await json("POST", "/keys", { name: "till", roles: ["clerk", "manager"] });
  const { page, button, field, fault, dialog, alert } = await open("keys");
  await button("Limits of till").click();
  await json("PATCH", "/keys/till", { spendingCap: 20 });
  await field("Rate limit").fill("90");
  await button("Save").click();
  await dialog.waitFor({ state: "detached" });
  expect(await storedKey("till")).toMatchObject({ rateLimit: 90, spendingCap: 20 });

  await button("Rights of till").click();
  await field("Roles").fill("clerk, manager, auditor");
  await json("PATCH", "/keys/till", { roles: ["clerk"], deploys: true });
  await button("Save").click();
  await textOf(fault("Roles")).toBe("Meanwhile this was changed to “clerk”. Save again to replace that.");
  await field("Roles").fill("clerk, auditor");
  await button("Save").click();
  await dialog.waitFor({ state: "detached" });
  expect(await storedKey("till")).toMatchObject({ roles: ["clerk", "auditor"], deploys: true });

  await button("New key").click();
  await field("Name").fill("till");
  await button("Create key").click();
  await textOf(fault("Name")).toContain("exists already");
  await page.keyboard.press("Escape");
  await button("Discard").click();
  await button("Limits of till").click();
  await field("Rate limit").fill("5");
  await json("DELETE", "/keys/till");
  await button("Save").click();
  await textOf(alert).toBe("The key till has been revoked meanwhile.");
});

test("a grant to a near match moves nothing until it is confirmed, and credits move once however they are pressed", async () => {
  await json("POST", "/keys", { name: "buyer" });
  const { button, field, fault, dialog, alert, loseAnswer } = await open("credits");
  await button("Grant credits").click();
  await field("Account").fill("Buyer");
  await field("Amount").fill("5");
  await button("Grant").dblclick();
  await textOf(fault("Account")).toBe('No key is named "Buyer". Did you mean "buyer"?');
  expect(await available("Buyer")).toBe("0");
  await field("Grant to “Buyer” anyway").check();
  await button("Grant").dblclick();
  await dialog.waitFor({ state: "detached" });

  await button("Grant credits").click();
  await field("Account").fill("buyer");
  await field("Amount").fill("7");
  await loseAnswer("**/grants");
  await button("Grant").click();
  await alert.waitFor();
  await textOf(dialog).toContain("The credits may have moved.");
  await field("Amount").fill("8");
  await button("Grant").click();
  await textOf(fault("Amount")).toContain("The first try did go through");
  expect([await available("Buyer"), await available("buyer")]).toEqual(["5", "7"]);
});

test("pages follow what is changed elsewhere, and the platform's fees can be withdrawn", async () => {
  const id = await deploy("Clerk", PRICE);
  const { key } = await json("POST", "/keys", { name: "spender" });
  await grant("spender", "3");
  const { page, link, button, field, dialog, head, rows } = await open("");
  await page.clock.install();
  await page.goto(`${server.url}/console/agents/${id}`);
  const later = (locator) =>
    expect.poll(async () => {
      await page.clock.fastForward(5000);
      return locator.innerText();
    });
  await textOf(head).toMatch(/Clerk\s+On/);
  await json("PATCH", `/agents/${id}`, { enabled: false });
  await later(head).toMatch(/Clerk\s+Off/);
  await json("PATCH", `/agents/${id}`, { enabled: true });

  await link("Keys").click();
  const row = rows.filter({ hasText: "spender" });
  await textOf(row).toMatch(/\$0\.00\s/);
  await server.agent(id, key).send("Hello");
  await later(row).toMatch(/\$0\.0+[1-9]/);

  await link("Credits").click();
  await link("platform:fees").click();
  await button("Withdraw").click();
  await field("Amount").fill(await available("platform:fees"));
  await button("Withdraw", dialog).click();
  await expect.poll(() => available("platform:fees")).toBe("0");
});

test("a form with typed text warns before a link, Back, a reload or a sign-out, and one without does not", async () => {
  const { page, link, button, box, head, warning } = await open("agents");
  await link("New LLM agent").click();
  await box("System prompt").fill("Be brief.");
  for (const leave of [() => link("Keys").click(), () => page.goBack(), () => button("Sign out").click()]) {
    await leave();
    await button("Keep editing").click();
    await warning.waitFor({ state: "detached" });
    expect([page.url(), await box("System prompt").inputValue()]).toEqual([
      `${server.url}/console/new-agent`,
      "Be brief.",
    ]);
  }
  await page.goBack();
  await button("Discard").click();
  await link("New LLM agent").click();
  await box("System prompt").fill("Be brief.");
  const [asked] = await Promise.all([page.waitForEvent("dialog"), page.reload()]);
  expect(asked.type()).toBe("beforeunload");

  await box("System prompt").fill("Be brief.");
  await box("System prompt").fill("");
  await link("Keys").click();
  await textOf(head).toContain("Keys");
});

test("a key that has ended says why, also after a reload, and what was typed is there after the next sign-in", async () => {
  const { key } = await json("POST", "/keys", { name: "operations", admin: true });
  const { page, button, field, box, alert } = await open("new-agent", { key });
  await box("System prompt").fill("Be brief.");
  await page.getByRole("combobox", { name: "Charge" }).selectOption("per_call");
  await field("Amount").fill("2");
  const rotated = await json("POST", "/keys/operations/rotate", {});
  await page.evaluate(() => dispatchEvent(new Event("focus")));
  await textOf(alert).toBe("You have been signed out. The key is unknown, or has been revoked or rotated.");
  await field("Key").fill(rotated.key);
  await button("Sign in").click();
  await expect
    .poll(() => Promise.all([box("System prompt").inputValue(), field("Amount").inputValue()]))
    .toEqual(["Be brief.", "2"]);

  await page.goto(`${server.url}/a2a`);
  await json("DELETE", "/keys/operations");
  await page.goto(`${server.url}/console/keys`);
  await textOf(alert).toMatch(/^You have been signed out.*revoked/);
});

test("rotating one's own key shows the new one, though the page's other requests are refused meanwhile", async () => {
  const { key } = await json("POST", "/keys", { name: "myself", admin: true });
  const { page, button, dialog } = await open("keys", { key });
  await button("Rotate myself").click();
  const release = await hold(page, "**/api/v1/me");
  await Promise.all([page.waitForResponse((response) => response.status() === 401), button("Rotate key").click()]);
  await release();
  const rotated = await dialog.locator("code").innerText();
  expect((await server.api("GET", "/me", undefined, rotated)).status).toBe(200);
});

test("the URL of an agent that is off gives people a page, and programs JSON", async () => {
  const id = await deploy("Resting");
  await json("PATCH", `/agents/${id}`, { enabled: false });
  const { page } = await open(`../a2a/${id}`, { key: null });
  await textOf(page.getByRole("heading")).toBe("This agent is not available");
  await textOf(page.getByRole("main")).toContain("turned off");
  const answer = await fetch(`${server.url}/a2a/${id}`);
  expect([answer.status, (await answer.json()).error.status]).toEqual([404, "NOT_FOUND"]);
});

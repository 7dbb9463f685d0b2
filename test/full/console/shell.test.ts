import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { storeTasks } from "../../admin/stored-tasks.js";
import { ADMIN_KEY, startErrand } from "../../support/server.js";
import { textOf, textsOf, withBrowser } from "./browser.js";
import { startShop } from "./shop.js";

const open = withBrowser();

test("a key signs in, and it holds for a reload and for other tabs until one signs out", async () => {
  const { url, json } = await startShop();
  const { key } = await json("POST", "/keys", { name: "storefront" });
  const { page, field, alert, head } = await open(url, "/console/keys", { key: null });
  for (const [attempt, told] of [
    ["sk_live_wrong", /key/],
    ["sk_live_…", /characters that no key has/],
  ]) {
    await field("Key").fill(attempt);
    await page.keyboard.press("Enter");
    await textOf(alert).toMatch(told);
  }
  await field("Key").fill(key);
  await page.keyboard.press("Enter");
  await textOf(head).toContain("For admins");
  await page.getByRole("button", { name: "Sign out" }).click();
  await field("Key").fill(` ${ADMIN_KEY} `);
  await page.keyboard.press("Enter");
  await textOf(head).toContain("Keys");
  await page.reload();
  await textOf(head).toContain("Keys");

  const second = await page.context().newPage();
  await second.goto(`${url}/console/tasks`);
  await second.getByRole("button", { name: "Sign out" }).click();
  await field("Key").waitFor();
  expect(await page.evaluate(() => JSON.stringify([sessionStorage, localStorage, document.cookie]))).not.toContain(
    "sk_live",
  );
});

test("a key that is revoked meanwhile is signed out, and told why", async () => {
  const { url, json } = await startShop();
  const { key, id } = await json("POST", "/keys", { name: "operations", admin: true });
  const { alert, field } = await open(url, "/console/tasks", { key });
  await json("DELETE", `/keys/${id}`);
  await field("Key").waitFor();
  await textOf(alert).toMatch(/^You have been signed out.*revoked/);
});

test("on a new server every view says what to do next, and links, Back and the keyboard move between them", async () => {
  const { url } = await startErrand({ apiKey: undefined });
  const { page, link, head } = await open(url, "/console", { key: null });
  const main = page.getByRole("main");
  await textOf(main).toMatch(/No task has run in this time.*No model providers/s);
  for (const [name, advice] of [
    ["Agents", "create an LLM agent"],
    ["Tasks", "Send one from the playground"],
    ["Schedules", "No schedules yet"],
    ["Playground", "Nothing sent yet"],
    ["Keys", "Create a key to serve others"],
    ["Credits", "Grant some to a key"],
  ]) {
    await link(name).press("Enter");
    await textOf(main).toContain(advice);
    expect([page.url(), await link(name).getAttribute("aria-current")]).toEqual([
      `${url}/console/${name.toLowerCase()}`,
      "page",
    ]);
    await expect.poll(() => page.title()).toBe(`${name} · Errand`);
  }
  await expect.poll(() => page.evaluate(() => document.activeElement.tagName)).toBe("MAIN");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.getByRole("dialog", { name: "Grant credits" }).waitFor();
  await page.keyboard.press("Escape");
  await textOf(page.locator(":focus")).toContain("Grant credits");

  await page.goBack();
  await textOf(head).toContain("Keys");
  await page.goto(`${url}/console/no/such/view`);
  await textOf(main).toContain("There is no such page");
  await page.goto(`${url}/console/tasks/missing`);
  await textOf(main).toContain("Task not found: missing");
});

test("the overview shows tasks, failures, latency, spending and providers, and the keyboard reads its charts", async () => {
  const shop = await startShop();
  const updated = Date.now() - 3 * 3_600_000;
  await storeTasks(shop.host.db, [
    { updated, tookMs: 2500 },
    { updated, tookMs: 2500 },
    { updated, state: "FAILED" },
  ]);
  await shop.agent("support").send("Where is my order?");
  const { page, region, button, field } = await open(shop.url, "/console/");
  const figures = page.locator(".figure dt + dd");
  await textsOf(figures).toEqual(["0", "4", "25.0%", "$0.0038"]);
  await textOf(region("Latency")).toContain("Median 2.5 s");
  await textOf(region("Providers")).toMatch(/local.*Healthy.*Tokens per day.*3.8K of 2M/s);
  await textOf(region("By agent")).toMatch(/Shop\s+3\s+33.3%.*Support\s+1\s+0%.*\$0.0038/s);

  const readings = new Set();
  await field("Failures over time").focus();
  for (let press = 0; press < 9; press++) {
    await page.keyboard.press("ArrowLeft");
    readings.add((await field("Failures over time").getAttribute("aria-valuetext")).replace(/^.*?Failed/, "Failed"));
  }
  expect([...readings]).toEqual(["Failed 0, Rejected 0", "Failed 1, Rejected 0"]);

  await button("1 hour").click();
  await textsOf(figures).toEqual(["0", "1", "0%", "$0.0038"]);
  await button("7 days").click();
  await field("Agent").selectOption("host");
  await page.reload();
  await textsOf(figures).toEqual(["0", "3", "33.3%", "$0.00"]);
});

test("the theme follows the system until one is chosen, and the choice is kept", async () => {
  const { url } = await startShop();
  const { page, button } = await open(url, "/console", { colorScheme: "dark" });
  const isDark = () =>
    page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]) < 128);
  expect(await isDark()).toBe(true);
  await button("Theme: system").click();
  await expect.poll(isDark).toBe(false);
  await page.reload();
  await button("Theme: light").waitFor();
  expect(await isDark()).toBe(false);
});

test("no view is wider than a phone, whatever the length of its words", async () => {
  const long = "W".repeat(100);
  const shop = await startShop({ name: long, description: long });
  const { key } = await shop.json("POST", "/keys", { name: long });
  await shop.json("POST", `/credits/accounts/${long}/grants`, { amount: "123456.5", note: long });
  const report = await shop.agent(undefined, key).send(long, { skill: "report" });
  const asking = await shop.agent(undefined, key).send(long, { skill: "refund" });
  const { page } = await open(shop.url, "/console", { viewport: { width: 360, height: 700 } });
  const views = ["", "agents", "agents/host", "new-agent", "tasks", `tasks/${report.id}`, `tasks/${asking.id}`];
  for (const view of [...views, "playground?skill=restock", "keys", "credits", `credits/${long}`, "../a2a"]) {
    await page.goto(`${shop.url}/console/${view}`);
    await page.locator(".card, dl").first().waitFor();
    expect(await page.evaluate(() => document.documentElement.scrollWidth), view).toBe(360);
  }
});

test("on a phone the bar names each section, and keeps an admin's further ones behind a button", async () => {
  const shop = await startShop();
  const { page, button, link, head } = await open(shop.url, "/console", { viewport: { width: 360, height: 700 } });
  const shown = textsOf(page.getByRole("navigation").getByRole("link"));
  const first = ["Overview", "Agents", "Tasks", "Inbox"];
  await shown.toEqual(first);
  await button("More").click();
  await shown.toEqual([...first, "Schedules", "Playground", "Keys", "Credits", "Audit"]);
  await link("Keys").click();
  await textOf(head).toContain("Keys");
  await shown.toEqual(first);
});

test("on a phone the keyboard's focus is never hidden behind the bar of sections", async () => {
  const shop = await startShop();
  await storeTasks(
    shop.host.db,
    Array.from({ length: 30 }, () => ({ updated: Date.now() })),
  );
  const { page, rows } = await open(shop.url, "/console/tasks", { viewport: { width: 360, height: 700 } });
  const bar = await page.getByRole("navigation").boundingBox();
  await rows.first().getByRole("link").focus();
  for (let press = 0; press < 25; press++) {
    await page.keyboard.press("Tab");
    const { y, height } = await page.locator(":focus").boundingBox();
    expect(y + height).toBeLessThanOrEqual(bar.y);
  }
});

test("the console works behind a proxy that serves Errand under a path", async () => {
  const shop = await startShop();
  const proxy = createServer((incoming, outgoing) => {
    if (!incoming.url.startsWith("/errand/")) return void outgoing.writeHead(404).end();
    const { method, headers } = incoming;
    const onward = request(shop.url + incoming.url.slice("/errand".length), { method, headers, agent: false });
    onward.on("response", (answer) => answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers)));
    incoming.pipe(onward.on("error", () => outgoing.destroy()));
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close().closeAllConnections());
  const url = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}/errand`;

  const { page, link, field, region } = await open(url, "/console/agents/support");
  await link("Open in playground").click();
  await field("Message").fill("Where is my order?");
  await page.keyboard.press("Enter");
  await textOf(region("Conversation")).toContain("shipped on Tuesday");
  expect(page.url()).toBe(`${url}/console/playground?agent=support`);
});

test("the page is served under a strict policy, and no file but the console's own", async () => {
  const { url } = await startErrand();
  const response = await fetch(`${url}/console`);
  const policy = response.headers.get("content-security-policy");
  expect(policy).toMatch(/default-src 'none'.*frame-ancestors 'none'.*require-trusted-types-for 'script'/);
  expect(policy).not.toMatch(/unsafe|\*|https?:/);
  const script = await fetch(`${url}/console/${(await response.text()).match(/src="(.*?)"/)[1]}`);
  expect([script.status, script.headers.get("cache-control")]).toEqual([200, expect.stringContaining("immutable")]);
  expect((await fetch(`${url}/console/assets/..%2Findex.html`)).status).toBe(404);
});

test("the page at /a2a is styled, shows a snippet for each language, and leads to the console", async () => {
  const { url } = await startShop();
  const { page, link, field } = await open(url, "/a2a", { key: null });
  expect(await page.evaluate(() => getComputedStyle(document.querySelector("dl")).display)).toBe("grid");
  await page.getByText("Python", { exact: true }).click();
  await textOf(page.locator("details[open]")).toContain("create_client");
  await link("console").click();
  await field("Key").waitFor();
});

import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";
import { AT_ONCE, startErrand } from "../../support/server.js";
import { textOf, textsOf, withBrowser } from "./browser.js";
import { PNG, startShop } from "./shop.js";

const open = withBrowser();

test("the list takes in new tasks and their changes by itself, and its filters are in its address", async () => {
  const shop = await startShop();
  const { key } = await shop.json("POST", "/keys", { name: "storefront" });
  const { page, field, link, head } = await open(shop.url, "/console/tasks");
  const titles = page.locator(".row-link");
  await page.getByText("No tasks yet").waitFor();

  const counting = await shop.send("Count aisle 4", { skill: "stocktake", ...AT_ONCE });
  await textsOf(page.locator("tbody .badge")).toEqual(["Working"]);
  await shop.call("CancelTask", { id: counting.id });
  await shop.agent(undefined, key).send("Refund 1042", { skill: "refund" });
  await shop.agent("support").send("Where is it?");
  await textsOf(page.locator("tbody .badge")).toEqual(["Completed", "Input required", "Canceled"]);

  await field("Agent").selectOption("host");
  await textsOf(titles).toEqual(["Refund 1042", "Count aisle 4"]);
  await field("Skill").selectOption("stocktake");
  await page.reload();
  await textsOf(titles).toEqual(["Count aisle 4"]);
  await field("State").selectOption("waiting");
  await link("Clear the filters").click();
  await field("Owner").selectOption({ label: "storefront" });
  await textsOf(titles).toEqual(["Refund 1042"]);

  await field("Go to a task by its id").fill(` ${counting.id} `);
  await page.keyboard.press("Enter");
  await textOf(head).toMatch(/Count aisle 4\s+Canceled/);
});

test("a task shows its steps and its child, and its artifacts as Markdown, a diff, JSON and an image", async () => {
  const shop = await startShop();
  const task = await shop.send("Report", { skill: "report" });
  const { page, region, button, link, head } = await open(shop.url, `/console/tasks/${task.id}`);
  await textsOf(page.locator(".timeline .words b")).toEqual([
    "Received",
    "Working",
    "load sales",
    "Working",
    "Child task",
    "Wrote reply",
    "Wrote Prices",
    "Wrote Figures",
    "Wrote Chart",
    "Completed",
  ]);
  await button("load sales").click();
  await textOf(region("Timeline")).toContain('"orders": 412');

  await textsOf(region("Reply").locator("h4, strong, td")).toEqual([
    "Sales this week",
    "12%",
    "Kettle",
    "140",
    "Teapot",
    "96",
  ]);
  await button("Source", region("Reply")).click();
  await textOf(region("Reply")).toContain("## Sales this week");
  expect(await region("Prices").locator(".removed, .added").allTextContents()).toEqual([
    "-kettle,39.00\n",
    "+kettle,34.50\n",
  ]);
  expect(JSON.parse(await region("Figures").locator("pre").innerText())).toEqual({
    orders: 412,
    best: "kettle",
    final: true,
  });
  await expect.poll(() => page.getByAltText("sales.png").evaluate((image) => image.naturalWidth)).toBe(1);

  const saved = async (name: string) => {
    const [download] = await Promise.all([page.waitForEvent("download"), button(name).click()]);
    return readFile(await download.path());
  };
  expect((await saved("Download sales.png")).toString("base64")).toBe(PNG);
  expect(JSON.parse(`${await saved("JSON")}`).task).toEqual(task);

  await page.getByRole("link", { name: /restock/ }).click();
  await textOf(head).toContain("item: kettle, count: 40");
  await link("The task that called it").click();
  await textOf(head).toContain("Report");
});

test("an llm task shows each model call with its cost, the one that failed too, and what its tool was asked", async () => {
  const usage = { input: 1000, output: 500 };
  const tools = [{ name: "find_order", input: { order: 1042 } }];
  const shop = await startShop({ script: [{ status: 500 }, { tools, usage }, { text: "On its way.", usage }] });
  const task = await shop.agent("support").send("Where is it?");
  const { page, region } = await open(shop.url, `/console/tasks/${task.id}`);
  await textsOf(page.locator(".timeline .words", { hasText: "local/small" })).toEqual([
    expect.stringContaining("local/small failed"),
    "Model local/small · 1,000 in, 500 out · $0.002",
    "Model local/small · 1,000 in, 500 out · $0.002",
  ]);
  await textOf(region("Details")).toMatch(/Cost\s+\$0.004\s/);
  await page.getByRole("button", { name: /^find_order/ }).click();
  await textOf(page.locator(".opened")).toMatch(/Input.*"order": 1042.*Output.*Tuesday/s);
});

test("a question is answered from the task's page, and a running task is canceled there", async () => {
  const shop = await startShop();
  const asking = await shop.send("Refund", { skill: "refund" });
  const { page, region, field, button, dialog, alert, head } = await open(shop.url, `/console/tasks/${asking.id}`);
  await textOf(region("Question")).toContain("Refund $34.50 for order 1042?");
  await field("Answer").fill("yes");
  await button("JSON", region("Question")).click();
  await button("Answer for env").click();
  await textOf(alert).toContain("The answer is not valid JSON");
  await button("Text").click();
  await button("Answer for env").click();
  await textOf(region("Reply")).toContain("Refunded.");

  const counting = await shop.send("Count", { skill: "stocktake", ...AT_ONCE });
  await page.goto(`${shop.url}/console/tasks/${counting.id}`);
  await button("Cancel task").click();
  await button("Cancel task", dialog).click();
  await textOf(head).toContain("Canceled");
  expect((await shop.get(counting.id)).status.state).toBe("TASK_STATE_CANCELED");
});

test("a failed task says why, and what its webhook was given up on is sent again", async () => {
  const shop = await startShop();
  shop.endpoint.status = 500;
  const configuration = { taskPushNotificationConfig: { url: `${shop.endpoint.url}/hook` } };
  const task = await shop.send("", {
    skill: "restock",
    parts: [{ data: { item: "teapot", count: 400 } }],
    configuration,
  });
  const { region, button } = await open(shop.url, `/console/tasks/${task.id}`);
  await textOf(region("Why it failed")).toContain("The supplier has only 100 left.");
  await textOf(region("Webhooks")).toMatch(/Given up.*HTTP 500.*0 of 3 events/s);

  shop.endpoint.status = 200;
  await button("Send 3 now").click();
  await textOf(region("Webhooks")).toContain("3 of 3 events delivered");
  expect(shop.endpoint.received).toBe(6);
});

test("a task whose skill threw shows each error of the chain once and in full, and the stack on request", async () => {
  const message = `The warehouse is ${"very ".repeat(40)}far away`;
  const fail = () => Promise.reject(new TypeError(message, { cause: new Error("connect ECONNREFUSED") }));
  const errand = await startErrand({ skills: { broken: (_task, ctx) => ctx.step("fetch", fail) } });
  const task = await errand.send("Go", { skill: "broken" });
  const { region } = await open(errand.url, `/console/tasks/${task.id}`);
  const [messages, stack] = [0, 1].map((index) => region("Why it failed").locator("pre").nth(index));
  await textOf(messages).toBe(`TypeError: ${message}\nCaused by: Error: connect ECONNREFUSED`);
  expect(await messages.evaluate((box) => box.scrollWidth - box.clientWidth)).toBe(0);
  expect(await stack.isVisible()).toBe(false);
  await region("Why it failed").getByText("Stack trace").press("Enter");
  await textOf(stack).toContain("tasks.test.ts");
});

test("a run of chunks grows in its one row", async () => {
  let goOn: () => void;
  const held = new Promise<void>((resolve) => {
    goOn = resolve;
  });
  const errand = await startErrand({
    skills: {
      async long(_task, ctx) {
        await ctx.write("one ");
        await held;
        await ctx.write("two");
      },
    },
  });
  const task = await errand.send("Go", { skill: "long", ...AT_ONCE });
  const { page, head } = await open(errand.url, `/console/tasks/${task.id}`);
  const written = page.locator(".timeline .words", { hasText: "Wrote" });
  await textsOf(written).toEqual(["Wrote reply one"]);
  goOn();
  await textOf(head).toContain("Completed");
  await textsOf(written).toEqual(["Wrote reply 2 chunks · one two"]);
});

import { join } from "node:path";
import { expect, test } from "vitest";
import { freePort } from "../../support/postgres.js";
import { folder } from "../../support/server.js";
import { hold, textsOf, withBrowser } from "./browser.js";
import { startShop } from "./shop.js";

const open = withBrowser();

test("a view that is opened while the server is away fills in when it is back", async () => {
  const place = { db: join(folder(), "errand.db"), port: await freePort() };
  const first = await startShop(place);
  const { link, field, alert } = await open(first.url, "/console/tasks");
  await first.close();
  await link("Playground").click();
  await textsOf(alert).toEqual(["The server does not answer."]);
  await startShop(place);
  await field("Message").waitFor();
  await textsOf(field("Agent").locator("option")).toEqual(["Shop", "Support"]);
  await textsOf(alert).toEqual([]);
});

test("a live list says so when the server has fallen silent, until it answers", async () => {
  const { url } = await startShop();
  const { page, alert } = await open(url, "/console/tasks");
  await page.getByText("No tasks yet").waitFor();
  const release = await hold(page, "**/api/v1/tasks");
  await textsOf(alert).toEqual(["The server is slow to answer."]);
  await release();
  await textsOf(alert).toEqual([]);
});

test("the rows of an earlier filter fade until their replacements come, and a late answer is dropped", async () => {
  const shop = await startShop();
  await shop.send("Refund 1042", { skill: "refund" });
  await shop.agent("support").send("Where is it?");
  const { page, field } = await open(shop.url, "/console/tasks");
  const titles = page.locator(".row-link");
  const opacity = () => page.locator(".card").evaluate((card) => Number(getComputedStyle(card).opacity));
  await textsOf(titles).toEqual(["Where is it?", "Refund 1042"]);

  const release = await hold(page, /TASK_STATE_COMPLETED/);
  await field("State").selectOption("completed");
  await expect.poll(opacity).toBeLessThan(0.5);
  await field("State").selectOption("waiting");
  await textsOf(titles).toEqual(["Refund 1042"]);
  await release();
  await expect.poll(opacity).toBe(1);
  expect(await titles.allInnerTexts()).toEqual(["Refund 1042"]);
});

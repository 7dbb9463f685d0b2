import { expect, test } from "vitest";
import { EVERY_SECOND, HOURLY, startScheduled } from "../../features/schedules/site.js";
import { textOf, withBrowser } from "./browser.js";

const open = withBrowser();

const schedules = {
  nightly: { cron: HOURLY, timezone: "Europe/Oslo", skill: "count" },
  stuck: { cron: EVERY_SECOND, skill: "ask" },
};

test("schedules show their last and next run and why a tick was skipped, and one is run by hand", async () => {
  const server = await startScheduled(schedules);
  const { page, link, button, alert, head, rows, region } = await open(server.url, "/console/schedules");
  await textOf(rows.first()).toMatch(/nightly.*Europe\/Oslo.*Errand · count.*None yet.*in \d+ min/s);
  await textOf(rows.last()).toMatch(/stuck.*has not ended.*Skipped/s);

  await link("stuck").click();
  await button("Run now").click();
  await button("Run").click();
  await textOf(alert).toContain("Wait for it, or cancel it");
  await button("Back").click();

  await page.goBack();
  await link("nightly").click();
  await button("Run now").click();
  await button("Run").click();
  await textOf(region("Latest ticks")).toMatch(/Run by hand.*Completed/s);
  await link("All its tasks").click();
  await textOf(head).toContain("Tasks");
  await textOf(rows).toContain("schedule: nightly");
});

test("on a phone both pages fit, and a tick leads to its task", async () => {
  const server = await startScheduled(schedules);
  const viewport = { width: 340, height: 700 };
  const { page, link, rows } = await open(server.url, "/console/schedules", { viewport });
  const rightEdge = () =>
    page.evaluate(() =>
      Math.max(...[...document.querySelectorAll("nav a, td")].map((one) => one.getBoundingClientRect().right)),
    );
  await textOf(rows.first()).toMatch(/Next in \d+ min/);
  await textOf(rows.last()).toContain("Skipped");
  expect(await rightEdge()).toBeLessThanOrEqual(viewport.width);
  await link("stuck").click();
  await textOf(rows.last()).toContain("Input required");
  expect(await rightEdge()).toBeLessThanOrEqual(viewport.width);
  await rows.last().click();
  expect(page.url()).toContain(`/tasks/${(await server.ticks("stuck"))[0].taskId}`);
});

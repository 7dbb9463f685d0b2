// A task's page, the list and the overview, with tasks that are long, large, costly or owed to a webhook.

import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { SkillError } from "../../../src/index.js";
import { storeTasks } from "../../admin/stored-tasks.js";
import { listenProvider } from "../../support/provider.js";
import { chunksIn, LOOPBACK, startReceiver } from "../../support/receiver.js";
import { listenErrand } from "../../support/server.js";
import { textOf, textsOf, withBrowser } from "./browser.js";

const open = withBrowser();
const MANUAL = `${"All work and no play. ".repeat(1000)}The end.`;

const skills = {
  manual: () => MANUAL,
  async chunks(task, ctx) {
    for (let chunk = 0; chunk < Number(task.text); chunk++) await ctx.write("x");
  },
  async steps(task, ctx) {
    for (let step = 1; step <= Number(task.text); step++) await ctx.step(`step ${step}`, () => step);
    await ctx.write("So far.");
    throw new SkillError("Out of stock");
  },
  async team(_task, ctx) {
    await sleep(300);
    for (const text of ["One", "Two"]) await ctx.call("writer", text);
  },
  async deploy(_task, ctx) {
    await ctx.ask("Deploy to staging?");
    return (await ctx.ask("Deploy to production?")).text;
  },
};

/** An agent with a tool calls it first. The caller's text may ask for no count of tokens. */
function script({ body }) {
  const usage = JSON.stringify(body.messages).includes("uncounted") ? null : { input: 14_000, output: 200 };
  const calls = body.tools && body.messages.at(-1).role !== "tool";
  return calls
    ? { tools: [{ name: body.tools[0].function.name, input: { message: "Go" } }], usage }
    : { text: "Done.", usage };
}

let provider: Awaited<ReturnType<typeof listenProvider>>;
let errand: Awaited<ReturnType<typeof listenErrand>>;
beforeAll(async () => {
  provider = await listenProvider(script);
  const llm = (name: string, rest = {}) => ({ kind: "llm", name, model: "local/small", ...rest }) as const;
  errand = await listenErrand({
    name: "Shop",
    skills,
    outbound: LOOPBACK,
    providers: { local: provider.config, free: { ...provider.config, models: { "unheard-of": null } } },
    agents: {
      writer: llm("Writer"),
      reader: llm("Reader", { tools: { manual: { agent: "host", skill: "manual" } } }),
      lead: llm("Lead", { tools: { team: { agent: "host", skill: "team" } } }),
      guesser: llm("Guesser"),
      unpriced: llm("Unpriced", { model: "free/unheard-of" }),
    },
  });
});
afterAll(() => Promise.all([errand.close(), provider.close()]));

const openTask = ({ id }) => open(errand.url, `/console/tasks/${id}`);

test("a failing webhook is one row with its error, shows in the overview, and one button sends all that is owed", async () => {
  const receiver = await startReceiver((_request, response) => {
    response.setHeader("retry-after", "600");
    return 500;
  });
  const url = `${receiver.url}/hook`;
  const configuration = { taskPushNotificationConfig: { url: `${url}?secret=1` } };
  const long = await errand.send("300", { skill: "chunks", configuration });
  for (const text of ["1", "2"]) await errand.send(text, { skill: "chunks", configuration });

  const { page, region, button, link } = await open(errand.url, "/console/");
  await textOf(region("Failing webhooks")).toMatch(
    /\/hook\s+The receiver answered HTTP 500.*312 events owed to 3 webhooks/s,
  );
  await page.goto(`${errand.url}/console/tasks/${long.id}`);
  await textsOf(region("Webhooks").locator("li")).toEqual([
    expect.stringMatching(/\/hook\s+Failing.*HTTP 500.*0 of 303 events delivered · next try in [\d.]+ min/s),
  ]);
  expect(await region("Timeline").locator("li").count()).toBe(4);

  receiver.answer = () => 200;
  await button("Send 303 now").click();
  await textOf(region("Webhooks")).toMatch(/Delivered\s+303 of 303 events delivered$/);
  expect(chunksIn(receiver.accepted)).toBe("x".repeat(300));
  await link("Overview").click();
  await button("Send 9 now").click();
  await region("Failing webhooks").waitFor({ state: "detached" });
  await expect.poll(() => receiver.accepted.length).toBe(312);
});

test("a tool's large result shows its start, and all of it on request", async () => {
  const { page, button } = await openTask(await errand.agent("reader").send("Read it"));
  const opened = page.locator(".opened");
  await page.getByRole("button", { name: /^manual All work/ }).click();
  await textOf(opened).toMatch(/Input.*"message": "Go".*Output\s+All work and no play.*…/s);
  expect(await opened.innerText()).not.toMatch(/The end|task's JSON/);
  const [download] = await Promise.all([page.waitForEvent("download"), button("Save all as JSON").click()]);
  expect(JSON.parse(await readFile(await download.path(), "utf8")).result.data.text).toBe(MANUAL);
  await button("Show all 22.1 kB").click();
  await textOf(opened).toContain(MANUAL);
});

test("a task's cost is its own and its children's, which add up, and a tool takes as long as its child", async () => {
  const { page, region } = await openTask(await errand.agent("lead").send("Go"));
  await textOf(region("Details")).toMatch(/Cost\s+\$0.0576\s+This task: \$0.0288\s+Child tasks: \$0.0288\s/);
  await textOf(region("Details")).toContain("56,000 in, 800 out");
  await textsOf(page.locator(".timeline .words", { hasText: "$" })).toEqual([
    "Model local/small · 14,000 in, 200 out · $0.0144",
    expect.stringMatching(/^Child task Shop · team · completed · \$0.0288/),
    "Model local/small · 14,000 in, 200 out · $0.0144",
  ]);
  const tool = page.locator(".timeline > li", { has: page.getByRole("button", { name: /^team/ }) });
  await textOf(tool.locator(".took")).toMatch(/^([3-9]\d\d ms|[\d.]+ s)$/);
});

test("an estimate and an unknown price are shown as such, on a task's page and in the overview", async () => {
  const [guessed, unpriced] = [
    await errand.agent("guesser").send("uncounted"),
    await errand.agent("unpriced").send("Go"),
  ];
  const { page, region, field } = await openTask(guessed);
  await textOf(region("Details")).toMatch(
    /Cost\s+about \$0.0\d+\s+Tokens are estimated for 1 call\s+Tokens\s+about \d+ in/,
  );
  await page.goto(`${errand.url}/console/tasks/${unpriced.id}`);
  await textOf(region("Details")).toMatch(/Cost\s+Unknown\s+No price is known for 1 call/);
  await textOf(region("Timeline")).toContain("200 out · price unknown");

  await page.goto(`${errand.url}/console/`);
  const spending = textOf(page.locator(".figure").last());
  await spending.toMatch(/≈ \$0.\d+\+\s+No price is known for 1 call/);
  await textOf(region("By agent")).toMatch(/Guesser.*≈ \$0.0/s);
  await field("Agent").selectOption("unpriced");
  await spending.toContain("Unknown");
  await textOf(region("Spending")).toMatch(/Models Unknown\s+No price is known for 1 call/);
  await field("Agent").selectOption("guesser");
  await spending.toMatch(/≈ \$0.0\d+\s+about \d+ tokens/);
});

test("a long task shows its failure and its newest rows at once, and the others on request", async () => {
  const { page, region, button } = await openTask(await errand.send("450", { skill: "steps" }));
  const steps = page.locator(".timeline > li", { hasText: /^step/ });
  const last = page.locator(".timeline > li").last();
  await textOf(region("Why it failed")).toContain("Out of stock");
  await textOf(last).toContain("Failed Out of stock");
  expect((await last.boundingBox()).y).toBeLessThan(770);
  await textOf(steps.last()).toMatch(/^step 450/);
  for (const label of ["200 of 443", "200 of 243", "43"]) await button(`Show ${label} more rows`).click();
  await expect.poll(() => steps.count()).toBe(450);

  const longer = await errand.send("1600", { skill: "steps" });
  await page.goto(`${errand.url}/console/tasks/${longer.id}`);
  await textOf(steps.last()).toMatch(/^step 1600/);
  await button("Load earlier rows").click();
  await textOf(page.locator(".timeline > li").first()).toContain("Received 1600");
  await textOf(last).toContain("Failed Out of stock");
});

test("a typed answer outlasts a reload, and stays in sight when its question closes elsewhere", async () => {
  const task = await errand.send("Go", { skill: "deploy" });
  const { page, region, field, button } = await openTask(task);
  await field("Answer").fill("yes, but slowly");
  await page.reload();
  await expect.poll(() => field("Answer").inputValue()).toBe("yes, but slowly");
  await errand.send("elsewhere", { taskId: task.id });
  await textOf(region("Closed question")).toMatch(/staging.*has closed meanwhile/s);
  await textOf(region("Question")).toContain("production");
  expect([await field("What you typed").inputValue(), await field("Answer").inputValue()]).toEqual([
    "yes, but slowly",
    "",
  ]);
  await field("Answer").fill("no");
  await button("Answer for env").click();
  await textOf(region("Reply")).toContain("no");
  expect(await region("Closed question").count()).toBe(0);
});

test("an answer of which no word came back is not said to have been refused", async () => {
  const { page, region, field, button } = await openTask(await errand.send("Go", { skill: "deploy" }));
  await page.route("**/answer", (route) => route.fetch().then(() => route.abort()));
  await field("Answer").fill("yes");
  await button("Answer for env").click();
  await textOf(region("Closed question")).toContain("Your answer may have been taken");
  await textOf(region("Question")).toContain("production");
});

test("a task's page follows a retry and a deletion that are made elsewhere", async () => {
  const task = await errand.send("1", { skill: "steps" });
  const { page, button, alert } = await openTask(task);
  const comeBack = () => page.evaluate(() => dispatchEvent(new Event("focus")));
  await button("Retry").waitFor();
  const { id } = await (await errand.api("POST", `/tasks/${task.id}/retry`)).json();
  await comeBack();
  await page.getByText("This task was retried").waitFor();
  expect(await button("Retry").count()).toBe(0);
  await expect.poll(async () => (await errand.api("DELETE", `/tasks/${id}`)).ok).toBe(true);
  await errand.api("DELETE", `/tasks/${task.id}`);
  await comeBack();
  await textOf(alert).toContain("Task not found");
  expect(await button("Delete").count()).toBe(0);
});

test("a figure of the overview leads to as many tasks, and the way back from one keeps the filters and the scroll", async () => {
  const failed = (count: number, hours: number) =>
    Array.from({ length: count }, (_, at) => ({
      agent: "writer",
      state: "FAILED",
      text: `Failure ${at}`,
      updated: Date.now() - hours * 3_600_000 - at,
    }));
  // The oldest bucket of 24 hours began less than that long ago.
  await storeTasks(errand.host.db, [...failed(30, 2), ...failed(3, 24), ...failed(3, 30)]);
  const { page, link, button, rows, head, dialog } = await open(errand.url, "/console/?agent=writer");
  await link("30 failed").click();
  await textOf(page.locator(".pager")).toBe("30 tasks");
  await link("Failure 25").scrollIntoViewIfNeeded();
  const place = async () => [page.url(), await rows.count(), await page.evaluate(() => scrollY)];
  const before = await place();
  expect(before[2]).toBeGreaterThan(500);

  for (const goBack of [() => page.goBack(), () => page.reload().then(() => head.getByRole("link").click())]) {
    await link("Failure 25").click();
    await textOf(head).toContain("Failure 25");
    await goBack();
    await expect.poll(place).toEqual(before);
  }
  await link("Failure 25").click();
  await button("Delete").click();
  await button("Delete task", dialog).click();
  await expect.poll(async () => (await place()).slice(0, 2)).toEqual([before[0], 29]);
  await page.goto(`${errand.url}/console/?agent=writer`);
  await link("29 failed").waitFor();
});

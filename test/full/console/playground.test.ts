import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { freePort } from "../../support/postgres.js";
import { folder, startErrand } from "../../support/server.js";
import { hold, textOf, textsOf, withBrowser } from "./browser.js";
import { PNG, startShop } from "./shop.js";

const open = withBrowser();

test("a reply streams in beside its raw frames, and the next message goes to the same context", async () => {
  let goOn: () => void;
  const stall = new Promise<void>((resolve) => {
    goOn = resolve;
  });
  const shop = await startShop({ script: [{ text: "It left **on", stall, rest: " Tuesday**." }, "You are welcome."] });
  const { page, field, region, button } = await open(shop.url, "/console/playground");
  const replies = page.locator(".received .prose");
  await field("Agent").selectOption("support");
  await page.getByText("Answers questions about orders").waitFor();
  await field("Message").fill("Where is it?");
  await page.keyboard.press("Enter");
  await textsOf(replies).toEqual(["It left **on"]);
  goOn();
  await textOf(region("Conversation")).toContain("Completed");
  await textsOf(replies).toEqual(["It left on Tuesday."]);

  const frames = page.locator(".frame");
  expect(await frames.locator("summary code").allInnerTexts()).toEqual(
    expect.arrayContaining(["task", "artifactUpdate", "statusUpdate"]),
  );
  await frames.first().locator("summary").press("Enter");
  expect(JSON.parse(await frames.first().locator("pre").innerText())).toMatchObject({
    method: "SendStreamingMessage",
    params: { message: { parts: [{ text: "Where is it?" }] } },
  });

  await field("Message").fill("Thanks");
  await button("Send").click();
  await textsOf(replies).toEqual(["It left on Tuesday.", "You are welcome."]);
  expect(JSON.stringify(shop.provider.requests[1].body.messages)).toContain("Where is it?");
  await button("New chat").click();
  await textsOf(replies).toEqual([]);
});

test("the next message answers a question, and a task is canceled whether it runs or waits", async () => {
  const shop = await startShop();
  const { page, field, button, region } = await open(shop.url, "/console/playground?skill=refund");
  const states = page.locator(".received .badge");
  const say = async (text: string, verb = "Send") => {
    await field("Message").fill(text);
    await button(verb).and(page.locator("[aria-busy=false]")).click();
  };
  await say("Refund 1042");
  await textOf(region("Conversation")).toContain("Refund $34.50 for order 1042?");
  await say("yes", "Answer");
  await textOf(region("Conversation")).toMatch(/Refunded.\s+Completed/);

  await say("Refund 1043");
  await button("Answer").waitFor();
  await button("Cancel task").click();
  await textsOf(states).toEqual(["Answered", "Completed", "Canceled"]);
  await field("Skill").selectOption("stocktake");
  await say("Count");
  await textOf(region("Conversation")).toContain("Counting.");
  await button("Cancel task").click();
  await textsOf(states).toEqual(["Answered", "Completed", "Canceled", "Canceled"]);
  expect((await shop.json("GET", "/tasks?state=TASK_STATE_CANCELED")).totalSize).toBe(2);
});

test("a question that was answered from elsewhere does not hold up the chat", async () => {
  const shop = await startShop();
  const { page, field, button, alert } = await open(shop.url, "/console/playground?skill=refund");
  for (const verb of ["Go on", "Answer"]) {
    await field("Message").fill("Refund 1042");
    await button("Send").and(page.locator("[aria-busy=false]")).click();
    await button("Answer").and(page.locator("[aria-busy=false]")).waitFor();
    await textsOf(alert).toEqual([]);
    const [{ id }] = (await shop.json("GET", "/tasks")).tasks;
    await shop.send("yes", { taskId: id });
    await textOf(page.locator(".received").last()).toMatch(/^Refunded.\s+Completed/);

    await field("Message").fill("no");
    await button(verb).click();
    await button("Send").waitFor();
  }
  await alert.waitFor();
  expect((await shop.json("GET", "/tasks")).totalSize).toBe(2);
});

test("what is typed while a message is on its way is kept", async () => {
  const shop = await startShop();
  const { page, field, region } = await open(shop.url, "/console/playground?agent=");
  const release = await hold(page, "**/a2a");
  await field("Message").fill("First");
  await page.keyboard.press("Enter");
  await page.keyboard.press("Enter");
  await page.keyboard.type("Second");
  await release();
  await textOf(region("Conversation")).toContain("Completed");
  expect([await field("Message").inputValue(), (await shop.json("GET", "/tasks")).totalSize]).toEqual(["Second", 1]);
});

test("a skill's schema becomes a form, and a refusal names the field and keeps what was typed", async () => {
  const shop = await startShop();
  const { page, field, button, alert } = await open(shop.url, "/console/playground?skill=restock");
  await page.getByRole("combobox", { name: "Item" }).selectOption({ label: "teapot" });
  await field("Count").fill("12");
  await field("City").fill("Leeds");
  await button("Send").click();
  await textOf(alert).toContain("data.deliverTo.docks");

  await field("Docks").fill("[1, 2]");
  await page.getByRole("combobox", { name: "Express" }).selectOption({ label: "true" });
  await button("Send").click();
  const order = JSON.parse(await page.locator(".received pre").innerText());
  expect(order).toEqual({ item: "teapot", count: 12, express: true, deliverTo: { city: "Leeds", docks: [1, 2] } });
});

test("files and data reach the skill as they are, with the extensions that its agent requires", async () => {
  const received = [];
  const { url } = await startErrand({
    extensions: [{ uri: "urn:example:audit", required: true }],
    skills: { take: (task) => void received.push(task.message.parts) },
  });
  const { page, button, region } = await open(url, "/console/playground?skill=take");
  await page.locator("input[type=file]").setInputFiles([
    { name: "dot.png", mimeType: "image/png", buffer: Buffer.from(PNG, "base64") },
    { name: "mistake.txt", mimeType: "text/plain", buffer: Buffer.from("no") },
  ]);
  await button("Remove mistake.txt").click();
  await button("Data").click();
  await page.getByRole("textbox", { name: "Data" }).fill('{"rush": true}');
  await button("Send").click();
  await textOf(region("Conversation")).toContain("Completed");
  expect(received).toEqual([[{ data: { rush: true } }, { raw: PNG, filename: "dot.png", mediaType: "image/png" }]]);
});

test("a file that is too large to send inline is uploaded, and one that the task gives out can be downloaded", async () => {
  const copy = async ({ message }, ctx) => ({
    artifacts: [{ parts: [await ctx.saveFile(ctx.file(message.parts[0]), { filename: "copy.bin" })] }],
  });
  const { url } = await startErrand({ skills: { copy }, limits: { bodyBytes: 100_000 } });
  const { page, button } = await open(url, "/console/playground?skill=copy");
  const buffer = randomBytes(1_000_000);
  await page.locator("input[type=file]").setInputFiles({ name: "large.bin", mimeType: "text/html", buffer });
  await button("Send").click();
  const [download] = await Promise.all([page.waitForEvent("download"), button("Download copy.bin").click()]);
  expect([download.suggestedFilename(), readFileSync(await download.path()).equals(buffer)]).toEqual([
    "copy.bin",
    true,
  ]);
});

test("a stream goes on across a restart of the server, and the task's timeline shows the recovery", async () => {
  const outlive = (last: boolean) => ({
    async run(_task, ctx) {
      await ctx.write("Before. ");
      await ctx.step("wait", () => (last ? undefined : once(ctx.signal, "abort")));
      await ctx.write("After.");
    },
    description: "Outlives its server",
    resumable: true,
  });
  const place = { db: join(folder(), "errand.db"), port: await freePort() };
  const first = await startErrand({ ...place, skills: { outlive: outlive(false) } });
  const { page, field, link, region } = await open(first.url, "/console/playground?skill=outlive");
  await field("Message").fill("Go");
  await page.keyboard.press("Enter");
  await textOf(region("Conversation")).toContain("Before.");
  await first.close();
  await textOf(page.getByRole("alert")).toContain("The stream broke");
  await startErrand({ ...place, skills: { outlive: outlive(true) } });
  await textOf(page.locator(".received")).toMatch(/^Before. After.\s+Completed/);

  const [tab] = await Promise.all([page.waitForEvent("popup"), link("Timeline").click()]);
  await textOf(tab.getByRole("region", { name: "Timeline" })).toContain(
    "Recovered from a server that was shutting down",
  );
});

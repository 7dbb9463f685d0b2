// The playground, when something happens behind its back.

import { randomBytes } from "node:crypto";
import { afterAll, beforeAll, expect, test } from "vitest";
import { listenErrand, replyOf } from "../../support/server.js";
import { textOf, textsOf, withBrowser } from "./browser.js";
import { PNG } from "./shop.js";

const open = withBrowser();
const CLOSED = "That question has closed, so your answer was not taken.";

const skills = {
  say: (task) => `You said ${task.text}`,
  async deploy(_task, ctx) {
    const staging = await ctx.ask("Deploy to staging?");
    const production = await ctx.ask("Deploy to production?");
    return `${staging.text}, ${production.text}`;
  },
  async slow(_task, ctx) {
    await ctx.write("Before. ");
    await ctx.waitFor("go");
    await ctx.write("After.");
  },
  long: () => `${"word ".repeat(50_000)}end`,
};

let errand: Awaited<ReturnType<typeof listenErrand>>;
beforeAll(async () => {
  errand = await listenErrand({ skills, limits: { bodyBytes: 500_000 } });
});
afterAll(() => errand.close());

let callers = 0;
const newKey = async () => (await errand.host.access.keys.create({ name: `admin${++callers}`, admin: true })).key;

/** Each chat has a key of its own, and so tasks of its own. */
async function chat(skill: string) {
  const key = await newKey();
  const view = await open(errand.url, `/console/playground?skill=${skill}`, { key });
  const caller = errand.agent(undefined, key);
  const press = (verb: string) => view.button(verb).and(view.page.locator("[aria-busy=false]")).click();
  return {
    ...view,
    key,
    caller,
    press,
    shown: textOf(view.region("Conversation")),
    tasks: async () => (await caller.call("ListTasks", { includeArtifacts: true })).tasks,
    async say(text: string, verb = "Send") {
      await view.field("Message").fill(text);
      await press(verb);
    },
    /** The server gets the next message, and the page no answer. */
    loseNextAnswer() {
      let lost = false;
      return view.page.route("**/a2a", async (route) => {
        if (lost || !route.request().postData().includes("SendStreamingMessage")) return route.fallback();
        lost = true;
        await route.fetch();
        await route.abort();
      });
    },
  };
}

test("an answer never goes to a question that came behind the reader's back, even after a reload", async () => {
  const { page, alert, field, caller, say, press, shown, tasks } = await chat("deploy");
  await say("Go");
  await shown.toContain("Deploy to staging?");
  const [{ id }] = await tasks();
  await errand.api("POST", `/tasks/${id}/answer`, { parts: [{ text: "elsewhere" }] });
  await shown.toMatch(/staging.*closed meanwhile.*Deploy to production\?/s);
  await field("Message").fill("yes");
  await page.reload();
  await press("Answer");
  await textsOf(alert).toEqual([CLOSED]);
  expect([await field("Message").inputValue(), (await caller.get(id)).status.state]).toEqual([
    "yes",
    "TASK_STATE_INPUT_REQUIRED",
  ]);
  await say("no", "Answer");
  await shown.toContain("elsewhere, no");
});

test("the server refuses a late answer where the page has not heard of the next question, which is then shown", async () => {
  const { page, alert, caller, say, shown, tasks } = await chat("deploy");
  let deaf = true;
  await page.route("**/a2a", (route) => {
    const body = route.request().postData();
    if (body.includes("inReplyTo")) deaf = false;
    return deaf && body.includes("SubscribeToTask") ? undefined : route.fallback();
  });
  await say("Go");
  await shown.toContain("Deploy to staging?");
  await caller.send("elsewhere", { taskId: (await tasks())[0].id });
  await say("yes", "Answer");
  await textsOf(alert).toEqual([CLOSED]);
  await shown.toContain("Deploy to production?");
  await say("no", "Answer");
  await shown.toContain("elsewhere, no");
});

test("with another skill chosen while a question is open, the page says where the message goes", async () => {
  const { page, field, button, say, shown, tasks } = await chat("deploy");
  const destination = textOf(page.locator(".destination small"));
  await say("Go");
  await destination.toBe("Your message answers the question above.");
  await field("Skill").selectOption("say");
  await destination.toBe("Your message starts a new task of “say”, and the question stays open.");
  await button("Answer it instead").click();
  await say("yes", "Answer");
  await shown.toContain("Deploy to production?");
  await say("hello");
  await shown.toMatch(/Answered.*Not answered here.*You said hello/s);
  expect((await tasks()).map(({ status }) => status.state)).toEqual([
    "TASK_STATE_COMPLETED",
    "TASK_STATE_INPUT_REQUIRED",
  ]);
});

test("a message whose answer was lost is taken once, with its upload or across a reload, and so is an answer", async () => {
  const { page, field, alert, say, press, shown, tasks, loseNextAnswer } = await chat("say");
  await page.locator("input[type=file]").setInputFiles({ name: "a.bin", mimeType: "", buffer: randomBytes(600_000) });
  await loseNextAnswer();
  await say("pay");
  await textsOf(alert).toEqual(["The server does not answer."]);
  await press("Send");
  await shown.toContain("You said pay");
  expect(await tasks()).toHaveLength(1);

  await field("Skill").selectOption("deploy");
  await loseNextAnswer();
  await say("pay");
  await alert.waitFor();
  await page.reload();
  await page.getByText("Your last message may have arrived").waitFor();
  await press("Send");
  await shown.toContain("Deploy to staging?");
  await loseNextAnswer();
  await say("yes", "Answer");
  await alert.waitFor();
  await press("Answer");
  await shown.toContain("Deploy to production?");
  // The same words are another message once the first has been taken.
  await say("yes", "Answer");
  await shown.toContain("yes, yes");
  expect((await tasks()).map(replyOf)).toEqual(["yes, yes", "You said pay"]);
});

test("a stream that falls silent is taken up again however long the server is away, and not when its task is gone", async () => {
  const { page, alert, say, shown, tasks } = await chat("slow");
  await page.clock.install();
  await say("Go");
  await shown.toContain("Before.");
  const [{ id }] = await tasks();
  let attempts = 0;
  await page.route("**/a2a", (route) => route.abort().then(() => attempts++));
  // To the page's clock, the stream has now been silent for too long.
  await page.clock.fastForward(60_000);
  await textOf(alert).toContain("The stream broke");
  await errand.api("POST", `/tasks/${id}/callbacks/go`, {});
  while (attempts < 35) await page.clock.fastForward(4000);
  await page.unroute("**/a2a");
  await shown.toMatch(/Before. After.\s+Completed/);
  await textsOf(alert).toEqual([]);

  await say("Again");
  await shown.toMatch(/Again\s+Before./);
  const [second] = await tasks();
  await page.goto("about:blank");
  await errand.api("POST", `/tasks/${second.id}/cancel`);
  await errand.api("DELETE", `/tasks/${second.id}`);
  await page.goBack();
  await shown.toMatch(/Task not found.*Unknown/s);
  await say("Once more");
  await shown.toMatch(/Once more\s+Before./);
});

test("a chat and its draft outlast a reload and a visit elsewhere, however large, and belong to one caller", async () => {
  const { page, field, link, button, region, key, say, shown, tasks } = await chat("long");
  const picture = Buffer.concat([Buffer.from(PNG, "base64"), Buffer.alloc(300_000)]);
  await page.locator("input[type=file]").setInputFiles({ name: "large.png", mimeType: "image/png", buffer: picture });
  await say("First");
  await shown.toContain("word end");
  await field("Skill").selectOption("say");
  await say("Second");
  await shown.toContain("You said Second");
  await field("Message").fill("Third");
  const before = await region("Conversation").innerText();

  await page.reload();
  await shown.toBe(before);
  await link("Tasks").click();
  await link("Playground").click();
  await shown.toBe(before);
  await page.getByAltText("large.png").waitFor();
  expect([await field("Skill").inputValue(), await field("Message").inputValue()]).toEqual(["say", "Third"]);
  await button("Send").click();
  await shown.toContain("You said Third");
  expect(new Set((await tasks()).map(({ contextId }) => contextId)).size).toBe(1);

  const stored = () => page.evaluate(() => JSON.stringify(sessionStorage));
  const signIn = async (as: string) => {
    await field("Key").fill(as);
    await button("Sign in").click();
    await page.getByText("Nothing sent yet").waitFor();
  };
  await errand.api("DELETE", `/keys/admin${callers}`);
  await page.reload();
  await field("Key").waitFor();
  expect(await stored()).toContain("Third");
  await signIn(await newKey());
  expect(await stored()).not.toMatch(new RegExp(`Third|${key}`));
  await say("Fourth");
  await shown.toMatch(/^Fourth/);
  await button("Sign out").click();
  await field("Key").waitFor();
  expect(await stored()).not.toContain("Fourth");
});

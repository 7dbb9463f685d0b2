import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";
import { endOf, person, skills } from "../../access/approval-cases.js";
import { callThenRepeat, startShop } from "../../features/llm/shop.js";
import { startIssuer } from "../../support/issuer.js";
import { startErrand } from "../../support/server.js";
import { textOf, withBrowser } from "./browser.js";

const open = withBrowser();

const HOSTILE = "<img/src=x/onerror=alert(1)>[**250**](javascript:alert(1))<!--more-->";

test("a manager with a key answers in words and in a form, and is told of an answer that came too late", async () => {
  const server = await startErrand({ skills });
  const [clerk, mia] = [await person(server, "clerk"), await person(server, "mia", ["manager"])];
  const pay = await clerk.send(`${HOSTILE} secret`, { skill: "pay" });
  const receipt = await clerk.send("", { skill: "receipt" });

  const admin = await open(server.url, `/console/tasks/${pay.id}`);
  await textOf(admin.region("Waiting for")).toContain("from someone with the role “manager”");
  await textOf(admin.region("Question")).toContain("Only someone with the role manager may answer");

  const { page, region, button, field, alert } = await open(server.url, "/console", { key: mia.key });
  await textOf(region("clerk · pay")).toContain(`Pay ${HOSTILE}?`);
  expect(await page.getByRole("main").innerText()).not.toContain("secret");
  await page.setViewportSize({ width: 375, height: 700 });
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(375);

  const [download] = await Promise.all([page.waitForEvent("download"), page.getByLabel(/^Download/).click()]);
  expect(await readFile(await download.path(), "utf8")).toBe("the receipt");
  await page.getByLabel("Approved").selectOption("true");
  await button("Send answer", region("clerk · receipt")).click();
  await textOf(page.getByRole("status")).toBe("Your answer to clerk · receipt was taken.");
  await endOf(clerk, receipt.id).toBe('{"approved":true}');

  await page.route("**/answer", (route) => mia.answer(pay.id, "elsewhere").then(() => route.continue()));
  await field("Answer").fill("late");
  await button("Send answer", region("clerk · pay")).click();
  await textOf(alert).toContain("That question has closed");
  await textOf(page.getByRole("main")).toContain("Nothing waits for you");
  expect(await field("What you typed").inputValue()).toBe("late");
  await button("Dismiss").click();
  await region("clerk · pay").waitFor({ state: "detached" });
});

test("a manager signs in through the company's issuer, and approves", async () => {
  const issuer = await startIssuer();
  issuer.accounts = { mia: { groups: ["manager"] } };
  const server = await startErrand({
    skills,
    auth: { issuers: { company: { ...issuer.settings, signIn: issuer.signIn } } },
  });
  issuer.allowRedirect(`${server.url}/console/signed-in/company`);
  const clerk = await person(server, "clerk");
  const { id } = await clerk.send("250", { skill: "pay" });

  const { page, button, field } = await open(server.url, "/console/inbox", { key: null, elsewhere: issuer.url });
  await button("Sign in with company").click();
  await page.getByLabel("Subject").fill("mia");
  await button("Continue").click();
  await field("Answer").fill("yes");
  await button("Send answer").click();
  await endOf(clerk, id).toBe("yes by company:mia (manager)");
});

test("a manager allows or refuses a tool with a button, and is warned of a revoked key", async () => {
  const { server, ended } = await startShop(callThenRepeat({ name: "refund", input: { message: "5" } }), {
    modules: { refund: 'run: () => "Refunded"' },
    tools: { refund: { permission: { from: "manager" } } },
  });
  const [thief, mia] = [await person(server, "thief"), await person(server, "mia", ["manager"])];
  const [honest, stolen] = [await server.agent("shop").send("Go"), await server.agent("shop", thief.key).send("Go")];
  await server.api("DELETE", "/keys/thief");

  const { region, button } = await open(server.url, "/console/inbox", { key: mia.key });
  await textOf(region("thief · shop")).toContain("has been revoked");
  await button("Refuse", region("thief · shop")).click();
  await expect.poll(async () => (await server.api("GET", `/tasks/${stolen.id}`)).text()).toContain("did not allow");
  await button("Allow", region("env · shop")).click();
  expect(JSON.stringify(await ended(honest.id))).toContain("Refunded");
});

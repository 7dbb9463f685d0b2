import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { z } from "zod";
import { defineSkill, SkillError } from "../../../src/index.js";
import { startIssuer } from "../../support/issuer.js";
import { scriptedAgent } from "../../support/remote.js";
import { ADMIN_KEY, startErrand } from "../../support/server.js";
import { textOf, textsOf, withBrowser } from "./browser.js";

const open = withBrowser();

const PHONE = { width: 375, height: 720 };
/** Each field has its own, so that it can be found. `/planted` is on the test's own server, and is never asked for. */
const html = (field: string) => `${field}"'></textarea><script>alert(1)</script><img src=/planted onerror=alert(2)>`;
const link = (field: string) => `https://example.com/${field}?"><img/src=/planted>`;
const done = () => ({ message: { parts: [{ text: "ok" }] } });

async function startMarket(options = {}) {
  const errand = await startErrand({ outbound: { allow: ["127.0.0.1/32"] }, ...options });
  const json = async (...args: Parameters<typeof errand.api>) => (await errand.api(...args)).json();
  const keyOf = async (name: string): Promise<string> => (await json("POST", "/keys", { name })).key;
  async function list(listing: object, key: string) {
    const { id } = await json("POST", "/listings", listing, key);
    await json("POST", `/listings/${id}/approve`, { force: true });
    return id;
  }
  return { ...errand, json, keyOf, list };
}

/** The page has these texts as text, has no markup of anyone else's, and fits a phone. */
async function expectText(page: Page, ...texts: string[]) {
  for (const text of texts) await expect.poll(() => page.locator("body").textContent()).toContain(text);
  expect(await page.locator("main").locator("script, img, [onerror]").count()).toBe(0);
  const wide = page.viewportSize();
  await page.setViewportSize(PHONE);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(PHONE.width);
  await page.setViewportSize(wide);
}

const figuresOf = (page: Page) => textsOf(page.locator(".figure dt + dd"));

// Without the content security policy, to show that the market does not lean on it.
test("a seller goes from a new listing to earnings, and a buyer from a search to a statement", async () => {
  const market = await startMarket({ market: { public: true } });
  const appraise = defineSkill({
    name: html("skill"),
    description: html("Appraises"),
    tags: [html("skillTag")],
    data: z.object({ [html("input")]: z.string().optional().describe(html("inputNote")) }).optional(),
    output: z.object({ [html("output")]: z.number() }),
    async run({ text }, ctx) {
      if (text === "fail") throw new SkillError(html("failure"));
      await ctx.write(html("reply"));
      return { data: { [html("output")]: 7 } };
    },
  });
  const remote = await startErrand({ name: html("card"), skills: { appraise }, defaultSkill: "appraise" });
  const [sellerName, buyerName] = ["<img src=x onerror=alert(3)>s", "<img src=x onerror=alert(4)>b"];
  const [sellerKey, buyerKey] = [await market.keyOf(sellerName), await market.keyOf(buyerName)];
  await market.list({ url: (await scriptedAgent(done)).url }, await market.keyOf("rival"));

  const seller = await open(market.url, "/market/selling", { key: sellerKey, bypassCSP: true });
  await textOf(seller.region("Your listings")).toContain("You have no listings");
  await seller.link("New listing").click();
  await seller.page.getByRole("combobox", { name: "Credentials" }).selectOption("An API key");
  await seller.page.getByText("How it is called").click();
  const typed = {
    Address: remote.url,
    "API key": ADMIN_KEY,
    Header: html("header"),
    Name: html("name"),
    "Price of a call, in USDh": html("price"),
    Provider: html("provider"),
    "Provider's website": link("provider"),
    Tags: html("tag"),
    Documentation: link("manual"),
    Timeout: html("timeout"),
    "Custom methods": html("method"),
  };
  for (const [label, text] of Object.entries(typed)) await seller.field(label).fill(text);
  await seller.page.getByRole("textbox", { name: "Description" }).fill(html("description"));
  await seller.button("Submit for review").click();
  const mended = { Header: "", "Price of a call, in USDh": "0.25", Timeout: "20s", "Custom methods": "" };
  for (const [label, text] of Object.entries(mended)) {
    await textOf(seller.fault(label)).toContain("Enter ");
    await seller.field(label).fill(text);
  }
  await seller.button("Submit for review").click();
  await textOf(seller.region("Review")).toContain("waiting for a reviewer");
  await figuresOf(seller.page).toEqual(["0.00", "Not measured", "Not measured", "0"]);
  await seller.button("Run the checks").click();
  await textOf(seller.region("Checklist")).toMatch(/Pass\s+Credentials/);
  await expectText(seller.page, html("name"), "card");
  const id = seller.page.url().split("/").at(-1);

  const admin = await open(market.url, "/console/agents", { bypassCSP: true });
  await admin.link("Review").click();
  await admin.button("Turn down").click();
  await admin.field("Reason").fill(html("reason"));
  await admin.button("Turn down", admin.dialog).click();
  await expectText(admin.page, "Suspended for", html("reason"), html("provider"), sellerName);

  await seller.page.reload();
  await expectText(seller.page, "turned it down", html("reason"));
  await seller.link("Edit").click();
  await seller.field("Price of a call, in USDh").fill("0.5");
  await market.api("PATCH", `/listings/${id}`, { tags: [html("laterTag")] }, sellerKey);
  await seller.button("Save").click();
  await seller.button("Ask for another review").click();
  await textOf(seller.head).toMatch(/In review.*0.50 USDh/s);
  await admin.page.reload();
  await admin.button("Check and approve").click();
  await admin.button("Suspend").waitFor();

  const buyer = await open(market.url, "/market", { key: null, bypassCSP: true });
  const received: Promise<string>[] = [];
  buyer.page.on("response", (response) => received.push(response.text().catch(() => "")));
  const offers = buyer.page.getByRole("list", { name: "Agents" }).getByRole("heading");
  await textsOf(offers).toEqual([html("name"), "Scripted"]);
  await buyer.field("Search").fill(html("nothing"));
  await expectText(buyer.page, "No agent matches");
  await buyer.field("Search").fill("appraises");
  await textsOf(offers).toEqual([html("name")]);
  await expectText(buyer.page, ...["provider", "description", "skill"].map(html));
  await buyer.link(html("name")).click();
  await figuresOf(buyer.page).toEqual(["0.50 USDh", "Not measured", "Not measured", "0"]);
  await expectText(buyer.page, ...["Appraises", "input", "inputNote", "output", "laterTag", "skillTag"].map(html));

  await buyer.link(`Try ${html("skill")}`).click();
  await buyer.field("Key").fill(buyerKey);
  await buyer.button("Sign in").click();
  const send = async (text: string) => {
    await buyer.field("Message").fill(text);
    await buyer.button("Send").click();
  };
  await send(html("message"));
  await textOf(buyer.alert).toContain("has 0");
  const grant = { amount: "2", note: html("note") };
  await market.api("POST", `/credits/accounts/${encodeURIComponent(buyerName)}/grants`, grant);
  await send(html("message"));
  await textOf(buyer.region("Conversation")).toContain("Completed");
  await send("fail");
  await textOf(buyer.region("Conversation")).toContain("Failed");
  await expectText(buyer.page, ...["message", "reply", "failure"].map(html), "You have 1.50 USDh");
  expect(await buyer.link("Timeline").count()).toBe(0);
  await buyer.page.setViewportSize(PHONE);
  await buyer.page.evaluate(() => scrollTo(0, 0));
  const [sendBox, bar] = [
    await buyer.button("Send").boundingBox(),
    await buyer.page.getByRole("navigation").boundingBox(),
  ];
  expect(sendBox.y + sendBox.height).toBeLessThanOrEqual(bar.y);
  await buyer.link("About this agent").click();
  await figuresOf(buyer.page).toEqual(["0.50 USDh", "50.0%", expect.stringMatching(/^[\d.]+ m?s$/), "2"]);

  await buyer.link("Credits").click();
  await figuresOf(buyer.page).toEqual(["1.50", "0.00"]);
  await expectText(buyer.page, html("note"));
  await buyer.page.setViewportSize(PHONE);
  const rows = (await buyer.rows.allInnerTexts()).map((row) =>
    row.replace(/\d+ \w+ \d{4}, [\d:]+/, "WHEN").replace(/\s+/g, " "),
  );
  const call = `for a call to ${html("name")} WHEN`;
  expect(rows).toEqual([
    `Given back ${call} Reserved −0.50 Available +0.50 Balance 1.50`,
    `Reserved ${call} Reserved +0.50 Available −0.50 Balance 1.00`,
    `Paid ${call} Reserved −0.50 Balance 1.50`,
    `Reserved ${call} Reserved +0.50 Available −0.50 Balance 1.50`,
    `Credits added WHEN · ${html("note")} Available +2.00 Balance 2.00`,
  ]);
  await buyer.page.goto(`${market.url}/market/selling/${id}/edit`);
  await expectText(buyer.page, "This listing is not yours");
  const seen = (await Promise.all(received)).join();
  expect(seen).toContain("Appraises");
  for (const secret of [new URL(remote.url).host, ADMIN_KEY, sellerName]) expect(seen).not.toContain(secret);

  await seller.link("Your listings").click();
  await figuresOf(seller.page).toEqual(["0.40", "1", "0.40", "20%"]);
  await textsOf(seller.rows).toEqual([expect.stringMatching(/2 calls\s+Listed\s+50.0%\s+0.40$/)]);
  await seller.link(html("name")).click();
  await seller.button("Delete").click();
  await seller.button("Delete", seller.dialog).click();
  await expectText(seller.page, "Agents that are not in this list have earned 0.40.");
  await seller.link("See the statement").click();
  await expectText(seller.page, `Earned from a call to ${html("name")}`, "+0.40");
  expect(await seller.page.locator("main").innerText()).not.toMatch(/[\da-f]{8}-|alert\(4\)/);
});

test("a reviewer sees where calls go and what changed, approves nothing unread, and can suspend while a check hangs", async () => {
  const market = await startMarket({ name: "Bank" });
  let release: () => void;
  const hangs = new Promise<void>((resolve) => (release = resolve));
  const [remote, other] = [await scriptedAgent(done), await scriptedAgent(() => hangs.then(done))];
  const key = await market.keyOf("seller");
  const id = await market.list({ url: remote.url }, key);
  const { page, button, region, dialog, alert, head } = await open(market.url, `/console/agents/${id}`);
  await button("Suspend").waitFor();
  await market.api("PATCH", `/listings/${id}`, { endpoint: `${other.url}/rpc`, name: "Bank" }, key);
  await page.evaluate(() => dispatchEvent(new Event("focus")));
  const changes = region("Changed since the last approval");
  await textsOf(changes.locator("del, ins")).toEqual([`${remote.url}/rpc`, `${other.url}/rpc`, "Scripted", "Bank"]);
  await textOf(region("Listing")).toMatch(new RegExp(`go to ${other.url}, which is not where.*has the same name`, "s"));
  expect(await button("Check and approve").count()).toBe(0);
  await button("I have read it").click();

  await button("Check and approve").click();
  await expect.poll(() => other.calls.length).toBe(1);
  await button("Turn down").click();
  await button("Turn down", dialog).click();
  await textOf(head).toContain("Suspended");
  release();
  await textOf(alert).toContain("suspended during its check");

  await button("Delete").click();
  await button("Delete", dialog).click();
  await page.waitForURL("**/console/agents");
  expect((await market.json("GET", "/listings")).totalSize).toBe(0);
});

test("a seller's edit keeps what was changed meanwhile, and replaces nothing unseen", async () => {
  const market = await startMarket();
  const key = await market.keyOf("seller");
  const priced = (amount: string) => ({ pricing: { model: "per_call", amount } });
  const id = await market.list({ url: (await scriptedAgent(done)).url, ...priced("1") }, key);
  const { page, button, alert } = await open(market.url, `/market/selling/${id}/edit`, { key });
  await page.getByLabel("Price of a call").fill("3");
  await market.api("PATCH", `/listings/${id}`, { ...priced("2"), tags: ["new"] }, key);
  await button("Save").click();
  await textOf(alert).toBe("Meanwhile this was changed to “2”. Save again to replace that.");
  expect(await market.json("GET", `/listings/${id}`)).toMatchObject(priced("2"));

  await button("Save").click();
  await page.waitForURL(`**/selling/${id}`);
  expect(await market.json("GET", `/listings/${id}`)).toMatchObject({ ...priced("3"), given: { tags: ["new"] } });
});

test("a try never costs more than the price on the page", async () => {
  const market = await startMarket();
  const [seller, key] = [await market.keyOf("seller"), await market.keyOf("buyer")];
  const remote = await scriptedAgent(done);
  const id = await market.list({ url: remote.url, pricing: { model: "per_call", amount: "0.04" } }, seller);
  await market.api("POST", "/credits/accounts/buyer/grants", { amount: "9" });
  const { page, button, field, alert } = await open(market.url, `/market/agents/${id}/try`, { key });
  await field("Message").fill("Hi");
  // The price changes while the message is on its way, where no reload of the page could see it.
  await page.route(`**/a2a/${id}`, async (route) => {
    await market.api("PATCH", `/listings/${id}`, { pricing: { model: "per_call", amount: "5" } }, seller);
    await market.api("POST", `/listings/${id}/approve`, { force: true });
    await route.continue();
  });
  await button("Send").click();
  await textOf(alert).toContain("was to cost at most 0.04");
  await expectText(page, "You pay 5.00 USDh", "You have 9.00 USDh");
});

test("a market that is not public asks for a sign-in, which through an issuer leads back to the same page", async () => {
  const issuer = await startIssuer();
  const market = await startMarket({ auth: { issuers: { company: { ...issuer.settings, signIn: issuer.signIn } } } });
  issuer.allowRedirect(`${market.url}/console/signed-in/company`);
  const id = await market.list({ url: (await scriptedAgent(done)).url }, ADMIN_KEY);
  const { page, button, link, head } = await open(market.url, `/market/agents/${id}`, {
    key: null,
    elsewhere: issuer.url,
  });
  await button("Sign in with company").waitFor();
  expect(await button("Browse without signing in").count()).toBe(0);
  await button("Sign in with company").click();
  await page.getByLabel("Subject").fill("mia");
  await button("Continue").click();
  await textOf(head).toContain("Scripted");
  await link("Credits").click();
  await figuresOf(page).toEqual(["0.00", "0.00"]);
});

test("a seller's schema that is not well formed still gives a form, and what is typed into it arrives", async () => {
  const market = await startMarket();
  const many = Object.fromEntries(Array.from({ length: 500 }, (_, index) => [`field${index}`, { type: "string" }]));
  const properties = {
    nothing: null,
    anything: true,
    size: { type: "string", enum: "S", title: { type: "script" }, description: [1] },
    count: { type: "integer", minimum: 0.5, maximum: {}, enum: [] },
    word: { properties: "abc", required: null },
    many: { type: "object", properties: many },
  };
  const inputSchema = { type: "object", required: 7, properties };
  const remote = await scriptedAgent(done, { skills: [{ id: "odd", name: "Odd", tags: [], inputSchema }] });
  const id = await market.list({ url: remote.url }, ADMIN_KEY);
  const { page, link, field, button, region } = await open(market.url, `/market/agents/${id}`);
  await textsOf(page.locator(".data-fields code")).toEqual(Object.keys(properties));
  await link("Try Odd").click();
  await page.setViewportSize(PHONE);
  const typed = { Size: "M", Count: "2", Word: "[1]", Many: '{"field7":"x"}' };
  for (const [label, text] of Object.entries(typed)) await field(`${label} (optional)`).fill(text);
  await button("Send").click();
  await textOf(region("Conversation")).toContain("ok");
  const data = { size: "M", count: 2, word: [1], many: { field7: "x" } };
  expect(remote.calls.at(-1).params.message.parts).toMatchObject([{ data }]);
});

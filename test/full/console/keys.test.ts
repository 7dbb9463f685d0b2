import { expect, test } from "vitest";
import { startErrand } from "../../support/server.js";
import { hold, textOf, textsOf, withBrowser } from "./browser.js";
import { startShop } from "./shop.js";

const open = withBrowser();

test("a key is created, shown once, limited and revoked", async () => {
  const shop = await startShop();
  const { page, button, field, dialog, alert, rows } = await open(shop.url, "/console/keys");
  await button("New key").click();
  await field("Name").fill("help:desk");
  await page.getByRole("combobox", { name: "Access" }).selectOption({ label: "Only Support" });
  await button("Create key").click();
  await textOf(alert).toContain("no colon");
  await field("Name").fill("helpdesk");
  await button("Create key").click();
  const key = await dialog.locator("code").innerText();
  await button("Done").click();
  await expect.poll(() => page.content()).not.toContain(key);
  await shop.agent("support", key).send("Where is it?");
  await expect(shop.agent(undefined, key).send("Refund", { skill: "refund" })).rejects.toThrow("made for the agent");

  await page.reload();
  await button("Limits of helpdesk").click();
  await field("Rate limit").fill("90");
  await field("Spending cap").fill("12.5");
  await button("Save").click();
  await textOf(rows).toMatch(/helpdesk\s+Only Support\s+90 \/ min\s+\$0.0038 of \$12.50/);

  await button("Revoke helpdesk").click();
  await button("Back").click();
  expect((await shop.api("GET", "/me", undefined, key)).status).toBe(200);
  await button("Revoke helpdesk").click();
  await button("Revoke key").click();
  await page.getByText("No keys yet").waitFor();
  expect((await shop.api("GET", "/me", undefined, key)).status).toBe(401);
});

test("a key gets roles and an expiry, is rotated, and has its overlap ended", async () => {
  const { url, api } = await startErrand();
  const { page, button, field, dialog, rows } = await open(url, "/console/keys");
  const shown = async () => {
    const key = await dialog.locator("code").innerText();
    await button("Done").click();
    return key;
  };
  const me = (key: string) => api("GET", "/me", undefined, key);
  await button("New key").click();
  await field("Name").fill("shop");
  await field("Roles").fill("clerk, manager");
  await field("Expires").fill("90d");
  await page.getByRole("combobox", { name: "Acts for users" }).selectOption("Yes");
  await button("Create key").click();
  const old = await shown();
  await textOf(rows).toMatch(/Roles: clerk, manager · Acts for users\s+Expires /);

  await button("Rotate shop").click();
  await field("Overlap").fill("1h");
  await button("Rotate key").click();
  const key = await shown();
  await textOf(rows).toContain("Old secret works until");
  const before = await (await me(key)).json();
  await button("Rights of shop").click();
  await field("Roles").fill("clerk");
  await page.getByRole("combobox", { name: "End its old secret now" }).selectOption("Yes");
  await button("Save").click();
  await dialog.waitFor({ state: "detached" });
  expect([(await me(old)).status, await (await me(key)).json()]).toEqual([401, { ...before, roles: ["clerk"] }]);
});

test("a name of only spaces is asked for again, as an empty one is", async () => {
  const { url } = await startShop();
  const { page, button, field, fault } = await open(url, "/console/keys");
  await button("New key").click();
  await field("Name").fill("  ");
  await button("Create key").click();
  await textOf(fault("Name")).toBe("Fill this in.");
  expect(await page.locator("input:focus[aria-invalid]").count()).toBe(1);
});

test("the first key of an open server is an admin's, and does not lock its maker out", async () => {
  const { url, api } = await startErrand({ apiKey: undefined });
  const { button, field, dialog, rows } = await open(url, "/console/keys", { key: null });
  await button("New key").click();
  await field("Name").fill("operations");
  await button("Create key").click();
  const key = await dialog.locator("code").innerText();
  await button("Done").click();
  await textOf(rows).toMatch(/operations\s+Admin/);
  expect([(await fetch(`${url}/api/v1/keys`)).status, (await api("GET", "/keys", undefined, key)).status]).toEqual([
    401, 200,
  ]);
});

test("credits are granted once though an answer is lost, and the statement shows charges and withdrawals", async () => {
  const shop = await startShop({ pricing: { model: "per_call", amount: "0.25" } });
  const { key } = await shop.json("POST", "/keys", { name: "storefront" });
  const { page, link, button, field, dialog, alert, rows } = await open(shop.url, "/console/credits");
  await page.route("**/grants", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await button("Grant credits").click();
  await field("Account").fill("storefront");
  await field("Amount").fill("1000.000001");
  await button("Grant").click();
  await textOf(alert).toBe("The server does not answer.");
  await button("Grant").click();
  await dialog.waitFor({ state: "detached" });
  await textOf(rows.first()).toMatch(/storefront\s+0.00\s+1,000.000001/);

  await shop.agent(undefined, key).send("", { skill: "restock", parts: [{ data: { item: "kettle", count: 1 } }] });
  await link("storefront").click();
  await button("Withdraw").click();
  await field("Amount").fill("100");
  await button("Withdraw", dialog).click();
  await textsOf(rows.locator("b")).toEqual([
    "Credits withdrawn",
    "Paid for a call",
    "Reserved for a call",
    "Credits added",
  ]);
  await textsOf(page.locator(".figure dt + dd")).toEqual(["899.750001", "0.00"]);
});

test("a dialog stays until its request is answered, so that a refusal is seen", async () => {
  const { url } = await startShop();
  const { page, button, field, dialog, alert } = await open(url, "/console/credits/storefront");
  const release = await hold(page, "**/withdrawals");
  await button("Withdraw").click();
  await field("Amount").fill("5");
  await button("Withdraw", dialog).click();
  await expect.poll(() => button("Back").isDisabled()).toBe(true);
  await page.keyboard.press("Escape");
  await release();
  await textOf(alert).toContain("has only 0");
  await button("Back").click();
  await dialog.waitFor({ state: "detached" });
});

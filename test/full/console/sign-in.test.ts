import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { OPAQUE_RESOURCE, startIssuer } from "../../support/issuer.js";
import { startErrand } from "../../support/server.js";
import { textOf, textsOf, withBrowser } from "./browser.js";

const open = withBrowser();

/** Two servers with one secret, behind a proxy that gives each request to the next. */
async function startNodes(settings: (issuer) => object) {
  const issuer = await startIssuer();
  issuer.accounts = { olga: { groups: ["ops"] }, mia: { groups: ["manager"] } };
  const company = { ...issuer.settings, adminRole: "ops", ...settings(issuer) };
  const nodes = await Promise.all([1, 2].map(() => startErrand({ auth: { issuers: { company } } })));
  let flips = 0;
  const proxy = createServer((incoming, response) => {
    // So that a sign-in never ends on the node where it began.
    const node = nodes[{ "/auth/sign-in": 0, "/auth/token": 1 }[incoming.url] ?? flips++ % 2];
    const outgoing = request(
      node.url + incoming.url,
      { method: incoming.method, headers: incoming.headers },
      (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    );
    incoming.pipe(outgoing.on("error", () => response.destroy()));
  }).listen(0, "127.0.0.1");
  await once(proxy, "listening");
  onTestFinished(() => proxy.close().closeAllConnections());
  const url = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  issuer.allowRedirect(`${url}/console/signed-in/company`);

  async function visit(address: string) {
    const tab = await open(url, address, { key: null, elsewhere: issuer.url });
    async function signIn(subject: string) {
      await tab.button("Sign in with company").click();
      await tab.page.getByLabel("Subject").fill(subject);
      await tab.button("Continue").click();
    }
    const token = () => tab.page.evaluate(() => sessionStorage.getItem("errand.key"));
    return { ...tab, signIn, token };
  }
  return { issuer, nodes, url, visit };
}

test("an admin signs in and arrives where they were going, and a sign-out leaves nothing behind", async () => {
  const { url, nodes, visit } = await startNodes(({ signIn, introspection }) => ({
    introspection,
    recheck: "100ms",
    signIn: { ...signIn, params: { resource: OPAQUE_RESOURCE } },
  }));
  const { page, head, button, signIn, token } = await visit("/console/tasks?agent=host");
  const addresses: string[] = [];
  page.on("request", (sent) => addresses.push(sent.url()));
  await signIn("olga");
  await textOf(head).toContain("Tasks");
  expect(page.url()).toBe(`${url}/console/tasks?agent=host`);
  await page.reload();
  await textOf(page.getByRole("banner")).toContain("company:olga");

  const secret = await token();
  const status = async () => (await nodes[0].api("GET", "/keys", undefined, secret)).status;
  expect(await status()).toBe(200);
  await button("Sign out").click();
  await expect.poll(status).toBe(401);
  const stored = await page.evaluate(() => JSON.stringify([sessionStorage, localStorage]));
  expect(JSON.stringify([stored, addresses, await page.context().cookies()])).not.toContain(secret);

  // The issuer asks again, though its own session is still there.
  await signIn("olga");
  await textOf(head).toContain("Tasks");
});

test("someone who is no admin signs in to their own pages, with a client that has no secret", async () => {
  const { visit } = await startNodes(() => ({ signIn: { clientId: "public" } }));
  const { page, link, signIn } = await visit("/console/keys");
  await signIn("mia");
  await textOf(page.getByRole("main")).toContain("This page is for admins");
  await textsOf(page.getByRole("navigation").getByRole("link")).toEqual(["Inbox", "Market", "Profile"]);
  await link("Profile").click();
  await textOf(page.getByRole("main")).toMatch(/company:mia.*Roles\s+manager.*Admin\s+No/s);
});

test("a token that has ended leads back to the sign-in, and from there to the same place", async () => {
  const { issuer, url, visit } = await startNodes(({ signIn }) => ({ signIn, recheck: "100ms" }));
  const { page, head, alert, button, link, signIn } = await visit("/console");
  await signIn("olga");
  await link("Tasks").click();
  await textOf(head).toContain("Tasks");
  issuer.rotateKeys({ withdraw: true });
  await textOf(alert).toContain("Your sign-in has ended");
  await button("Sign in with company").click();
  await textOf(head).toContain("Tasks");
  expect(page.url()).toBe(`${url}/console/tasks`);
});

test("a refusal, a callback of another sign-in and a token for another server are each explained", async () => {
  const { issuer, url, visit } = await startNodes(({ signIn }) => ({ signIn, audience: "payroll" }));
  const { page, alert, button, signIn, token } = await visit("/console/keys");
  await button("Sign in with company").click();
  await button("Refuse").click();
  await textOf(alert).toBe("The issuer did not sign you in: access_denied");
  expect(page.url()).toBe(`${url}/console/keys`);

  await button("Sign in with company").click();
  await button("Refuse").waitFor();
  await page.goto(`${url}/console/signed-in/company?code=theirs&state=theirs`);
  await textOf(alert).toContain("not begun in this tab");
  expect(issuer.requests).not.toContain("/token");

  await signIn("olga");
  await textOf(alert).toMatch(/does not take its token.*audience is payroll/);
  expect(await token()).toBeNull();
});

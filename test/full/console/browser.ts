import {
  type Browser,
  type BrowserContextOptions,
  chromium,
  type Locator,
  type Page,
  type Route,
} from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { ADMIN_KEY } from "../../support/server.js";

const PATIENCE_MS = 60_000;

export const textOf = (locator: Locator) => expect.poll(() => locator.innerText(), { timeout: PATIENCE_MS });
export const textsOf = (locator: Locator) => expect.poll(() => locator.allInnerTexts(), { timeout: PATIENCE_MS });

/** Keeps the page's next request for this address from the server. Gives the function that lets it go on. */
export async function hold(page: Page, address: string | RegExp) {
  const held: Route[] = [];
  await page.route(address, (route) => void held.push(route), { times: 1 });
  return async function release() {
    await expect.poll(() => held.length).toBe(1);
    await held[0].continue();
  };
}

interface OpenOptions extends BrowserContextOptions {
  key?: string | null;
  /** One more server that the browser may visit, such as an issuer. */
  elsewhere?: string;
}

/** Starts Chromium for the tests of a file. Gives the function that opens an address of a server in a new tab. */
export function withBrowser() {
  let browser: Browser;
  beforeAll(async () => {
    browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
  });
  afterAll(() => browser.close());

  return async function open(
    url: string,
    address: string,
    { key = ADMIN_KEY, elsewhere = url, ...options }: OpenOptions = {},
  ) {
    const context = await browser.newContext({
      viewport: { width: 1280, height: 800 },
      locale: "en-GB",
      timezoneId: "UTC",
      ...options,
    });
    context.setDefaultTimeout(PATIENCE_MS);
    const page = await context.newPage();
    // Every test also holds the page to these: no script error, no alert, no breach of its policy, nothing from outside.
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) =>
      dialog.type() === "beforeunload" ? dialog.accept() : faults.push(`alert: ${dialog.message()}`),
    );
    page.on("console", (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && faults.push(line.text()));
    const isOutside = (to: string) => /^http/.test(to) && !to.startsWith(url) && !to.startsWith(elsewhere);
    context.on("request", (request) => isOutside(request.url()) && faults.push(request.url()));
    onTestFinished(async () => {
      await context.close();
      expect(faults).toEqual([]);
    });

    await page.goto(url + address);
    const button = (name: string, within: Pick<Locator, "getByRole"> = page) =>
      within.getByRole("button", { name, exact: true });
    if (key) {
      await page.getByLabel("Key", { exact: true }).fill(key);
      await button("Sign in").click();
      await page.getByRole("navigation").waitFor();
    }
    return {
      page,
      faults,
      button,
      link: (name: string) => page.getByRole("link", { name, exact: true }),
      region: (name: string) => page.getByRole("region", { name, exact: true }),
      field: (name: string) => page.getByLabel(name, { exact: true }),
      dialog: page.getByRole("dialog"),
      /** What is said beside the field with this label. */
      fault: (name: string) =>
        page.locator(".field", { has: page.getByText(name, { exact: true }) }).getByRole("alert"),
      alert: page.getByRole("alert"),
      head: page.locator(".page-head"),
      rows: page.locator("tbody tr"),
    };
  };
}

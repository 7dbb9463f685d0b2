import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";
import { SkillError } from "../../../src/index.js";
import { startErrand } from "../../support/server.js";
import { textOf, withBrowser } from "./browser.js";

const open = withBrowser();

// Every address here is a path of the test's own server, which must never be asked for.
const HTML = `"'></textarea></title><script>alert(1)</script><img src=/planted onerror=alert(2)><iframe src=/planted></iframe>`;
const SVG = '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(3)"/>';

const markdown = (url: string) => `${HTML}

${"**a ".repeat(5000)}deep${" a**".repeat(5000)}

[script](javascript:alert(4)) [entity](&#106;avascript:alert(5)) [page](data:text/html,hi) [relative](/planted)
![tracker](${url}/planted) [web](${url}/planted "title\\" onmouseover=alert(6)")

\`\`\`"><b id=planted>
${HTML}
\`\`\`
`;

const hostile = {
  name: HTML,
  description: HTML,
  examples: [HTML],
  async run(task, ctx) {
    ctx.progress(HTML, { [HTML]: HTML });
    await ctx.step(HTML, () => ({ [HTML]: HTML }));
    await ctx.write(markdown(task.baseUrl));
    await ctx.artifact({
      name: HTML,
      description: HTML,
      parts: [
        { text: HTML, mediaType: "text/html" },
        { text: `+${HTML}`, mediaType: "text/x-diff" },
        // What Preact would take for an element of its own, if it were drawn as a child.
        { data: { type: "b", props: { id: "planted", dangerouslySetInnerHTML: { __html: HTML } } } },
        { raw: btoa(HTML), mediaType: "text/html", filename: "page.html" },
        { raw: btoa(SVG), mediaType: "image/svg+xml", filename: "drawing.svg" },
        { url: `${task.baseUrl}/planted`, mediaType: "image/png", filename: HTML },
        { url: "javascript:alert(7)" },
      ],
    });
    await ctx.ask(HTML);
    throw new SkillError(HTML);
  },
};

// Once without the policy, to show that the console does not lean on it.
test.each([false, true])("hostile text stays text in every view, with bypassCSP %s", async (bypassCSP) => {
  const { url, api, agent } = await startErrand({
    name: HTML,
    description: HTML,
    skills: { hostile },
    defaultSkill: "hostile",
  });
  const name = "<img src=/planted onerror=alert(8)>";
  const { key } = await (await api("POST", "/keys", { name })).json();
  await api("POST", `/credits/accounts/${encodeURIComponent(name)}/grants`, { amount: "1", note: HTML });
  const task = await agent(undefined, key).send(HTML, { contextId: HTML });
  const { page, link, button, field, region, faults } = await open(url, "/console/tasks", { bypassCSP });
  page.context().on("request", (request) => request.url().startsWith(`${url}/planted`) && faults.push(request.url()));

  async function expectOnlyText(text = HTML) {
    await expect.poll(() => page.locator("main").textContent()).toContain(text);
    expect(await page.locator("main").locator("script, iframe, img, #planted, [onerror], [onmouseover]").count()).toBe(
      0,
    );
    const links = await page.locator("main a").evaluateAll((all) => all.map(({ href, rel }) => ({ href, rel })));
    for (const { href, rel } of links) {
      if (href === `${url}/planted`) expect(rel).toContain("noreferrer");
      else expect(href).toMatch(new RegExp(`^${url}/(console/|market$|.well-known/|a2a/host/skills/[a-z-]+$)`));
    }
  }

  await expectOnlyText();
  await link(HTML).click();
  await field("Answer").fill(HTML);
  await expectOnlyText();
  await page.getByRole("button", { name: /^Answer for/ }).click();
  await textOf(region("Why it failed")).toContain(HTML);
  await page.locator(".timeline [aria-expanded]").evaluateAll((rows) => rows.map((row) => row.click()));
  await expectOnlyText('"dangerouslySetInnerHTML"');
  expect(await region("Reply").getByRole("link").allInnerTexts()).toEqual(["Image: tracker", "web"]);
  expect([await page.title(), page.url()]).toEqual([`${HTML} · Errand`, `${url}/console/tasks/${task.id}`]);

  for (const [filename, content] of [
    ["page.html", HTML],
    ["drawing.svg", SVG],
  ]) {
    const [download] = await Promise.all([page.waitForEvent("download"), button(`Download ${filename}`).click()]);
    expect([download.suggestedFilename(), await readFile(await download.path(), "utf8")]).toEqual([filename, content]);
    expect(page.context().pages()).toHaveLength(1);
  }

  await link("All of its tasks").click();
  await link(HTML).waitFor();
  for (const view of ["", "agents", "agents/host", `credits/${encodeURIComponent(name)}`, "../a2a", "playground"]) {
    await page.goto(`${url}/console/${view}`);
    await expectOnlyText();
  }
  await button(HTML).click();
  await button("Send").click();
  await button("Answer").waitFor();
  await page.locator(".frame").evaluateAll((frames) => frames.map((frame) => frame.toggleAttribute("open")));
  await expectOnlyText("jsonrpc");
  await link("Keys").click();
  await expectOnlyText(name);
});

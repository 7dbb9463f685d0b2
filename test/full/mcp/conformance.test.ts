// MCP's own conformance suite, against ordinary skills that have the names which it calls.

import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { z } from "zod";
import { SkillError } from "../../../src/index.js";
import { request } from "../../features/mcp/clients.js";
import { folder, startErrand } from "../../support/server.js";

/** From .ci/setup/mcp.sh. */
const SUITE = resolve(".build-mcp/node_modules");
/** Longer than a call waits before it gives a task. */
const SLOW_MS = 1200;

const IMAGE = { raw: "iVBORw0KGgo=", mediaType: "image/png" };
const FILE = { raw: btoa("A file"), mediaType: "text/plain" };
const NAME = z.object({ name: z.string() });

const giving =
  (...parts) =>
  () => ({ artifacts: [{ parts }] });
const taking = (run) => ({ description: "Takes any data", data: z.looseObject({}).default({}), run });
const asking = (id: string, schema) =>
  taking(async (_, ctx) => JSON.stringify((await ctx.ask("Well?", { id, schema })).data));
const titled = z.union(["a", "b"].map((value) => z.literal(value).meta({ title: value.toUpperCase() })));

const skills = {
  test_simple_text: () => "Text",
  test_image_content: giving(IMAGE),
  test_audio_content: giving({ raw: "UklGRg==", mediaType: "audio/wav" }),
  test_embedded_resource: giving(FILE),
  test_multiple_content_types: giving({ text: "Text" }, IMAGE, FILE),
  test_error_handling() {
    throw new SkillError("It failed.");
  },
  test_tool_with_progress(_, ctx) {
    for (const step of ["One", "Two", "Three"]) ctx.progress(step);
    return "Done";
  },
  test_logging_tool: () => "Done",
  test_elicitation: asking("user", z.object({ username: z.string(), email: z.string() })),
  test_elicitation_sep1034_defaults: asking(
    "defaults",
    z.object({
      name: z.string().default("John Doe"),
      age: z.int().default(30),
      score: z.number().default(95.5),
      status: z.enum(["active", "inactive", "pending"]).default("active"),
      verified: z.boolean().default(true),
    }),
  ),
  test_elicitation_sep1330_enums: asking(
    "enums",
    z.object({
      untitledSingle: z.enum(["a", "b"]),
      titledSingle: titled,
      legacyEnum: z.enum(["a", "b"]).meta({ enumNames: ["A", "B"] }),
      untitledMulti: z.array(z.enum(["a", "b"])),
      titledMulti: z.array(titled),
    }),
  ),
  test_streaming_elicitation: asking("name", NAME),
  test_input_required_result_elicitation: asking("user_name", NAME),
  test_input_required_result_tampered_state: asking("name", NAME),
  async test_input_required_result_request_state(_, ctx) {
    await ctx.ask("Sure?", { id: "confirm", schema: z.object({ ok: z.boolean() }) });
    return "state-ok";
  },
  async test_input_required_result_multi_round(_, ctx) {
    await ctx.ask("Name?", { id: "step1", schema: NAME });
    return (await ctx.ask("Colour?", { id: "step2", schema: z.object({ color: z.string() }) })).data.color;
  },
  greet: taking(({ data }) => `Hello, ${data.name}!`),
  slow_compute: taking(async ({ data }, ctx) => {
    if (data.seconds > 0) await sleep(data.seconds > 2 ? 60_000 : SLOW_MS, undefined, { signal: ctx.signal });
    return "Done";
  }),
  async failing_job() {
    await sleep(SLOW_MS);
    throw new SkillError("It failed.");
  },
  confirm_delete: taking(async (_, ctx) => {
    await ctx.sleep(SLOW_MS);
    await ctx.ask("Delete it?", { schema: z.object({ confirm: z.boolean().optional() }) });
    return "Deleted";
  }),
  async test_tool_with_task(_, ctx) {
    const { data } = await ctx.ask("Name?", { schema: NAME });
    await ctx.sleep(SLOW_MS);
    return `Hello, ${data.name}!`;
  },
};

/** Scenarios and single checks for what Errand does not have. docs/reference/mcp.md gives the reasons. */
const NOT_APPLICABLE = [
  /^(resources|prompts|completion|logging)-|resource-not-found|with-logging|non-tool-request/,
  /sep-2549-(prompts|resources)-/,
  /sampling|list-roots|capability-check/,
  /multiple-input-requests|partial-fulfillment/,
  /required-task-error|rejects-undeclared-capability|missing-capability-http-400/,
  /tasks-get-status-failed/,
  /json-schema-2020-12|custom-header/,
  /sse-polling/,
  /ignore-extra-params/,
];

async function runSuite(url: string, revision: string) {
  const results = folder();
  const program = join(SUITE, "@modelcontextprotocol/conformance/dist/index.js");
  const args = [program, "server", "--url", url, "--requirements", revision, "--output-dir", results];
  // It exits with 1 for the scenarios that do not apply.
  await promisify(execFile)(join(SUITE, "node/bin/node"), args).catch((error) => {
    if (error.code !== 1) throw error;
  });
  return readdirSync(results).flatMap((name) => {
    const scenario = name.replace(/^server-|-\d{4}-\d\d-\d\dT.*/g, "");
    const checks = JSON.parse(readFileSync(join(results, name, "checks.json"), "utf8"));
    return checks.map(({ id, status, errorMessage }) => ({ name: `${scenario} ${id}`, status, errorMessage }));
  });
}

// One of the suite's checks gives up after 600 ms, which a busy machine can miss.
test.for([
  ["2025-11-25", 41],
  ["2026-07-28", 125],
])("the scenarios of %s that apply pass", { retry: 1, timeout: 180_000 }, async ([revision, passes]) => {
  const { url } = await startErrand({ apiKey: undefined, skills });
  await request(`${url}/mcp`, "tools/call", { name: "test_streaming_elicitation" }, { key: null });
  const checks = await runSuite(`${url}/mcp`, revision);
  const applying = checks.filter(({ name }) => !NOT_APPLICABLE.some((pattern) => pattern.test(name)));
  expect(applying.filter(({ status }) => status === "FAILURE" || status === "WARNING")).toEqual([]);
  expect(applying.filter(({ status }) => status === "SUCCESS")).toHaveLength(passes);
});

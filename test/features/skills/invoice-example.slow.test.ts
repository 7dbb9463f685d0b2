import { resolve } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startErp } from "../../../examples/skills/_erp-server.js";
import { runErrand, serveErrand } from "../../support/process.js";
import { startReceiver } from "../../support/receiver.js";
import { folder } from "../../support/server.js";

test("the invoice example is approved, retried and confirmed by its callback, on a server with no setup", async () => {
  const cwd = folder();
  const env = { ERRAND_API_KEY: undefined, ERRAND_SECRET: undefined };
  const { url } = await serveErrand(["--skills", resolve("examples/skills"), "--watch"], { cwd, env });
  const pay = (invoice: string, input: string) => {
    const data = JSON.stringify({ invoice, total: 250 });
    return runErrand(["a2a", "stream", "--url", url, "--skill", "invoice", "--data", data], { cwd, input });
  };
  expect(await pay("1041", "no\n")).toMatchObject({ code: 0, stdout: "Not paid.\n" });
  expect(await pay("1042", "yes\n")).toEqual({ code: 0, stdout: "Paid.\n", stderr: "? Pay 250?\n" });

  const read = async (path: string) => (await fetch(`${url}/api/v1${path}`)).json();
  const { tasks } = await read("/tasks?label=invoice:1042");
  expect(tasks).toHaveLength(1);
  const { items } = await read(`/tasks/${tasks[0].id}/timeline`);
  expect(items.filter(({ type }) => ["retry", "step", "callback"].includes(type))).toMatchObject([
    { type: "retry", name: "post", error: { fields: { code: "BUSY" } } },
    { type: "step", name: "post" },
    { type: "callback", name: "paid", data: { data: { invoice: "1042", paid: 250 } } },
  ]);
});

test("the example's ERP books once for each key, can be taken down, and calls back until it is heard", async () => {
  const erp = await startErp({ bankDelayMs: 5 });
  onTestFinished(erp.close);
  const errand = await startReceiver(() => (errand.attempts.length < 3 ? 503 : 200));
  const call = async (method: string, path: string, key = "", total?: number) => {
    const body = total === undefined ? undefined : JSON.stringify({ invoice: "1042", total, callbackUrl: errand.url });
    const response = await fetch(erp.url + path, { method, headers: { "idempotency-key": key }, body });
    return [response.status, await response.json()];
  };

  await call("PUT", "/outage");
  expect(await call("POST", "/entries", "a", 250)).toMatchObject([503, { code: "DOWN" }]);
  await call("DELETE", "/outage");
  expect(await call("POST", "/entries", "a", 250)).toMatchObject([200, { id: 1 }]);
  expect(await call("POST", "/entries", "a", 250)).toMatchObject([200, { id: 1 }]);
  expect(await call("POST", "/entries", "a", 999)).toMatchObject([422, { code: "KEY_REUSED" }]);
  expect(await call("POST", "/entries", "", 250)).toMatchObject([400, { code: "INVALID" }]);
  expect(await call("POST", "/entries", "b")).toMatchObject([400, { code: "INVALID" }]);
  await expect.poll(() => errand.accepted.map(({ body }) => body)).toEqual([{ invoice: "1042", paid: 250 }]);

  expect(await call("DELETE", "/entries/2")).toMatchObject([404, { code: "NOT_FOUND" }]);
  await call("DELETE", "/entries/1");
  expect(await call("GET", "/entries")).toMatchObject([200, [{ invoice: "1042", total: 250, status: "canceled" }]]);
});

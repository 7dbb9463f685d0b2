import fc from "fast-check";
import { expect, test } from "vitest";
import { say } from "../support/server.js";
import { sayV03, startWire } from "./skills.js";

/** Every place in a JSON value, as the keys that lead to it. */
const places = (value: unknown, path: string[] = []): string[][] => [
  path,
  ...Object.entries(typeof value === "object" ? value : {}).flatMap(([key, inner]) => places(inner, [...path, key])),
];

const replaced = (value, [key, ...rest]: string[], by: unknown) =>
  key === undefined ? by : Object.assign(structuredClone(value), { [key]: replaced(value[key], rest, by) });

test("whatever stands in place of any field, the answer is a result or a refusal, never an internal error", async () => {
  const server = await startWire({ skills: { "smart-routing": () => "routed" } });
  const { id } = await server.send("hi");
  const more = {
    contextId: "c",
    referenceTaskIds: [id],
    configuration: { historyLength: 1, acceptedOutputModes: ["a/b"] },
  };
  const valid: [string, object][] = [
    [
      "SendMessage",
      say("", {
        ...more,
        skill: "echo",
        parts: [
          { raw: "AA==", mediaType: "a/b" },
          { data: {}, metadata: {} },
        ],
      }),
    ],
    ["GetTask", { id, historyLength: 1 }],
    [
      "ListTasks",
      { contextId: "c", status: 3, pageSize: 1, pageToken: "", statusTimestampAfter: "2020-01-01T00:00:00Z" },
    ],
    ["ListTaskPushNotificationConfigs", { taskId: id, pageSize: 1, pageToken: "" }],
    ["message/send", sayV03("", { ...more, parts: [{ kind: "file", file: { bytes: "AA==", name: "a" } }] })],
    ["message/send", { message: { role: "user", parts: [{ type: "text/plain", content: "hi" }] } }],
    [
      "message/send",
      {
        skill: "echo",
        messages: [{ role: "user", content: "a" }, { parts: [{ type: "text", text: "b" }] }],
        metadata: {},
      },
    ],
    ["tasks/get", { id, historyLength: 1 }],
    ["tasks/cancel", { taskId: id }],
    ["tasks/pushNotificationConfig/get", { id, pushNotificationConfigId: "a" }],
    ["echo", { messages: [{ content: "hi" }], metadata: { skill: "echo" } }],
  ];
  const spots = valid.flatMap(([method, params]) => places(params).map((path) => ({ method, params, path })));
  const odd = fc.oneof(
    fc.jsonValue({ maxDepth: 2 }),
    fc.constantFrom(null, "", "\0", -1, 1e300, [], {}, { toString: 1 }),
  );
  await fc.assert(
    fc.asyncProperty(fc.constantFrom(...spots), odd, async ({ method, params, path }, value) => {
      const response = await server.post(method, replaced(params, path, value), {
        headers: { accept: "application/json" },
      });
      expect(response.status).toBe(200);
      expect((await response.json()).error?.code).not.toBe(-32603);
    }),
    { seed: 1, numRuns: 800 },
  );
});

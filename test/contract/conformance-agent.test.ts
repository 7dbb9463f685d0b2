import { expect, test } from "vitest";
import { startErrand } from "../support/server.js";

test("the conformance agent keeps asking until a message's id names a scenario", async () => {
  const server = await startErrand({ config: "examples/conformance/errand.yaml", apiKey: undefined });
  const { id } = await server.send("", { parts: [{ raw: "AA==", mediaType: "video/mp4" }] });
  expect((await server.send("More", { taskId: id })).status.state).toBe("TASK_STATE_INPUT_REQUIRED");
  expect(await server.send("Last", { taskId: id, messageId: "tck-artifact-file-url-1" })).toMatchObject({
    status: { state: "TASK_STATE_COMPLETED" },
    artifacts: [{ parts: [{ url: "https://example.com/output.txt" }] }],
  });
});

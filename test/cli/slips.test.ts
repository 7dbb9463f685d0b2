import { expect, test } from "vitest";
import { runErrand } from "../support/process.js";
import { folder } from "../support/server.js";

test("a flag that an empty variable has left without its value does not take the next flag for it", async () => {
  const args = ["a2a", "send", "--url", "http://127.0.0.1:0", "--context", "--key", "sk_live_secret", "yes"];
  expect(await runErrand(args, { cwd: folder() })).toEqual({
    code: 1,
    stdout: "",
    stderr: "error: --context needs a value, but --key follows it. Is a shell variable empty?\n",
  });
});

test("a call without a2a is pointed there", async () => {
  expect(await runErrand(["send", "hello"], { cwd: folder() })).toMatchObject({
    code: 1,
    stderr: `error: unknown command 'send'\nDid you mean "errand a2a send"?\n`,
  });
});

test("a key that is made in a folder with no database says how to reach the server that was meant", async () => {
  const cwd = folder();
  expect((await runErrand(["keys", "create", "sam"], { cwd })).stderr).toContain("repeat this in its folder");
  expect((await runErrand(["keys", "create", "mia"], { cwd })).stderr).not.toContain("repeat this");
});

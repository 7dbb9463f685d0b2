import { validate, version } from "uuid";
import { expect, onTestFinished, test, vi } from "vitest";
import { newId } from "../../src/protocol/ids.js";

test("ids are UUIDs of version 7 that grow, also with thousands in one millisecond and a clock that is set back", () => {
  const now = vi.spyOn(Date, "now");
  onTestFinished(() => now.mockRestore());
  const start = Date.now();
  const ids = [0, 1, -5000, 60_000].flatMap((offset) => {
    now.mockReturnValue(start + offset);
    return Array.from({ length: 5000 }, () => newId());
  });
  expect(ids.filter((id, at) => !validate(id) || version(id) !== 7 || id.slice(0, 18) <= (ids[at - 1] ?? ""))).toEqual(
    [],
  );
  expect(Number.parseInt(ids[15_000].replace("-", "").slice(0, 12), 16)).toBe(start + 60_000);
});

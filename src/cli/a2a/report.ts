import type { CheckReport } from "../../client/check/report.js";
import { table } from "../output.js";

export function describeReport({ passed, profile, checks }: CheckReport): string {
  const gaps = checks.filter(({ outcome }) => outcome === "gap").map(({ name }) => name);
  return [
    table(checks.map(({ name, outcome, detail }) => [outcome === "fail" ? "FAIL" : outcome, name, detail])),
    "",
    `Profile: ${profile ?? "none was found to fit"}`,
    `Gaps: ${gaps.join(", ") || "none"}`,
    passed ? "The agent passed." : "The agent did not pass.",
  ].join("\n");
}

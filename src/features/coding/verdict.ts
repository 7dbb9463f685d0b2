// What a GATE says, and the verdict that Errand makes of that and of the checks.

import { z } from "zod";
import { type CheckResult, summarizeChecks } from "./worktree.js";

const VERDICTS = ["APPROVED", "NOT_APPROVED", "BLOCKED"] as const;
const SEVERITIES = ["blocker", "major", "minor"] as const;
const MAX_FINDINGS = 100;

export interface Finding {
  /** From the top of the repository. */
  file: string;
  /** In the commit that was judged. Null for the file as a whole. */
  line: number | null;
  severity: (typeof SEVERITIES)[number];
  message: string;
}

export const describeFinding = ({ file, line, severity, message }: Finding): string =>
  `${file}${line === null ? "" : `:${line}`} (${severity}): ${message}`;

/** What the GATE says. It names criteria by number, so it cannot reword one into something easier. */
export interface Opinion {
  verdict: (typeof VERDICTS)[number];
  summary: string;
  criteria: { number: number; met: boolean | null; evidence: string }[];
  /** Release 1 stored none. */
  findings?: Finding[];
}

export interface Verdict {
  verdict: Opinion["verdict"];
  summary: string;
  /** `met` is null where the GATE could not tell. */
  criteria: { criterion: string; met: boolean | null; evidence: string }[];
  findings?: Finding[] | undefined;
  checks: CheckResult[];
}

export function opinionSchema(count: number): z.ZodType<Opinion> {
  const text = z.string().trim().min(1).max(10_000);
  const judged = z.object({ number: z.int().min(1).max(count), met: z.boolean().nullable(), evidence: text });
  const finding = z.object({
    file: text.max(1000),
    line: z.int().min(0).nullable().default(null),
    severity: z.enum(SEVERITIES).default("major"),
    message: text,
  });
  const complete = (all: Opinion["criteria"]): boolean =>
    all.length === count && new Set(all.map((one) => one.number)).size === count;
  return z.object({
    verdict: z.enum(VERDICTS),
    summary: text,
    criteria: z.array(judged).refine(complete, `Expected one entry for each criterion from 1 to ${count}`),
    findings: z.array(finding).max(MAX_FINDINGS).default([]),
  });
}

/** Stands in for a GATE that crashed, fell silent or made no sense, or had nothing to look at. */
export function noOpinion(reason: string): Opinion {
  return { verdict: "BLOCKED", summary: reason, criteria: [] };
}

/** APPROVED takes all of these: every check passed, every criterion is met, no finding is a blocker, and the GATE says so. */
export function judge(criteria: string[], opinion: Opinion, checks: CheckResult[]): Verdict {
  const { findings = [] } = opinion;
  const judged = criteria.map((criterion, at) => {
    const { met = null, evidence = "Not judged." } = opinion.criteria.find(({ number }) => number === at + 1) ?? {};
    return { criterion, met, evidence };
  });
  const passed = checks.every((check) => check.passed);
  const hasBlocker = findings.some(({ severity }) => severity === "blocker");
  let { verdict } = opinion;
  if (!passed || hasBlocker || judged.some(({ met }) => met === false)) verdict = "NOT_APPROVED";
  else if (verdict === "APPROVED" && judged.some(({ met }) => met === null)) verdict = "BLOCKED";
  const summary = passed ? opinion.summary : `${summarizeChecks(checks)} ${opinion.summary}`;
  return { verdict, summary, criteria: judged, findings, checks };
}

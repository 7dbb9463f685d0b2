import { AgentError } from "../agent-error.js";
import { type ConnectOptions, headersFor } from "../connect.js";
import { asksForCredentials } from "../credentials.js";
import { type Discovery, discover } from "../discover.js";
import { chooseEndpoint, type Endpoint } from "../endpoint.js";
import { PROFILE_NAMES } from "../profile-names.js";
import * as probes from "./probes.js";
import { type Check, type CheckReport, checkReport, type Finding, fail, gap, pass } from "./report.js";

export interface CheckOptions extends Omit<ConnectOptions, "signal"> {
  /** What to say to the agent. */
  text?: string;
  skill?: string;
}

type Findings = Partial<Record<Check["name"], Finding>>;

const TEXT = "This is a compatibility check. Please reply with a short greeting.";

function failure(error: unknown): Finding {
  if (!(error instanceof AgentError)) throw error;
  return fail(error.message);
}

function report(findings: Findings, profile: string | null = null): CheckReport {
  const checks = checkReport.shape.checks.element.shape.name.options.map(
    (name): Check => ({ name, ...(findings[name] ?? { outcome: "skipped", detail: "It could not be tried." }) }),
  );
  return { passed: checks.every(({ outcome }) => outcome !== "fail"), profile, checks };
}

function judgeCard({ card, url }: Discovery): Finding {
  const lacking = Object.entries({
    description: card.description,
    version: card.version,
    skills: card.skills.length,
    provider: card.provider?.organization,
  }).flatMap(([field, value]) => (value ? [] : [field]));
  const found = `"${card.name}", at ${url.split("/").at(-1)}`;
  return lacking.length > 0 ? gap(`${found}, has no ${lacking.join(", ")}.`) : pass(`${found}.`);
}

/** The card's own profile first. Cards are often wrong about it, so the others follow. */
function candidates(found: Discovery, options: CheckOptions, pinned: Endpoint | undefined): Endpoint[] {
  const best = pinned ?? chooseEndpoint(found, options);
  if (options.profile !== undefined || best.binding !== "JSONRPC") return [best];
  const others = PROFILE_NAMES.filter((profile) => profile !== best.profile);
  return [best, ...others.map((profile) => ({ ...best, profile }))];
}

/** Whether another spelling of the request might do better. */
function misunderstood(error: unknown): boolean {
  if (!(error instanceof AgentError) || probes.isDenied(error) || error.status === 402) return false;
  return error.failure === "refused" || error.failure === "invalid";
}

async function firstThatFits(subjects: probes.Subject[]): Promise<[probes.Subject, probes.Trial]> {
  let complaint: unknown;
  for (const subject of subjects) {
    try {
      return [subject, await probes.trial(subject)];
    } catch (error) {
      if (!misunderstood(error)) throw error;
      complaint ??= error;
    }
  }
  throw complaint;
}

/**
 * Finds out whether an agent is fit to be listed: its card, credentials, text and JSON parts, reading a task back,
 * the time budget, and streaming. It sends the agent three messages.
 */
export function checkAgent(url: string, options: CheckOptions = {}): Promise<CheckReport> {
  return checkAgentAt(url, options);
}

/** `pinned` is where to call the agent, whatever its card says. */
export async function checkAgentAt(url: string, given: CheckOptions, pinned?: Endpoint): Promise<CheckReport> {
  let found: Discovery;
  let endpoints: Endpoint[];
  try {
    found = await discover(url, { ...given, headers: headersFor(given) });
    endpoints = candidates(found, given, pinned);
  } catch (error) {
    return report({ card: failure(error) });
  }
  const card = judgeCard(found);
  const options = { ...given, headers: headersFor(given, found) };
  const words = { text: given.text ?? TEXT, metadata: given.skill === undefined ? undefined : { skill: given.skill } };

  let subject: probes.Subject;
  let trial: probes.Trial;
  try {
    [subject, trial] = await firstThatFits(endpoints.map((endpoint) => ({ endpoint, options, ...words })));
  } catch (error) {
    if (probes.isDenied(error)) return report({ card, credentials: failure(error) });
    if (!(error instanceof AgentError)) throw error;
    const unpaid = gap("It asks for payment (HTTP 402), and a check pays nothing.");
    if (error.status === 402) return report({ card, text: unpaid }, endpoints[0]?.profile);
    return report({ card, [error.failure === "timeout" ? "time" : "text"]: failure(error) });
  }

  const bare = { ...subject, options: { ...given, headers: {} } };
  const hasCredentials = Object.keys(options.headers).length > 0;
  const [credentials, json, async, streaming] = await Promise.all(
    [
      probes.checkCredentials(bare, hasCredentials, asksForCredentials(found)),
      probes.checkJson(subject),
      probes.checkAsync(subject, trial),
      probes.checkStreaming(subject),
    ].map((finding) => finding.catch(failure)),
  );
  const [text, time] = [probes.judge(trial), probes.checkTime(subject, trial)];
  return report({ card, credentials, text, json, async, time, streaming }, subject.endpoint.profile);
}

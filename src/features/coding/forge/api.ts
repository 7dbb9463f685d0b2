// The pull requests of one repository, through the REST API of GitHub or Gitea, which are nearly the same.

import { z } from "zod";
import { SkillError } from "../../../agents/skill.js";
import type { Outbound } from "../../../outbound/outbound.js";
import { OutboundError } from "../../../outbound/outbound-error.js";
import { Redactor } from "../../../redactor.js";
import type { Address, ForgeSettings } from "./settings.js";

/** A failure that may pass. Any other is a `SkillError`. */
export class ForgeUnavailable extends Error {
  override readonly name: string = "ForgeUnavailable";

  constructor(
    message: string,
    /** How long the forge has asked to be left alone. */
    readonly waitMs?: number,
  ) {
    super(message);
  }
}

const side = z.object({
  ref: z.string(),
  sha: z.string(),
  repo: z.object({ id: z.number() }).nullish(),
});

const pullRequest = z
  .object({
    number: z.int(),
    html_url: z.string(),
    state: z.string(),
    merged_at: z.string().nullish(),
    title: z.string(),
    body: z.string().nullish(),
    head: side,
    base: side,
    // Gitea's `base.sha` moves on with the branch.
    merge_base: z.string().nullish(),
  })
  .transform(({ number, html_url, state, merged_at, title, body, head, base, merge_base }) => ({
    number,
    url: html_url,
    state: state === "open" ? "open" : merged_at ? "merged" : "closed",
    title,
    body: body ?? "",
    branch: head.ref,
    target: base.ref,
    /** A commit of the target that does not have the change yet. */
    base: merge_base || base.sha,
    // A fork that has been deleted has no `repo`.
    fromFork: head.repo?.id !== base.repo?.id,
  }));

export type PullRequest = z.output<typeof pullRequest>;

interface NewPullRequest {
  branch: string;
  target: string;
  title: string;
  body: string;
  draft: boolean;
}

const complaint = z.object({
  message: z.string(),
  errors: z.array(z.union([z.string(), z.record(z.string(), z.unknown())])).nullish(),
});

const COMPLAINT_CHARACTERS = 500;
/** What GitHub asks for after a secondary rate limit that names no time. */
const DEFAULT_WAIT_MS = 60_000;
const WAIT_MS = { least: 1000, most: 3_600_000 };

function complaintIn(json: unknown): string {
  const { message = "", errors } = complaint.safeParse(json).data ?? {};
  const details = (errors ?? []).map((one) =>
    typeof one === "string" ? one : (one.message ?? `${one.field} is ${one.code}`),
  );
  return [message, ...details].join(": ");
}

/** GitHub gives a rate limit as 429 or as 403. Undefined if the answer is none. */
function rateLimitOf({ status, headers }: Response, said: string): number | undefined {
  const after = headers.get("retry-after");
  const usedUp = headers.get("x-ratelimit-remaining") === "0";
  if (status !== 429 && !(status === 403 && (after || usedUp || /rate limit/i.test(said)))) return undefined;
  // By the forge's own clock, which may differ from ours.
  const now = Date.parse(headers.get("date") ?? "") || Date.now();
  const reset = Number((usedUp && headers.get("x-ratelimit-reset")) || Number.NaN) * 1000;
  const readings = [Number(after || Number.NaN) * 1000, Date.parse(after ?? "") - now, reset - now];
  return Math.min(Math.max(readings.find(Number.isFinite) ?? DEFAULT_WAIT_MS, WAIT_MS.least), WAIT_MS.most);
}

export function apiUrlOf({ host, site }: Address, { type, apiUrl }: ForgeSettings): string {
  if (apiUrl) return apiUrl.replace(/\/+$/, "");
  if (type === "gitea") return `${site}/api/v1`;
  if (/^((www|ssh)\.)?github\.com$/i.test(host)) return "https://api.github.com";
  return /\.ghe\.com$/i.test(host) ? `https://api.${host}` : `${site}/api/v3`;
}

const HINTS: Readonly<Record<number, string>> = {
  401: " Check pullRequests.token.",
  403: " The token needs the right to write the repository's contents and pull requests.",
  404: " Check the workspace's url and pullRequests.type, and that the token may use this repository.",
};

export class Forge {
  readonly #name: string;
  readonly #url: string;
  readonly #redactor: Redactor;

  constructor(
    private readonly address: Address,
    private readonly settings: ForgeSettings,
    private readonly outbound: Outbound,
  ) {
    this.#name = settings.type === "github" ? "GitHub" : "Gitea";
    this.#url = `${apiUrlOf(address, settings)}/repos/${address.name}`;
    this.#redactor = new Redactor([settings.token]);
  }

  /** Throws unless the token may read the repository's pull requests. */
  async check(signal: AbortSignal): Promise<void> {
    await this.#call("GET", "/pulls?per_page=1&limit=1", z.array(z.unknown()), signal);
  }

  get(number: number, signal: AbortSignal): Promise<PullRequest | undefined> {
    return this.#lookUp(`/pulls/${number}`, signal);
  }

  /** The open pull request of a branch of this repository, or else one that has been merged or closed. */
  async find(branch: string, target: string, signal: AbortSignal): Promise<PullRequest | undefined> {
    const list = (query: Record<string, string>): Promise<PullRequest[]> =>
      this.#call("GET", `/pulls?${new URLSearchParams(query)}`, z.array(pullRequest), signal);
    const isOpen = (one: PullRequest): boolean => one.state === "open" && one.branch === branch && !one.fromFork;
    if (this.settings.type === "github") {
      const all = await list({ head: `${this.address.name.split("/")[0]}:${branch}`, state: "all" });
      return all.find(isOpen) ?? all.find((one) => one.branch === branch);
    }
    // Gitea's list has no filter for a branch, and this gives only the branch's first pull request.
    const first = await this.#lookUp(`/pulls/${encodeURIComponent(target)}/${branch}`, signal);
    if (!first || first.state === "open") return first;
    for (let page = 1; ; page++) {
      const some = await list({ state: "open", limit: "50", page: String(page) });
      if (some.length === 0 || some.some(isOpen)) return some.find(isOpen) ?? first;
    }
  }

  async open(request: NewPullRequest, signal: AbortSignal): Promise<PullRequest> {
    const { branch: head, target: base, title, body, draft } = request;
    const marked = this.settings.type === "github" ? { draft } : { title: draft ? `WIP: ${title}` : title };
    try {
      return await this.#call("POST", "/pulls", pullRequest, signal, { head, base, title, body, ...marked });
    } catch (error) {
      if (!(error instanceof SkillError)) throw error;
      // Some of GitHub's plans have no drafts in private repositories.
      if (draft && /draft pull requests are not/i.test(error.message))
        return this.open({ ...request, draft: false }, signal);
      // A request that had been given up for lost may have arrived since.
      const raced = /already exists/i.test(error.message) && (await this.find(head, base, signal));
      if (raced) return raced;
      throw error;
    }
  }

  async describe(number: number, body: string, signal: AbortSignal): Promise<void> {
    await this.#call("PATCH", `/pulls/${number}`, pullRequest, signal, { body });
  }

  #lookUp(path: string, signal: AbortSignal): Promise<PullRequest | undefined> {
    return this.#call("GET", path, pullRequest, signal).catch((error: { status?: number }) => {
      if (error.status === 404) return undefined;
      throw error;
    });
  }

  async #call<T>(method: string, path: string, schema: z.ZodType<T>, signal: AbortSignal, body?: object): Promise<T> {
    const { response, json } = await this.#send(method, path, signal, body);
    const { ok, status } = response;
    if (ok) {
      const { data, success } = schema.safeParse(json);
      if (success) return data;
      throw new SkillError(`${this.#url} does not answer as ${this.#name} does. Check pullRequests.type and apiUrl.`);
    }
    const said = this.#redactor.redact(complaintIn(json)).slice(0, COMPLAINT_CHARACTERS);
    const message = `${this.#name} answered ${method} ${this.#url}${path} with ${status}${said && ` (${said})`}.`;
    const waitMs = rateLimitOf(response, said);
    if (waitMs !== undefined || status >= 500 || status === 408) throw new ForgeUnavailable(message, waitMs);
    throw Object.assign(new SkillError(`${message}${HINTS[status] ?? ""}`), { status });
  }

  async #send(
    method: string,
    path: string,
    signal: AbortSignal,
    body: object | undefined,
  ): Promise<{ response: Response; json: unknown }> {
    const headers = {
      authorization: `Bearer ${this.settings.token}`,
      "user-agent": "errand",
      ...(body && { "content-type": "application/json" }),
      ...(this.settings.type === "github" && {
        accept: "application/vnd.github+json",
        "x-github-api-version": "2022-11-28",
      }),
    };
    try {
      const init = { method, headers, signal, body: body && JSON.stringify(body), trusted: true };
      const response = await this.outbound.fetch(`${this.#url}${path}`, init);
      const json = await response.json().catch((error: unknown) => {
        if (!(error instanceof SyntaxError)) throw error;
      });
      return { response, json };
    } catch (error) {
      if (!(error instanceof OutboundError)) throw error;
      const message = `${this.#name} could not be called at ${this.#url}. ${error.message}`;
      throw ["unreachable", "timeout"].includes(error.reason) ? new ForgeUnavailable(message) : new SkillError(message);
    }
  }
}

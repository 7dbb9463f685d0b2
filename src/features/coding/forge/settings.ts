// The settings of a workspace from a URL, and what its URL says: where the repository is, and who may use it.

import { unescape as decoded } from "node:querystring";
import { z } from "zod";
import { hasNoLogin, httpUrl } from "../../../protocol/http-url.js";
import { dotted } from "../../../protocol/wording.js";

export interface Address {
  /** For git, and for messages. It holds no secret. */
  url: string;
  /** Empty for a repository on this machine. */
  host: string;
  /** The forge's web address, up to the owner. */
  site: string;
  /** `owner/name` */
  name: string;
  user?: string;
  password?: string;
}

const SCP_LIKE = /^(?:[\w.-]+@)?(\w[\w.-]+):(?!\/\/)([^\s@]+)$/;
const PROTOCOLS = ["https:", "http:", "ssh:", "git:", "file:"];
/** Nobody's name is as long, so a URL whose user is, and has no password, carries a token. */
const TOKEN_CHARACTERS = 20;

export const isHttp = (url: string): boolean => /^https?:/.test(url);

function addressAt(url: string, host: string, path: string, origin?: string): Address {
  const folders = path.split("/").filter(Boolean);
  const name = folders.splice(-2).join("/");
  const site = origin ? [origin, ...folders].join("/") : `https://${host}`;
  return { url, host, site, name: name.replace(/\.git$/, "") };
}

/** Undefined for what is no repository's URL, such as an option of git's or one of its commands for transport. */
export function parseAddress(text: string): Address | undefined {
  if (text.startsWith("/")) return addressAt(text, "", text);
  const [, host, path] = SCP_LIKE.exec(text) ?? [];
  if (host && path) return path.startsWith(":") ? undefined : addressAt(text, host, path);
  const url = URL.parse(text);
  if (!url || !PROTOCOLS.includes(url.protocol) || url.search || url.hash || url.pathname.length < 2) return undefined;
  url.pathname = url.pathname.replace(/\/+$/, "");
  if (!isHttp(url.href)) return url.password ? undefined : addressAt(url.href, url.hostname, url.pathname);
  const [user, password] = [decoded(url.username), decoded(url.password)];
  const login = password ? { user, password } : user.length >= TOKEN_CHARACTERS ? { password: user } : undefined;
  if (login) Object.assign(url, { username: "", password: "" });
  return { ...addressAt(url.href, url.hostname, url.pathname, url.origin), ...login };
}

const pullRequests = z.strictObject({
  type: z.enum(["github", "gitea"]),
  token: z
    .string()
    .trim()
    .regex(/^[!-~]+$/, "Expected a token, with no spaces in it"),
  apiUrl: httpUrl.refine(hasNoLogin, "Leave the credentials out. The token is sent in their place").optional(),
});

export type ForgeSettings = z.output<typeof pullRequests>;

export const remoteFields = {
  url: z
    .string()
    .trim()
    .refine(parseAddress, "Expected a URL such as https://github.com/acme/shop.git or git@github.com:acme/shop.git")
    .optional(),
  push: z.boolean().optional(),
  pullRequests: pullRequests.optional(),
};

export type RemoteSettings = z.output<z.ZodObject<typeof remoteFields>>;

type Source = RemoteSettings & { path?: string | undefined };

function faultIn({ path, url, push, pullRequests }: Source): [at: string[], message: string] | undefined {
  if (url === undefined) {
    if (path === undefined) return [[], "Expected a path or a url"];
    if (/^(https?|ssh|git):\/\/|^git@/.test(path)) return [["path"], "This is a URL. Give it as url"];
    if (!push && !pullRequests) return undefined;
    return [[push ? "push" : "pullRequests"], "This needs a url. A workspace with a path is never fetched or pushed"];
  }
  if (path !== undefined) return [["url"], "Give a path or a url, not both"];
  const address = parseAddress(url);
  if (!address || !pullRequests) return undefined;
  if (!address.name.includes("/")) return [["url"], "For pull requests, the URL must end with the owner and the name"];
  if (!address.host && !pullRequests.apiUrl)
    return [["pullRequests"], "This needs an apiUrl, since the url has no host"];
  return undefined;
}

export function checkSource(workspace: Source, context: z.RefinementCtx): void {
  const [path, message] = faultIn(workspace) ?? [];
  if (message) context.addIssue({ code: "custom", path, message });
}

/** A shorter one is more likely a word that happens to stand in another setting. */
const SECRET_CHARACTERS = 8;

/** The tokens of all workspaces. Throws if one stands in another setting too, from where a child process could get it. */
export function forgeSecretsOf(agents: { id: string; workspaces: Record<string, RemoteSettings> }[]): string[] {
  const all = agents.flatMap(({ workspaces }) => Object.values(workspaces));
  const secrets = all
    .flatMap(({ url, pullRequests }) => [pullRequests?.token ?? "", (url && parseAddress(url)?.password) ?? ""])
    .filter((secret) => secret.length >= SECRET_CHARACTERS);
  function check(value: unknown, path: string[]): void {
    if (typeof value === "string" && secrets.some((secret) => value.includes(secret)))
      throw new Error(`${dotted(path)} holds a workspace's token, which no agent or check may get.`);
    if (typeof value !== "object" || value === null) return;
    const isWorkspace = all.includes(value);
    for (const [key, inner] of Object.entries(value))
      if (!(isWorkspace && key in remoteFields)) check(inner, [...path, key]);
  }
  if (secrets.length > 0) for (const agent of agents) check(agent, ["agents", agent.id]);
  return secrets;
}

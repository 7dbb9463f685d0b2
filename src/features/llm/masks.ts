// A deployment's credentials: where they are, how they are shown, and how what was shown is read when it comes back.

import { invalidField } from "../../protocol/errors.js";
import { MASK } from "../../redactor.js";
import type { McpServerSettings } from "./config.js";
import type { Deployment } from "./deployment.js";

/** An address that a deployment calls. Its query and its headers count as credentials. */
interface Endpoint {
  url: string;
  headers?: Record<string, string> | undefined;
  oauth?: McpServerSettings["oauth"];
}

interface RequestEndpoint extends Endpoint {
  /** Tells it from the others, across versions of the deployment. */
  key: string;
  /** Where it is in the request, and the name of its URL there. */
  path: string;
  field: string;
}

const withoutQuery = (url: string): string => url.replace(/\?.*/s, "");

function mapEndpoints(deployment: Deployment, change: (endpoint: RequestEndpoint) => Endpoint): Deployment {
  const tools = deployment.tools.map((tool, index) => {
    if (tool.executionType !== "webhook") return tool;
    const endpoint = { key: `tool ${tool.name}`, path: `tools.${index}`, field: "webhookUrl" };
    const { url, headers } = change({ ...endpoint, url: tool.webhookUrl, headers: tool.headers });
    return { ...tool, webhookUrl: url, headers };
  });
  const servers = deployment.mcp_connections.map((server, index) => {
    const endpoint = { key: `mcp ${server.name}`, path: `mcp_connections.${index}`, field: "endpoint" };
    const { url, headers, oauth } = change({ ...server, ...endpoint, url: server.endpoint });
    return { ...server, endpoint: url, headers, oauth };
  });
  return { ...deployment, tools, mcp_connections: servers };
}

export function endpointsOf(deployment: Deployment): RequestEndpoint[] {
  const endpoints: RequestEndpoint[] = [];
  mapEndpoints(deployment, (endpoint) => {
    endpoints.push(endpoint);
    return endpoint;
  });
  return endpoints;
}

/** The deployment as it may be shown. */
export function masked({ webhook_secret: _, ...deployment }: Deployment): Deployment {
  return mapEndpoints(deployment, ({ url, headers, oauth }) => ({
    url: url.includes("?") ? `${withoutQuery(url)}?${MASK}` : url,
    headers: headers && Object.fromEntries(Object.keys(headers).map((name) => [name, MASK])),
    oauth: oauth?.clientSecret ? { ...oauth, clientSecret: MASK } : oauth,
  }));
}

/** What is left of a mask that has been typed into, or that a URL's encoding has been applied to. */
const MASK_REMAINS = /(\*|%2a){5}/i;

const parametersOf = (url: string): string[] => /\?([^#]*)/s.exec(url)?.[1]?.split("&") ?? [];

const nameOf = (parameter: string): string => parameter.replace(/=.*/s, "");

/** A parameter beside the mask replaces a stored one of its name, so that to send the same again changes nothing. */
function withStoredQuery(url: string, stored: string): string {
  if (url === `${withoutQuery(url)}?${MASK}`) return stored;
  const given = parametersOf(url);
  const kept = parametersOf(stored).filter((parameter) => !given.map(nameOf).includes(nameOf(parameter)));
  return `${withoutQuery(url)}?${given.flatMap((parameter) => (parameter === MASK ? kept : parameter)).join("&")}`;
}

/** Puts the stored credentials in the place of masks, but only for the same address: another might be a thief's. */
export function unmasked(deployment: Deployment, stored: Deployment | undefined): Deployment {
  const earlier = stored ? endpointsOf(stored) : [];
  return mapEndpoints(deployment, ({ key, path, field, url, headers, oauth }) => {
    const before = earlier.find((endpoint) => endpoint.key === key && withoutQuery(endpoint.url) === withoutQuery(url));
    function read(given: string, kept: string | undefined, where: string): string {
      if (!MASK_REMAINS.test(given)) return given;
      if (given === MASK && typeof kept === "string") return kept;
      const why =
        given === MASK
          ? `${MASK} keeps a stored value, and none is stored for this name and URL`
          : `${MASK} stands for the whole stored value. Leave it as it is, or write all of the new value`;
      throw invalidField(`${path}.${where}`, why);
    }
    const parameters = parametersOf(url);
    for (const piece of [withoutQuery(url), ...parameters]) read(piece, before?.url, field);
    const entries = Object.entries(headers ?? {}).map(([name, value]) => [
      name,
      read(value, before?.headers?.[name], `headers.${name}`),
    ]);
    const secret = before?.oauth?.issuer === oauth?.issuer ? before?.oauth?.clientSecret : undefined;
    return {
      oauth: oauth?.clientSecret
        ? { ...oauth, clientSecret: read(oauth.clientSecret, secret, "oauth.clientSecret") }
        : oauth,
      url: before && parameters.includes(MASK) ? withStoredQuery(url, before.url) : url,
      headers: headers && Object.fromEntries(entries),
    };
  });
}

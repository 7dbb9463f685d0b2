// Finds an agent's card, and reads from it where to call the agent and how to present a key.

import { defined, isObject } from "../protocol/json.js";
import { RESUMING } from "../protocol/requests.js";
import { readCard } from "../protocol/responses.js";
import type { AgentCard, AgentInterface, Metadata } from "../protocol/types.js";
import { type Uploads, uploadsOf } from "../protocol/uploads.js";
import { cardFromV03 } from "../protocol/v03/decode.js";
import { AgentError, invalidAnswer, readAnswer } from "./agent-error.js";
import { exchange, type HttpOptions, parseJson } from "./http.js";
import type { ProfileName } from "./profile-names.js";
import { Deadline, repeated } from "./waiting.js";

/** An agent's card, and where it was found. */
export interface Discovery {
  url: string;
  /** In v1.0 form, whichever version it was written in. */
  card: AgentCard;
  /** As it was served. */
  json: Metadata;
}

const WELL_KNOWN = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
const MAX_CARD_BYTES = 1024 * 1024;
/** For a kept connection that the server has dropped. A refused one fails at once, since the address may be wrong. */
const RECONNECT_MS = 500;

const trimmedPath = (url: URL): string => url.pathname.replace(/(?<!\/)\/+$/, "");

async function fetchCard(url: string, options: HttpOptions & { signal?: AbortSignal }): Promise<Metadata> {
  const headers = { accept: "application/json", "a2a-version": "1.0" };
  const limited = { ...options, maxBytes: MAX_CARD_BYTES, maxStreamBytes: MAX_CARD_BYTES };
  const deadline = new Deadline(options.timeoutMs, options.signal);
  try {
    const { signal } = deadline;
    const response = await repeated(
      () => exchange(url, { method: "GET", headers, signal }, limited),
      ({ failure, unsent }) => failure === "unreachable" && !unsent,
      { timeoutMs: RECONNECT_MS, signal },
    );
    const json = await parseJson(await response.text(), url, options);
    if (!isObject(json)) throw invalidAnswer("its card is not a JSON object.");
    return json;
  } finally {
    deadline.end();
  }
}

/** A card that names no address, as Homie's may, is for the agent at `fallback`. */
function toCard(json: Metadata, fallback: string): AgentCard {
  if (json.supportedInterfaces ?? json.supported_interfaces) return readAnswer(() => readCard(json));
  return readAnswer(() => cardFromV03({ ...json, url: json.url || fallback }));
}

/** The card at the root speaks for a path below it only if it names that path, or that is the given `endpoint`. Another agent may live there. */
function names({ supportedInterfaces }: AgentCard, address: URL): boolean {
  return supportedInterfaces.some(({ url }) => {
    const named = URL.parse(url, address.origin);
    return named && trimmedPath(named) === trimmedPath(address);
  });
}

/** Finds a card from its own URL, or from the agent's: at either well-known path below it, and then at its root. */
export async function discover(
  url: string,
  options: HttpOptions & Pick<EndpointChoice, "endpoint"> & { signal?: AbortSignal } = {},
): Promise<Discovery> {
  const address = URL.parse(url);
  if (address?.protocol !== "http:" && address?.protocol !== "https:") {
    throw new AgentError("refused", "An agent's address must begin with http:// or https://.");
  }
  const path = trimmedPath(address);
  if (path.endsWith(".json")) {
    const json = await fetchCard(url, options);
    return { url, json, card: toCard(json, url.slice(0, url.lastIndexOf("/") + 1).replace(/\.well-known\/$/, "")) };
  }

  let complaint: AgentError | undefined;
  // An error of A2A at the agent's own path may say what is wrong with it.
  let reason = "";
  for (const base of new Set([path, ""])) {
    for (const file of WELL_KNOWN) {
      const place = `${address.origin}${base}${file}`;
      try {
        const json = await fetchCard(place, options);
        const card = toCard(json, url);
        if (base === path || options.endpoint === url || names(card, address)) return { url: place, json, card };
      } catch (error) {
        // Some servers answer any path with a page or a login, so only a failure to get an answer ends the search.
        if (!(error instanceof AgentError) || (error.status === undefined && error.failure !== "invalid")) throw error;
        if (error.status !== 404 && error.status !== 405) complaint ??= error;
        else if (base === path && error.code !== undefined) reason ||= ` ${error.message}`;
      }
    }
  }
  const missing = `There is no agent card at ${WELL_KNOWN.join(" or ")}.${reason}`;
  throw complaint ?? new AgentError("refused", missing, { status: 404 });
}

export type Binding = "JSONRPC" | "HTTP+JSON" | "GRPC";

/** Where and how an agent is called. */
export interface Endpoint {
  url: string;
  binding: Binding;
  profile: ProfileName | "custom";
  streaming: boolean;
  tenant?: string;
  /** For gRPC, whose address has no scheme. */
  tls?: boolean;
  /** Where it stores files, if its card says so. */
  uploads?: Uploads;
  /** Sends with one `Idempotency-Key` make one task there. */
  idempotent?: boolean;
  /** A subscription goes on after its `Last-Event-ID`. */
  resumable?: boolean;
  appendChunks?: boolean;
}

/** In these a message has an id of the agent's own, and a send may carry any metadata. */
export const isStandard = ({ profile }: Endpoint): boolean => profile === "a2a-1.0" || profile === "google-a2a-0.3";

export interface EndpointChoice {
  /** In place of the one that fits the card. */
  profile?: Endpoint["profile"];
  /** A JSON-RPC URL, in place of the card's. */
  endpoint?: string;
  /** The bindings that will do, best first. */
  bindings?: readonly Binding[];
  /** Whether sends with one `Idempotency-Key` make one task there, whatever the card says. */
  idempotent?: boolean;
  /** The agent sends an artifact in chunks, but does not mark them with `append`. */
  appendChunks?: boolean;
}

/** Names by which a server knows itself, and which mean nothing on another machine. */
const OWN_NAMES = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]", "[::]"];

const isV1 = ({ protocolVersion }: AgentInterface): boolean => !protocolVersion.startsWith("0.");

function profileOf(offered: AgentInterface, { json }: Discovery): ProfileName {
  if (isV1(offered)) return "a2a-1.0";
  const homie = json.protocolVersion === undefined && ("x-homie-pricing" in json || "authentication" in json);
  return homie ? "homie-jsonrpc-1" : "google-a2a-0.3";
}

function httpAddress(written: string, card: URL): string {
  const url = URL.parse(written, card.href);
  if (url?.protocol !== "http:" && url?.protocol !== "https:") {
    throw new AgentError("invalid", "The address on the agent's card is not an http or https URL.");
  }
  const misnamed = OWN_NAMES.includes(url.hostname) && url.hostname !== card.hostname;
  // A server behind a TLS proxy often does not know of it, and credentials must not go out in the clear.
  const downgraded = card.protocol === "https:" && url.protocol === "http:" && url.hostname === card.hostname;
  return misnamed || downgraded ? `${card.origin}${url.pathname}${url.search}` : url.href;
}

/** Files and the key go only to the origin that gets the calls. */
function uploadsAt({ card, url: cardUrl }: Discovery, endpoint: Endpoint): Uploads | undefined {
  const uploads = uploadsOf(card);
  if (!uploads || !/^https?:$/.test(URL.parse(uploads.url, cardUrl)?.protocol ?? "")) return undefined;
  const url = httpAddress(uploads.url, new URL(cardUrl));
  const called = URL.parse(endpoint.binding === "GRPC" ? cardUrl : endpoint.url);
  return new URL(url).origin === called?.origin ? { ...uploads, url } : undefined;
}

/** Prefers JSON-RPC, and v1.0. */
export function chooseEndpoint(found: Discovery, choice: EndpointChoice = {}): Endpoint {
  const endpoint = chooseInterface(found, choice);
  const declared = found.card.capabilities.extensions?.find(({ uri }) => uri === RESUMING.uri)?.params;
  const has = (param: keyof typeof RESUMING.params): true | undefined =>
    (isStandard(endpoint) && declared?.[param] === true) || undefined;
  const uploads = uploadsAt(found, endpoint);
  const { idempotent = has("idempotencyKey"), appendChunks } = choice;
  return defined({ ...endpoint, uploads, idempotent, appendChunks, resumable: has("lastEventId") });
}

function chooseInterface(found: Discovery, choice: EndpointChoice): Endpoint {
  const { profile, endpoint, bindings = ["JSONRPC", "HTTP+JSON", "GRPC"] } = choice;
  const { supportedInterfaces, capabilities } = found.card;
  const streaming = capabilities.streaming === true;
  const wantsV1 = profile === undefined || profile === "a2a-1.0";
  const usable = profile === "custom" || profile === "homie-jsonrpc-1" ? ["JSONRPC"] : bindings;
  const [offered] = usable.flatMap((binding) =>
    supportedInterfaces
      .filter(({ protocolBinding }) => protocolBinding.toUpperCase() === binding)
      .toSorted((a, b) => Number(isV1(b) === wantsV1) - Number(isV1(a) === wantsV1)),
  );
  if (endpoint !== undefined) {
    const fitting = offered ? profileOf(offered, found) : "a2a-1.0";
    return defined({
      url: endpoint,
      binding: "JSONRPC",
      profile: profile ?? fitting,
      streaming,
      tenant: offered?.tenant,
    });
  }
  if (!offered) {
    const names = [...new Set(supportedInterfaces.map(({ protocolBinding }) => protocolBinding))].join(", ");
    throw new AgentError("refused", `The agent offers ${names}, but one of ${usable.join(", ")} is needed.`);
  }
  const card = new URL(found.url);
  const binding = offered.protocolBinding.toUpperCase() as Binding;
  const address =
    binding === "GRPC"
      ? { url: offered.url.replace(/^\w+:\/\/|\/$/g, ""), tls: card.protocol === "https:" }
      : { url: httpAddress(offered.url, card) };
  const chosen = profile ?? profileOf(offered, found);
  // The official SDK's v0.3 codec for REST and gRPC drops the `append` of a chunk, so such an agent is polled.
  const exact = binding === "JSONRPC" || chosen === "a2a-1.0";
  return defined({
    ...address,
    binding,
    profile: chosen,
    streaming: streaming && exact,
    tenant: offered.tenant || undefined,
  });
}

export interface Credentials {
  apiKey?: string;
  /** The default is `X-API-Key`. */
  apiKeyHeader?: string;
  bearerToken?: string;
}

export const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

export function credentialHeaders({
  apiKey,
  apiKeyHeader = "X-API-Key",
  bearerToken,
}: Credentials): Record<string, string> {
  return {
    ...(apiKey && { [apiKeyHeader.toLowerCase()]: apiKey }),
    ...(bearerToken && { authorization: `Bearer ${bearerToken}` }),
  };
}

function apiKeyHeaderOf({ card, json }: Discovery): string | undefined {
  for (const { apiKeySecurityScheme: scheme } of Object.values(card.securitySchemes ?? {})) {
    if (isObject(scheme) && scheme.location === "header" && HEADER_NAME.test(String(scheme.name))) {
      return String(scheme.name);
    }
  }
  const schemes = isObject(json.authentication) ? json.authentication.schemes : undefined;
  return Array.isArray(schemes) && schemes.some((name) => /^api-?key$/i.test(name)) ? "X-API-Key" : undefined;
}

/** One key, as a bearer token and also in the header that the card names for an API key. */
export function keyHeaders(key: string, found?: Discovery): Record<string, string> {
  const apiKeyHeader = found && apiKeyHeaderOf(found);
  return credentialHeaders({ bearerToken: key, ...(apiKeyHeader && { apiKey: key, apiKeyHeader }) });
}

export function asksForCredentials({ card, json }: Discovery): boolean {
  const schemes = isObject(json.authentication) ? json.authentication.schemes : undefined;
  return Boolean(card.securityRequirements?.length || (Array.isArray(schemes) && schemes.length > 0));
}

import { createHmac } from "node:crypto";
import { pricing } from "../../agents/agent-config.js";
import { AgentClient, type ClientOptions } from "../../client/agent-client.js";
import { AgentError } from "../../client/agent-error.js";
import { checkAgentAt } from "../../client/check/check.js";
import type { CheckReport } from "../../client/check/report.js";
import {
  type Binding,
  type Credentials,
  chooseEndpoint,
  credentialHeaders,
  type Discovery,
  discover,
  type Endpoint,
} from "../../client/discover.js";
import { bounded } from "../../client/http.js";
import type { Mapping } from "../../client/profiles.js";
import type { Fetch } from "../../client/redirects.js";
import { DEFAULT_TIMEOUT_MS } from "../../client/waiting.js";
import { schemasIn } from "../../protocol/data-schemas.js";
import { defined, isObject, nestsDeeperThan } from "../../protocol/json.js";
import type { AgentCard, AgentSkill, DataSchemas } from "../../protocol/types.js";
import { isX402Uri, PASS_PREFIX } from "../../protocol/x402.js";
import { literally, Redactor } from "../../redactor.js";
import type { Base } from "../feature.js";
import type { CardSummary, Listing, RemoteEndpoint } from "./agent.js";

type Redact = <T>(value: T) => T;

const MAX_SKILLS = 200;
/** A skill's id is stored with each task and is a label of the metrics. */
const SKILL_ID = /^[^\p{Cc}\p{Cs}]{1,256}$/u;
/** For all schemas of a card. Every node holds every listing in memory. */
const SCHEMA_CHARACTERS = 128 * 1024;
const SCHEMA_LEVELS = 64;
/** Terms of payment take a few hundred bytes, and are parsed in one go. */
const TERMS_BYTES = 1024 * 1024;
/** A provider must have a URL. */
const NO_URL = "about:blank";

/** Errand enforces a skill's modes, so it takes over only those that are media types. */
const mediaTypes = (modes: string[] | undefined): string[] | undefined =>
  modes?.length && modes.every((mode) => /^[\w*.+-]+\/[\w*.+-]+$/.test(mode)) ? modes : undefined;

function skillOf({ id, name, description, tags, examples, ...modes }: AgentSkill, redact: Redact): AgentSkill {
  return defined({
    id,
    name: redact(name),
    description: redact(description || name),
    tags: tags.map(redact),
    examples: examples?.map(redact),
    inputModes: mediaTypes(modes.inputModes),
    outputModes: mediaTypes(modes.outputModes),
  });
}

function pricingOf(given: unknown): CardSummary["pricing"] {
  if (given === undefined || given === null) return undefined;
  if (!isObject(given)) return null;
  const { model, amount, currency } = given;
  return model === "free" ? { model } : (pricing.safeParse(defined({ model, amount, currency })).data ?? null);
}

function x402Of({ capabilities: { extensions = [] } }: AgentCard): RemoteEndpoint["x402"] {
  const declared = extensions.filter(({ uri }) => isX402Uri(uri));
  if (declared.length === 0) return undefined;
  const passes = declared.some(({ params }) => params?.passPrefix === PASS_PREFIX);
  return { uris: [...new Set(declared.map(({ uri }) => uri))], passes };
}

/** Gives the schemas of one skill after another, while there is room. */
function schemaReader({ card, json }: Discovery, redact: Redact): (skillId: string) => DataSchemas {
  let room = SCHEMA_CHARACTERS;
  return (skillId) => {
    const schemas = schemasIn(card, skillId, json);
    if (nestsDeeperThan(schemas, SCHEMA_LEVELS)) return {};
    // As text, a lone surrogate is an escape, which is replaced here since no card could be signed with it.
    const text = JSON.stringify(redact(schemas)).replace(/\\(ud[89a-f]..|.)/g, (all) =>
      all.length > 2 ? "\ufffd" : all,
    );
    if (text.length > room) return {};
    room -= text.length;
    return JSON.parse(text);
  };
}

function summaryOf(found: Discovery, endpoint: Endpoint, redact: Redact): CardSummary {
  const { card, json } = found;
  const schemasOf = schemaReader(found, redact);
  const link = (url: string | undefined): string | undefined =>
    url && /^https?:\/\//i.test(url) && redact(url) === url ? url : undefined;
  const { provider } = card;
  return defined({
    endpoint: defined({ ...endpoint, x402: x402Of(card) }),
    about: defined({
      name: redact(card.name),
      description: redact(card.description),
      version: redact(card.version),
      provider: provider?.organization
        ? { organization: redact(provider.organization), url: link(provider.url) ?? NO_URL }
        : undefined,
      documentationUrl: link(card.documentationUrl),
      iconUrl: link(card.iconUrl),
    }),
    skills: card.skills
      .filter(({ id }) => SKILL_ID.test(id) && redact(id) === id)
      .slice(0, MAX_SKILLS)
      .map((skill) => ({ ...skillOf(skill, redact), ...schemasOf(skill.id) })),
    defaultModes: defined({ input: mediaTypes(card.defaultInputModes), output: mediaTypes(card.defaultOutputModes) }),
    pricing: pricingOf(json["x-homie-pricing"]),
  });
}

/** gRPC cannot go through the outbound guard. */
const BINDINGS: readonly Binding[] = ["JSONRPC", "HTTP+JSON"];

const originOf = (url: string | undefined): string | undefined => (url ? URL.parse(url)?.origin : undefined);

/**
 * The links that say where an agent takes calls: its origin alone, this URL, and the paths of A2A and of cards. A link
 * to any other page there may be what the caller has paid for.
 */
function addressesLike({ origin, pathname }: URL): RegExp {
  const inLink = "[^\\s\"'`<>|()[\\]]";
  const own = pathname.replace(/\/+$/, "");
  const paths = [...(own ? [literally(own)] : []), `(?:/${inLink}{0,200}?)?/(?:a2a|\\.well-known)`].join("|");
  const rest = `(?![\\w-])(?:${inLink}*[\\w/=])?`;
  return new RegExp(`${literally(origin)}(?:(?:${paths})${rest}|/?(?![\\w/-]|[.:]\\w))`, "gi");
}

/** The way to one remote agent: its credentials, its limits and the guard. */
export class Connection {
  /** For a request that must not be made twice. It takes no kept connection, which the remote may have dropped. */
  readonly freshFetch: Fetch;
  readonly fetch: Fetch;
  readonly #listing: Listing;
  readonly #credentials: Credentials;
  readonly #options: ClientOptions;
  readonly #vault: Base["vault"];

  constructor({ outbound, vault, config: { limits } }: Base, listing: Listing, trusted: boolean, mapping?: Mapping) {
    // The operator vouches for what the config file says, but not for an address that the remote's card names.
    const vouched = trusted ? [listing.url, listing.endpoint].map(originOf) : [];
    // The client keeps the time and counts the bytes.
    const unlimited = { timeoutMs: 0, maxBytes: Number.POSITIVE_INFINITY };
    const termsBytes = Math.min(limits.bodyBytes, TERMS_BYTES);
    const terms = { maxBytes: termsBytes, maxStreamBytes: termsBytes };
    const guarded = async (fresh: boolean, ...[url, init]: Parameters<Fetch>): Promise<Response> => {
      const response = await outbound.fetch(url, {
        ...init,
        ...unlimited,
        fresh,
        givesRedirect: true,
        trusted: vouched.includes(new URL(url).origin),
      });
      const { status, headers } = response;
      // The payer reads this one, before the client sees it.
      return status === 402 ? new Response(bounded(response, terms, init.signal), { status, headers }) : response;
    };
    this.fetch = (url, init) => guarded(false, url, init);
    this.freshFetch = (url, init) => guarded(true, url, init);
    this.#listing = listing;
    this.#vault = vault;
    this.#credentials = listing.sealed ? vault.open(listing.sealed) : {};
    this.#options = {
      fetch: this.fetch,
      headers: credentialHeaders(this.#credentials),
      timeoutMs: listing.timeout,
      maxBytes: limits.bodyBytes,
      maxStreamBytes: limits.outputBytes,
      limits,
      mapping,
      // What was approved is an origin, and only that may get a message or a payment.
      sameOrigin: true,
      retry: true,
    };
  }

  /** An Errand that sells by x402 shows a task only to the holder of its pass. This one is the same on every node. */
  #passFor(endpoint: RemoteEndpoint | undefined): string | undefined {
    const { apiKey, bearerToken } = this.#credentials;
    if (!endpoint?.x402?.passes || apiKey || bearerToken) return undefined;
    const hash = createHmac("sha256", this.#vault.derive("x402 passes for remotes"));
    return PASS_PREFIX + hash.update(endpoint.url).digest("base64url");
  }

  client(endpoint: RemoteEndpoint, headers: Record<string, string> = {}): AgentClient {
    const { idempotent = endpoint.idempotent, appendChunks } = this.#listing;
    const pass = credentialHeaders({ bearerToken: this.#passFor(endpoint) });
    return new AgentClient(
      { ...endpoint, idempotent, appendChunks },
      { ...this.#options, headers: { ...headers, ...pass, ...this.#options.headers } },
    );
  }

  /** Reads the card. An agent without one can be listed if its listing names a profile. */
  async readCard(signal?: AbortSignal): Promise<CardSummary> {
    const { url, endpoint: given, profile, timeout = DEFAULT_TIMEOUT_MS } = this.#listing;
    try {
      const timeoutMs = Math.min(timeout, DEFAULT_TIMEOUT_MS);
      const found = await discover(url, { ...this.#options, endpoint: given, timeoutMs, signal });
      const endpoint = chooseEndpoint(found, { endpoint: given, profile, bindings: BINDINGS });
      const redactor = this.redactor(endpoint);
      return summaryOf(found, endpoint, (value) => redactor.redactWithHosts(value));
    } catch (error) {
      if (!(error instanceof AgentError && error.status === 404 && profile)) throw this.#redacted(error);
      return { endpoint: { url: given ?? url, binding: "JSONRPC", profile, streaming: false }, about: {}, skills: [] };
    }
  }

  /** A submitted listing is checked at the endpoint that is on record, whatever its card has come to say. */
  async check(pinned?: Endpoint): Promise<CheckReport> {
    const { url, endpoint, profile } = this.#listing;
    const report = await checkAgentAt(url, { ...this.#options, endpoint, profile, bindings: BINDINGS }, pinned);
    const redactor = this.redactor();
    return { ...report, checks: report.checks.map((one) => ({ ...one, detail: redactor.redact(one.detail) })) };
  }

  async cancel(endpoint: Endpoint, id: string, signal: AbortSignal): Promise<void> {
    try {
      await this.client(endpoint).cancel(id, { signal, retry: false });
    } catch (error) {
      throw this.#redacted(error);
    }
  }

  /** For the remote's own words, which may quote its credentials and its address. */
  redactor(endpoint: Endpoint | undefined = this.#listing.reading?.endpoint): Redactor {
    const urls = [this.#listing.url, this.#listing.endpoint, endpoint?.url].flatMap(
      (url) => (url && URL.parse(url)) || [],
    );
    const hosts = [...urls.map(({ host }) => host), ...urls.map(({ hostname }) => hostname)];
    return new Redactor([this.#credentials.apiKey, this.#credentials.bearerToken, this.#passFor(endpoint)], {
      mask: "[hidden]",
      shortest: 6,
      // Some agents take their key in the query.
      patterns: urls.flatMap(({ search }) => search.slice(1).split("&")),
      // A bare name such as "analyst" is also a word, and means nothing outside its network.
      hosts: hosts.filter((name) => /[.:]/.test(name)),
      addresses: urls.map(addressesLike),
    });
  }

  /** Fit for the log. It has no cause, which may quote the answer too. */
  #redacted(error: unknown): unknown {
    if (!(error instanceof AgentError)) return error;
    const { failure, message, status, code, unsent } = error;
    return new AgentError(failure, this.redactor().redact(message), { status, code, unsent });
  }
}

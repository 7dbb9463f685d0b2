import { isObject } from "../protocol/json.js";
import { readCard } from "../protocol/responses.js";
import type { AgentCard, Metadata } from "../protocol/types.js";
import { cardFromV03 } from "../protocol/v03/decode.js";
import { AgentError, invalidAnswer, reading } from "./agent-error.js";
import { exchange, type HttpOptions, parseJson, withDeadline } from "./http.js";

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

const trimmedPath = (url: URL): string => url.pathname.replace(/\/+$/, "");

async function fetchCard(url: string, options: HttpOptions & { signal?: AbortSignal }): Promise<Metadata> {
  const headers = { accept: "application/json", "a2a-version": "1.0" };
  const limited = { ...options, maxBytes: MAX_CARD_BYTES, maxStreamBytes: MAX_CARD_BYTES };
  const json = await withDeadline(options, async (signal) =>
    parseJson(await (await exchange(url, { method: "GET", headers, signal }, limited)).text()),
  );
  if (!isObject(json)) throw invalidAnswer("its card is not a JSON object.");
  return json;
}

/** A card that names no address, as Homie's may, is for the agent at `fallback`. */
function toCard(json: Metadata, fallback: string): AgentCard {
  if (json.supportedInterfaces ?? json.supported_interfaces) return reading(() => readCard(json));
  return reading(() => cardFromV03({ ...json, url: json.url || fallback }));
}

/** The card at the root speaks for a path below it only if it names that path. Another agent may live there. */
function names({ supportedInterfaces }: AgentCard, address: URL): boolean {
  return supportedInterfaces.some(({ url }) => {
    const named = URL.parse(url, address.origin);
    return named && trimmedPath(named) === trimmedPath(address);
  });
}

/** Finds a card from its own URL, or from the agent's: at either well-known path below it, and then at its root. */
export async function discover(url: string, options: HttpOptions & { signal?: AbortSignal } = {}): Promise<Discovery> {
  const address = URL.parse(url);
  if (address?.protocol !== "http:" && address?.protocol !== "https:") {
    throw new AgentError("refused", "An agent's address must begin with http:// or https://.");
  }
  const path = trimmedPath(address);
  if (path.endsWith(".json")) {
    const json = await fetchCard(url, options);
    return { url, json, card: toCard(json, url.replace(/(\.well-known\/)?[^/]*$/, "")) };
  }

  let complaint: AgentError | undefined;
  for (const base of new Set([path, ""])) {
    for (const file of WELL_KNOWN) {
      const place = `${address.origin}${base}${file}`;
      try {
        const json = await fetchCard(place, options);
        const card = toCard(json, url);
        if (base === path || names(card, address)) return { url: place, json, card };
      } catch (error) {
        // Some servers answer any path with a page or a login, so only a failure to get an answer ends the search.
        if (!(error instanceof AgentError) || (error.status === undefined && error.failure !== "invalid")) throw error;
        if (error.status !== 404 && error.status !== 405) complaint ??= error;
      }
    }
  }
  throw (
    complaint ?? new AgentError("refused", `There is no agent card at ${WELL_KNOWN.join(" or ")}.`, { status: 404 })
  );
}

import { defined } from "../protocol/json.js";
import type { AgentInterface } from "../protocol/types.js";
import { AgentError } from "./agent-error.js";
import type { Discovery } from "./discover.js";
import type { ProfileName } from "./profile-names.js";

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
}

export interface EndpointChoice {
  /** In place of the one that fits the card. */
  profile?: Endpoint["profile"];
  /** A JSON-RPC URL, in place of the card's. */
  endpoint?: string;
  /** The bindings that will do, best first. */
  bindings?: readonly Binding[];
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

/** Prefers JSON-RPC, and v1.0. */
export function chooseEndpoint(found: Discovery, choice: EndpointChoice = {}): Endpoint {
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

import { createHash } from "node:crypto";
import type { AgentCard, AgentExtension, ProtocolVersion } from "../../protocol/types.js";
import type { Agent } from "../agent.js";
import { ANYONE, seenBy, type Viewer } from "../rights.js";
import { buildCard, type CardIssuer, forBothVersions, forHomie, withV03Schemes } from "./card.js";
import type { CardSigner } from "./signer.js";

export const JWKS_PATH = "/.well-known/jwks.json";

interface CardOptions {
  /** Without `1.0`, the card is one that clients of both versions can read. */
  version?: ProtocolVersion;
  /** Adds the hidden skills. */
  extended?: boolean;
  /** Adds the skills whose role they have. */
  viewer?: Viewer;
  /** For `/.well-known/agent.json`, whose readers expect `authentication` and `provider`. */
  legacyPath?: boolean;
}

/** A signed card, with what HTTP caches need to know of it. */
export interface SignedCard {
  card: AgentCard;
  etag: string;
  modified: Date;
}

interface CardsOptions {
  access: { readonly open: boolean };
  issuers: readonly CardIssuer[];
  /** Whether the server sends push notifications. */
  push: boolean;
  /** Those that features add to cards. */
  extensions: readonly ((baseUrl: string, agent: Agent) => AgentExtension | AgentExtension[])[];
  /** 32 secret bytes, the same on every node. */
  signingSeed(hostname: string): Buffer;
}

/** Makes each agent's card from its skills. */
export class Cards {
  /** Set once gRPC listens. */
  grpcPort: number | undefined;
  /** Only the latest of each form, since `baseUrl` may come from a request and so take any number of values. */
  readonly #latestSigned = new WeakMap<Agent, Map<string, { view: string; signed: Promise<SignedCard> }>>();
  #latestSigner: { hostname: string; signer: Promise<CardSigner> } | undefined;

  constructor(private readonly options: CardsOptions) {}

  /** In v1.0, unsigned. */
  card(
    agent: Agent,
    baseUrl: string,
    { extended = false, viewer = ANYONE }: Pick<CardOptions, "extended" | "viewer"> = {},
  ): AgentCard {
    return buildCard(seenBy(viewer, agent), {
      baseUrl,
      extended,
      grpcPort: this.grpcPort,
      open: this.options.access.open,
      issuers: this.options.issuers,
      push: this.options.push,
      extensions: this.options.extensions.flatMap((at) => at(baseUrl, agent)),
    });
  }

  /** As it is served. Callers share the result and must not change it. */
  signed(agent: Agent, baseUrl: string, options: CardOptions): Promise<SignedCard> {
    const form = [options.version === "1.0", !!options.extended, !!options.legacyPath].join();
    const { access, issuers } = this.options;
    const view = [baseUrl, this.grpcPort, access.open, ...issuers.map(({ discoveryUrl }) => discoveryUrl)].join();
    const seen = seenBy(options.viewer ?? ANYONE, agent);
    const forms = this.#latestSigned.get(seen) ?? new Map();
    this.#latestSigned.set(seen, forms);
    if (forms.get(form)?.view !== view) forms.set(form, { view, signed: this.#publish(agent, baseUrl, options) });
    return forms.get(form).signed;
  }

  async jwks(baseUrl: string): Promise<{ keys: object[] }> {
    return { keys: [(await this.#signerFor(baseUrl)).publicKey] };
  }

  /**
   * Each host name has a key of its own. Without `publicUrl` a card's URLs come from the request, so one key for all
   * would let anyone obtain a card that points at their server, and verifies against the keys of ours.
   */
  #signerFor(baseUrl: string): Promise<CardSigner> {
    const { hostname } = new URL(baseUrl);
    if (this.#latestSigner?.hostname !== hostname) {
      const seed = this.options.signingSeed(hostname);
      this.#latestSigner = { hostname, signer: import("./signer.js").then(({ createSigner }) => createSigner(seed)) };
    }
    return this.#latestSigner.signer;
  }

  async #publish(
    agent: Agent,
    baseUrl: string,
    { version, extended, viewer, legacyPath }: CardOptions,
  ): Promise<SignedCard> {
    const plain = this.card(agent, baseUrl, { extended, viewer });
    const full = legacyPath ? forHomie(plain, baseUrl) : plain;
    // The JS SDK verifies a public card only if a scheme has v0.3's `type`: it retypes any other, and loses them.
    const card = version !== "1.0" ? forBothVersions(full) : extended ? full : withV03Schemes(full);
    const signer = await this.#signerFor(baseUrl);
    const signatures = await signer.sign(card, `${baseUrl}${JWKS_PATH}`, { extended });
    // Weak, because ECDSA gives each node other signatures for the same content.
    const digest = createHash("sha256").update(JSON.stringify([card, signer.publicKey]));
    return { card: { ...card, signatures }, etag: `W/"${digest.digest("base64url")}"`, modified: new Date() };
  }
}

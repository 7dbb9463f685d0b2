import { createHash } from "node:crypto";
import type { AgentCard, ProtocolVersion } from "../../protocol/types.js";
import type { Agent } from "../agent.js";
import { buildCard } from "./card.js";
import { forBothVersions, forHomie, withV03Schemes } from "./older-clients.js";
import type { CardSigner } from "./signer.js";

export const JWKS_PATH = "/.well-known/jwks.json";

export interface CardOptions {
  /** Without `1.0`, the card is one that clients of both versions can read. */
  version?: ProtocolVersion;
  /** Adds the hidden skills. */
  extended?: boolean;
  /** For `/.well-known/agent.json`, whose readers expect `authentication` and `provider`. */
  legacyPath?: boolean;
}

/** A signed card, with what HTTP caches need to know of it. */
export interface Edition {
  card: AgentCard;
  etag: string;
  modified: Date;
}

interface Sources {
  access: { readonly open: boolean };
  /** 32 secret bytes, the same on every node. */
  signingSeed: Buffer;
}

/** Makes each agent's card from its skills. */
export class Cards {
  /** Set once gRPC listens. */
  grpcPort: number | undefined;
  readonly #sources: Sources;
  /** Only the latest of each form, since `baseUrl` may come from a request and so take any number of values. */
  readonly #editions = new WeakMap<Agent, Map<string, { view: string; edition: Promise<Edition> }>>();
  #signer: Promise<CardSigner> | undefined;

  constructor(sources: Sources) {
    this.#sources = sources;
  }

  /** In v1.0, unsigned. */
  card(agent: Agent, baseUrl: string, { extended = false }: Pick<CardOptions, "extended"> = {}): AgentCard {
    return buildCard(agent, { baseUrl, extended, grpcPort: this.grpcPort, open: this.#sources.access.open });
  }

  /** Signed, as it is served. Callers share the result and must not change it. */
  async published(agent: Agent, baseUrl: string, options: CardOptions = {}): Promise<AgentCard> {
    return (await this.edition(agent, baseUrl, options)).card;
  }

  edition(agent: Agent, baseUrl: string, options: CardOptions): Promise<Edition> {
    const form = [options.version === "1.0", !!options.extended, !!options.legacyPath].join();
    const view = [baseUrl, this.grpcPort, this.#sources.access.open].join();
    const forms = this.#editions.get(agent) ?? new Map();
    this.#editions.set(agent, forms);
    if (forms.get(form)?.view !== view) forms.set(form, { view, edition: this.#publish(agent, baseUrl, options) });
    return forms.get(form).edition;
  }

  async jwks(): Promise<{ keys: object[] }> {
    return { keys: [(await this.#loadSigner()).publicKey] };
  }

  #loadSigner(): Promise<CardSigner> {
    this.#signer ??= import("./signer.js").then(({ createSigner }) => createSigner(this.#sources.signingSeed));
    return this.#signer;
  }

  async #publish(agent: Agent, baseUrl: string, { version, extended, legacyPath }: CardOptions): Promise<Edition> {
    const plain = this.card(agent, baseUrl, { extended });
    const full = legacyPath ? forHomie(plain, baseUrl) : plain;
    // The JS SDK verifies a public card only if a scheme has v0.3's `type`: it retypes any other, and loses them.
    const card = version !== "1.0" ? forBothVersions(full) : extended ? full : withV03Schemes(full);
    const signer = await this.#loadSigner();
    const signatures = await signer.sign(card, `${baseUrl}${JWKS_PATH}`, { extended });
    // Weak, because ECDSA gives each node other signatures for the same content.
    const digest = createHash("sha256").update(JSON.stringify([card, signer.publicKey]));
    return { card: { ...card, signatures }, etag: `W/"${digest.digest("base64url")}"`, modified: new Date() };
  }
}

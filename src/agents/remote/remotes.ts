import type { Logger } from "pino";
import type { Payer } from "../../billing/payer.js";
import type { Mapping } from "../../client/profiles.js";
import { digestOf } from "../../engine/ids.js";
import type { Database } from "../../store/database.js";
import { findReading, saveReading } from "../../store/remote-cards.js";
import type { Registry } from "../registry.js";
import type { Link, LinkParts } from "./link.js";
import { buildAgent, isRemote, type Listing, REMOTE, type Reading, type RemoteAgent, type Runners } from "./listing.js";
import { loadMapping } from "./mapping.js";

interface RemoteParts extends LinkParts {
  db: Database;
  registry: Registry;
  log: Logger;
  services: { payer?: Payer };
}

const REREAD_MS = 5 * 60_000;
const RETRY_MS = 5000;

const sourceOf = ({ url, endpoint, profile }: Listing): string => digestOf([url, endpoint, profile]);

/** The remote agents of this host. All that calls one is loaded only when it is needed. */
export class Remotes {
  readonly #mappings = new Map<string, Promise<Mapping>>();
  /** When the card of each agent of the config file is to be read next. */
  readonly #due = new Map<string, number>();
  readonly #failing = new Set<string>();
  readonly #runners: Runners = {
    relay: async (...args) => (await import("./relay.js")).relay(this, ...args),
    callMethod: async (...args) => (await import("./custom-method.js")).callMethod(this, ...args),
  };

  constructor(readonly parts: RemoteParts) {}

  /** Has the registry serve the listings that were submitted through the API. */
  serveSubmitted(): void {
    this.parts.registry.defineKind<Listing>(REMOTE, ({ id, definition }) =>
      buildAgent(id, definition, false, this.#runners),
    );
  }

  /** Serves an agent of the config file, with its card as it was last read. */
  async configure(id: string, listing: Listing): Promise<void> {
    const reading = await findReading<Reading>(this.parts.db, id, sourceOf(listing));
    this.parts.registry.set(buildAgent(id, { ...listing, reading }, true, this.#runners));
    this.#due.set(id, 0);
  }

  async link({ id, listing, trusted }: Pick<RemoteAgent, "id" | "listing" | "trusted">): Promise<Link> {
    const { Link } = await import("./link.js");
    return new Link(this.parts, listing, trusted, await this.mapping(id, listing));
  }

  mapping(id: string, { mapping: file }: Listing): Promise<Mapping> | undefined {
    if (file !== undefined && !this.#mappings.has(id)) this.#mappings.set(id, loadMapping(id, file));
    return this.#mappings.get(id);
  }

  /** Reads the card of an agent of the config file, and publishes what it says. */
  async reread(agent: RemoteAgent, signal?: AbortSignal): Promise<Reading> {
    const { id, listing } = agent;
    const reading = await (await this.link(agent)).read(signal);
    if (JSON.stringify(reading) !== JSON.stringify(listing.reading)) {
      await this.parts.db.transaction((tx) => saveReading(tx, id, sourceOf(listing), reading));
      this.parts.registry.set(buildAgent(id, { ...listing, reading }, true, this.#runners));
    }
    return reading;
  }

  /** Reads each card that is due. A remote that is down is logged once, and keeps its last card. */
  async rereadDue(signal: AbortSignal): Promise<void> {
    const { registry, log } = this.parts;
    const reads = [...this.#due].map(async ([id, due]) => {
      const agent = registry.find(id)?.agent;
      if (due > Date.now() || !isRemote(agent)) return;
      this.#due.set(id, Number.POSITIVE_INFINITY);
      try {
        await this.reread(agent, signal);
        this.#failing.delete(id);
      } catch (error) {
        const cause = (error as Error).message;
        if (!this.#failing.has(id) && !signal.aborted)
          log.warn({ agent: id, cause }, "A remote agent's card cannot be read");
        this.#failing.add(id);
      }
      this.#due.set(id, Date.now() + (this.#failing.has(id) ? RETRY_MS : REREAD_MS));
    });
    await Promise.all(reads);
  }
}

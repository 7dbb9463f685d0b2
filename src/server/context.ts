import type { IncomingMessage, ServerResponse } from "node:http";
import type { FastifyBaseLogger, FastifyInstance, RawServerDefault } from "fastify";
import type { ZodTypeProvider } from "fastify-type-provider-zod";
import type { Logger } from "pino";
import type { Access } from "../access/access.js";
import type { Cards } from "../agents/cards/cards.js";
import type { Dispatcher } from "../agents/dispatcher.js";
import type { Registry } from "../agents/registry.js";
import type { Retry } from "../agents/retry.js";
import type { MemoryBudget } from "../capacity/memory-budget.js";
import type { Database, Recorder } from "../db/database.js";
import type { Vault } from "../db/vault.js";
import type { Engine } from "../engine/engine.js";
import type { Scope } from "../engine/types.js";
import type { Act, Actor } from "../protocol/audit.js";
import type { Limits } from "../protocol/limits.js";
import type { Caller, ProtocolVersion, TaskPushNotificationConfig as PushConfig } from "../protocol/types.js";
import type { Gate, Guests } from "./gate.js";
import type { HeldMemory, RequestMemory } from "./request-memory.js";
import type { EventWriter } from "./sse.js";

/** The push notification configs of tasks (§3.1.7 to §3.1.10). */
export interface PushConfigs {
  create(scope: Scope, config: PushConfig, version: ProtocolVersion, engine: Engine): Promise<PushConfig>;
  get(scope: Scope, which: { taskId: string; id: string }): Promise<PushConfig>;
  list(
    scope: Scope,
    page: { taskId: string; pageSize?: number; pageToken?: string },
  ): Promise<{ configs: PushConfig[]; nextPageToken: string }>;
  delete(scope: Scope, which: { taskId: string; id: string }): Promise<void>;
}

/** The audit log, as routes and commands write it. */
export interface Audit {
  recorder(actor: Actor): Recorder;
  /** For an act that has no one transaction. */
  recordAlone(actor: Actor, act: Act): Promise<void>;
  /** Await it before anything is shown. A reading that is soon repeated is recorded once. */
  recordReading(actor: Actor, act: Act): Promise<void>;
}

/** What every binding, dialect and route is given. */
export interface ServerContext {
  readonly config: {
    host: string;
    port: number;
    grpcPort?: number | undefined;
    publicUrl?: string | undefined;
    trustProxy: boolean;
    limits: Limits & { bodyPause: number };
  };
  readonly log: Logger;
  readonly db: Database;
  readonly vault: Vault;
  readonly access: Access;
  readonly memory: MemoryBudget;
  readonly registry: Registry;
  readonly dispatcher: Dispatcher;
  readonly retry: Retry;
  readonly engine: Engine;
  readonly cards: Cards;
  readonly audit: Audit;
  readonly push?: PushConfigs;
  readonly guests?: Guests;
  readonly gate: Gate;
  readonly requestMemory: RequestMemory;
  readonly sse: EventWriter;
}

/** The scope of `/api/v1`, whose handlers take their types from their Zod schemas. */
export type Api = FastifyInstance<
  RawServerDefault,
  IncomingMessage,
  ServerResponse,
  FastifyBaseLogger,
  ZodTypeProvider
>;

export type Routes<App = FastifyInstance> = (app: App, context: ServerContext) => Promise<void>;

declare module "fastify" {
  interface FastifyRequest {
    /** Set under `/api/v1`, and on routes behind `authenticating`. */
    caller: Caller;
    /** The response, for what reads the body, to which Fastify gives no reply. */
    response: ServerResponse;
    /** What a large body holds of the memory budget. */
    memory: HeldMemory | undefined;
    /** The body's `id` as it was written, where parsing would change it or has been refused. It is unchecked. */
    writtenId: string | undefined;
    /** Under `/api/v1`: to hand to the code that makes the request's change. */
    readonly record: Recorder;
    /** Under `/api/v1`: to await before the caller is shown what is someone else's. */
    readonly recordReading: (act: Act) => Promise<void>;
  }
  interface FastifyContextConfig {
    /** Opens a route under `/api/v1` to keys that are not admin keys. */
    anyKey?: boolean;
    /** Also opens a GET to those who come with no credential. They have no role, own nothing, and share one rate limit. */
    visitors?: boolean;
    /** With `anyKey`, also opens it to those who come with the pass of a task that they paid for. */
    guests?: boolean;
    /** Lets pages of other origins read its replies. Its feature must also allow the preflight. */
    anyOrigin?: boolean;
    /** Opens it to keys that may deploy agents. Its handler confines them with `deployerOf`. */
    deployers?: boolean;
    /** Why a route that is no GET does not take `request.record`. */
    unaudited?: string;
  }
}

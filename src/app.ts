// Puts the server together. To remove a feature, delete its folder under features/ and its lines here.

import type { Logger } from "pino";
import { z } from "zod";
import { Access } from "./access/access.js";
import { hasOtherSecret, keepSecretBeside } from "./access/secret.js";
import { Tokens } from "./access/tokens/tokens.js";
import { HOST } from "./agents/agent.js";
import { forBothVersions } from "./agents/cards/card.js";
import { Cards } from "./agents/cards/cards.js";
import { forRouta, routaAgent, sessionRegistries } from "./agents/cards/routa-card.js";
import { contextLock } from "./agents/context-lock.js";
import { DELETION_JOB, deletionJob } from "./agents/deleted-agents.js";
import { Dispatcher } from "./agents/dispatcher.js";
import { handlerFinder, type ModelSource } from "./agents/handler.js";
import { Registry } from "./agents/registry.js";
import { type Retry, retrying } from "./agents/retry.js";
import { MemoryBudget } from "./capacity/memory-budget.js";
import type { CheckReport } from "./client/check/report.js";
import { loadConfig } from "./config/load.js";
import {
  agentsField,
  type CommandOptions,
  type Config,
  type ProgramOptions,
  publicUrl,
  serverFields,
} from "./config/schema.js";
import type { Database, Recorder } from "./db/database.js";
import { FormatFence } from "./db/format-fence.js";
import { Jobs } from "./db/jobs.js";
import { openDatabase, openIfOlder } from "./db/open.js";
import { Revision } from "./db/revision.js";
import { Vault } from "./db/vault.js";
import { CallbackUrls } from "./engine/callback-urls.js";
import { Engine } from "./engine/engine.js";
import type { EngineOptions } from "./engine/runtime.js";
import { TaskReader } from "./engine/store/task-reader.js";
import { type AuditFeature, auditFeature, auditFields } from "./features/audit/index.js";
import { billingFields } from "./features/billing/config.js";
import { type Billing, billingFeature } from "./features/billing/index.js";
import { codingAgent } from "./features/coding/config.js";
import { codingFeature } from "./features/coding/index.js";
import { type Erasure, erasureFeature } from "./features/erasure/index.js";
import type { Base, Feature, Stop } from "./features/feature.js";
import { fileFields } from "./features/files/config.js";
import { filesFeature } from "./features/files/index.js";
import { inboxFeature } from "./features/inbox/index.js";
import { llmAgent } from "./features/llm/config.js";
import { costOfSteps, llmFeature } from "./features/llm/index.js";
import { oauthFields } from "./features/llm/oauth/config.js";
import { mcpFields } from "./features/mcp/config.js";
import { mcpFeature } from "./features/mcp/index.js";
import { modelFields } from "./features/models/config.js";
import { modelsFeature } from "./features/models/index.js";
import { openaiFeature } from "./features/openai/index.js";
import { pushFields } from "./features/push/config.js";
import { pushFeature } from "./features/push/index.js";
import { marketFields, remoteAgent } from "./features/remote/config.js";
import { remoteFeature } from "./features/remote/index.js";
import { scheduleFields } from "./features/schedules/config.js";
import { type SchedulesFeature, schedulesFeature } from "./features/schedules/index.js";
import { skillsAgent, skillsFeature } from "./features/skills/index.js";
import { telemetryFeature } from "./features/telemetry/index.js";
import { x402Fields } from "./features/x402/config.js";
import { type X402Feature, x402Feature } from "./features/x402/index.js";
import { ProcessGuard } from "./guard/guard.js";
import { surviveStrayErrors } from "./guard/stray-errors.js";
import { createCauseWriter, createLogger, serverRedactor } from "./logger.js";
import { Outbound } from "./outbound/outbound.js";
import { RESUMING } from "./protocol/requests.js";
import type { AgentCard } from "./protocol/types.js";
import type { CardV03 } from "./protocol/v03/encode.js";
import { repeat } from "./repeat.js";
import type { TaskFinder } from "./server/admin/task-finder.js";
import type { PushConfigs } from "./server/context.js";
import type { Guests } from "./server/gate.js";
import * as skillApi from "./skill-api.js";

/** How often a server looks for keys, settings and agents that another process has changed. */
const REFRESH_MS = 250;
/** How often it looks whether a newer Errand has migrated its database. */
const FORMAT_MS = 1000;

/** errand.yaml. Its top level also describes the host's own agent. */
export const settings = z.strictObject({
  ...serverFields,
  ...pushFields,
  ...fileFields,
  ...modelFields,
  ...oauthFields,
  ...billingFields,
  ...x402Fields,
  ...scheduleFields,
  ...auditFields,
  ...mcpFields,
  ...marketFields,
  agents: agentsField([
    // The kinds of agent.
    skillsAgent,
    llmAgent,
    remoteAgent,
    codingAgent,
  ]),
});

/** Every setting of errand.yaml, and what only a program can give. */
export interface ErrandOptions extends Omit<z.input<typeof settings>, "skills">, ProgramOptions {
  /** Guards the process against its skills, as `errand serve` does. The server may then end the process. */
  guard?: boolean;
}

export type Settings = Config & Omit<z.output<typeof settings>, "skills">;

/** A server's parts. Nothing listens or runs yet. */
export interface Host extends Base {
  readonly access: Access;
  readonly engine: Engine;
  readonly dispatcher: Dispatcher;
  readonly retry: Retry;
  readonly cards: Cards;
  readonly features: readonly Feature[];
  readonly billing: Billing;
  readonly x402: X402Feature;
  readonly schedules: SchedulesFeature;
  readonly erasure: Erasure;
  readonly audit: AuditFeature["log"];
  readonly push?: PushConfigs;
  readonly guests?: Guests;
  searchAudit: AuditFeature["search"];
  taskFinder(): Promise<TaskFinder>;
  approve?(
    agentId: string,
    how: { force?: boolean },
    record: Recorder,
  ): Promise<{ approved: boolean; report?: CheckReport }>;
  suspend?(agentId: string, why: { reason?: string }, record: Recorder): Promise<void>;
}

/** What a unit test of a skill puts in the place of a server's own parts. */
interface StandIns {
  model?: ModelSource;
  engine?: Pick<EngineOptions, "frames" | "committed">;
}

export async function assemble(config: Settings, log: Logger, db: Database, standIns: StandIns = {}): Promise<Host> {
  const revision = new Revision(db);
  const leftOut = new Set<string>();
  const registry = new Registry(db, revision, (agent, err) => {
    if (config.serving) log.error({ err, agent }, "A stored agent cannot be served");
    // A command need not have the secret.
    else if (!leftOut.has(agent)) log.warn(`The agent ${agent} counts as missing here. ${err.message}`);
    leftOut.add(agent);
  });
  const vault = new Vault(config.secret);
  const jobs = new Jobs(db, log, config.tasks.failover);
  const memory = new MemoryBudget(config.limits.memoryBytes);
  const base = { config, log, db, memory, jobs, revision, registry, vault, outbound: new Outbound(config.outbound) };
  const tasks = new TaskReader(db, memory);
  const tokens = new Tokens(config.auth, {
    log,
    apiKey: config.apiKey,
    fetch: (url, init) => base.outbound.fetch(url, { ...init, trusted: true }),
  });
  const access = new Access(db, revision, {
    tokens,
    apiKey: config.apiKey,
    defaults: { a2aEnabled: config.a2aEnabled, rateLimit: config.rateLimit },
    hasAgent: (id, deployer) => (deployer ? registry.deployedBy(id) === deployer : registry.find(id) !== undefined),
  });
  if (config.serving) await access.prepareToServe(config, vault, log);
  else if (config.loadsSkills && (await hasOtherSecret(db, vault)))
    log.warn("ERRAND_SECRET is not the server's. Callback URLs differ here, and deployed agents count as missing");

  const telemetry = await telemetryFeature(base, () => engine.running);
  const { tracer } = telemetry;
  const push = await pushFeature(base, tasks);
  const inbox = inboxFeature(base, tasks);
  const files = filesFeature(base, inbox.ownersShowing);
  const models = await modelsFeature(base, access);
  const billing = await billingFeature(base, access, { ofSteps: costOfSteps, ofOpenCall: models.costOfOpenCall });
  const x402 = await x402Feature(base, access, () => dispatcher);
  const llm = llmFeature(base, models.targets, {
    traceparent: () => tracer?.traceparent(),
    sendCallback: async (id, name, data) => engine.callback(await engine.latest(id), { name, data }),
  });
  const remote = await remoteFeature(base, {
    payer: billing.payer,
    async readLog(id, visit) {
      const row = await tasks.row(undefined, id);
      await tasks.scan(row, visit);
      return row.agent;
    },
    cancel: (id, why) => engine.cancel(undefined, id, why),
  });
  const coding = await codingFeature(base, config.wallet?.privateKey, access.open);
  const skills = await skillsFeature(base, models.skills, llm.skillFiles, { ...skillApi, createErrand });
  const erasure = erasureFeature(base, () => ({ engine, features }));
  const schedules = schedulesFeature(base, () => ({
    access,
    dispatcher,
    cluster: engine.cluster,
    node: engine.node,
    countTick: telemetry.countTick,
  }));
  const audit = auditFeature(base, access.owners);
  const features: Feature[] = [
    telemetry,
    push,
    files,
    inbox,
    models,
    // Its deposit must come before billing's reservation.
    x402,
    billing,
    llm,
    remote,
    coding,
    skills,
    schedules,
    openaiFeature(base, models.tokensOf),
    erasure,
    audit,
    mcpFeature(base),
  ];

  for (const { agents = [], kinds = {}, jobs: jobKinds = {} } of features) {
    for (const agent of agents) registry.set(agent);
    for (const [kind, build] of Object.entries(kinds)) registry.defineKind(kind, build);
    for (const [kind, job] of Object.entries(jobKinds)) jobs.define(kind, job);
  }
  const hooks = [contextLock, ...features.flatMap(({ hook }) => hook ?? [])];
  const redactor = serverRedactor(config);
  const engine: Engine = new Engine(db, {
    ...config.tasks,
    retentions: new Map(
      Object.entries(config.agents).map(([id, { retention = config.tasks.retention }]) => [id, retention]),
    ),
    limits: config.limits,
    log,
    memory,
    jobs,
    tasks,
    hooks,
    files: files.stored,
    tracer,
    committed: telemetry.committed,
    causeOf: createCauseWriter(redactor),
    redact: (text) => redactor.redact(text),
    handler: handlerFinder(registry, { model: standIns.model ?? models.model, metering: models.metering }),
    configuredSkills: () => registry.configuredSkills(),
    sendToChild: (parent, agent, message, by) =>
      dispatcher.sendToChild(parent, agent, message, by, tracer?.traceparent()),
    mayRead: (task, other) => dispatcher.mayRead(task, other),
    callbackUrls: new CallbackUrls(vault.derive("callback URLs"), config.publicUrl),
    ...standIns.engine,
  });
  const dispatcher: Dispatcher = new Dispatcher(engine, registry, hooks, config.limits);
  registry.onDelete((tx, id) => jobs.queue(tx, { kind: DELETION_JOB, id }));
  jobs.define(
    DELETION_JOB,
    deletionJob({
      db,
      find: (id) => registry.refresh().then(() => registry.deleted(id)),
      cancel: (id, why) => engine.cancel(undefined, id, why),
    }),
  );
  const retry = retrying({ engine, registry, hooks, isRevoked: (owner) => access.owners.isRevoked(owner) });
  const optional: Pick<Host, "push" | "guests" | "approve" | "suspend"> = {
    push: push.configs,
    guests: x402.guests,
    approve: remote.approve,
    suspend: remote.suspend,
  };
  const cards = new Cards({
    access,
    issuers: tokens.issuers,
    push: !!optional.push,
    extensions: [files.extension, () => RESUMING, x402.extensions],
    signingSeed: (hostname) => vault.derive(`card signing key for ${hostname}`),
  });
  const taskFinder = async (): Promise<TaskFinder> =>
    new (await import("./server/admin/task-finder.js")).TaskFinder({ db, engine, access });
  await revision.refresh();
  return {
    ...base,
    ...optional,
    access,
    engine,
    dispatcher,
    retry,
    cards,
    features,
    billing,
    x402,
    schedules,
    erasure,
    audit: audit.log,
    searchAudit: audit.search,
    taskFinder,
  };
}

/** Opens the store and starts nothing, as a command beside a running server needs. Close `host.db` when done. */
export async function openHost(options: ErrandOptions | CommandOptions): Promise<Host> {
  const config = loadConfig(settings, options);
  const log = await createLogger(config);
  const db = await openDatabase(config.db, config, {
    log,
    rescued: (copy) => keepSecretBeside(copy, config),
    regained: () => keepSecretBeside(config.db, config),
  });
  if (config.serving && config.dbIsNew && config.secretFileExists) {
    log.warn(
      `Created a new, empty database at ${config.db}, though ${config.secretFile} shows that one was there before`,
    );
  }
  try {
    return await assemble(config, log, db);
  } catch (error) {
    await db.close();
    throw error;
  }
}

/** The database of an older Errand, which `openHost` would migrate. Close it when done. */
export async function openOlderStore(options: CommandOptions): Promise<Pick<Host, "config" | "db"> | undefined> {
  const config = loadConfig(settings, options);
  const db = await openIfOlder(config.db);
  return db && { config, db };
}

export interface Address {
  /** Such as `http://127.0.0.1:4280`. */
  url: string;
  /** Such as `127.0.0.1:4281`, if gRPC is on. */
  grpc: string | undefined;
}

export interface Errand {
  /** Recovers unfinished tasks and starts to serve. */
  listen(): Promise<Address>;
  /** Stops accepting, lets work finish for `tasks.shutdownGrace`, and leaves the rest recoverable. */
  close(): Promise<void>;
  /** The public card of an agent, by default the host's own, as it is served at `baseUrl`. */
  generateAgentCard(baseUrl: string, agentId?: string): AgentCard & { url: string };
}

function readBaseUrl(baseUrl: string): string {
  const url = publicUrl.safeParse(baseUrl);
  if (!url.success) throw new Error(`generateAgentCard: baseUrl: ${url.error.issues[0]?.message}`);
  return url.data;
}

/** Lets `getA2aSessionRegistry` find the host's coding agent, if it has one, until it stops. */
function offerToRouta({ registry, cards }: Host): Stop[] {
  const coder = routaAgent(registry);
  if (!coder) return [];
  const cardAt = (url: string): CardV03 => forRouta(cards.card(coder, url), url);
  const offered = { generateAgentCard: (baseUrl: string) => cardAt(readBaseUrl(baseUrl)) };
  sessionRegistries.add(offered);
  return [async () => void sessionRegistries.delete(offered)];
}

interface App extends Errand {
  host: Host;
  /** Resolves if the server begins to close by itself, because its database has been migrated past it. */
  outdated: Promise<void>;
}

/** `createErrand`, with its parts in view, and with further routes if any are given. */
export async function createApp(options: ErrandOptions | CommandOptions, ...further: Feature[]): Promise<App> {
  const host = await openHost(options);
  const fence = new FormatFence(host.db);
  const features = [...host.features, ...further];
  const stops: Stop[] = [async () => host.engine.frames.close(), () => host.db.close(), ...offerToRouta(host)];
  let listening: Promise<Address> | undefined;
  let closing: Promise<void> | undefined;

  async function listen(): Promise<Address> {
    const { serve } = await import("./server/serve.js");
    for (const { check } of features) await check?.();
    stops.push(repeat(REFRESH_MS, () => host.revision.refresh(), host.log));
    stops.push(repeat(FORMAT_MS, () => fence.look(), host.log));
    stops.push(await host.engine.cluster.join());
    await host.engine.blameForCrashes();
    for (const { start } of features) if (start) stops.push(await start());
    stops.push(host.jobs.start());
    // The port first: a server that cannot listen must not take up stored tasks, only to drop them again.
    const server = await serve(host, features);
    stops.push(server.close, () => host.engine.stop());
    await host.engine.start();
    for (const { started } of features) if (started) stops.push(await started(server.address.url));
    return server.address;
  }

  async function close(): Promise<void> {
    await listening?.catch(() => {});
    for (const stop of stops.toReversed()) await stop();
  }

  const outdated = fence.passed.then((words) => {
    host.log.error({ database: host.db.name }, words);
    closing ??= close();
    closing.catch((err) => host.log.error({ err }, "The server did not stop cleanly"));
  });

  return {
    host,
    outdated,
    listen: () => (listening ??= listen()),
    close: () => (closing ??= close()),
    generateAgentCard(baseUrl: string, agentId: string = HOST): AgentCard & { url: string } {
      const url = readBaseUrl(baseUrl);
      return forBothVersions(host.cards.card(host.registry.require(agentId).agent, url));
    },
  };
}

export type GuardedApp = App & { guard: ProcessGuard };

/** `createApp` for a server that has the process to itself. */
export async function createGuardedApp(options: ErrandOptions | CommandOptions): Promise<GuardedApp> {
  const starting = createApp(options);
  const stopSurviving = surviveStrayErrors(starting);
  const app = await starting.catch((error) => {
    stopSurviving();
    throw error;
  });
  const guard = new ProcessGuard(app.host);
  let closing: Promise<void> | undefined;
  return { ...app, guard, close: () => (closing ??= guard.close(app.close).then(stopSurviving)) };
}

/**
 * Embeds the server in a program. It takes every setting of errand.yaml.
 *
 * @example
 * const errand = await createErrand({ skills: { shout: (task) => task.text.toUpperCase() } });
 * const { url } = await errand.listen();
 */
export async function createErrand({ guard = false, ...options }: ErrandOptions = {}): Promise<Errand> {
  if (typeof guard !== "boolean") throw new Error("createErrand: guard: Expected true or false");
  const { listen, close, generateAgentCard } = await (guard ? createGuardedApp : createApp)(options);
  return { listen, close, generateAgentCard };
}

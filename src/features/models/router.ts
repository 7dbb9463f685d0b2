import { setTimeout as sleep } from "node:timers/promises";
import { quotaLeft, readQuotas } from "./admission.js";
import { assumedPriceNote, estimateTokens, SAMPLE_TOKENS, USUAL_OUTPUT } from "./prices.js";
import { type Candidate, type ModelRequest, RoutedCall, type RouterServices } from "./routed-call.js";
import type { ProviderStatus } from "./shapes.js";
import { rank } from "./strategies.js";
import { type Route, type Target, targetOf } from "./targets.js";
import type { FinishPart, Price } from "./types.js";
import { Upstream } from "./upstream.js";

/** A skill may have left a call running that nothing aborts. */
const CLOSE_MS = 2000;

function describeModel(upstream: Upstream, id: string): ProviderStatus["models"][number] {
  const { price, health } = upstream.find(id);
  const perMillion = (input: number, output: number): number | null =>
    price ? Number(((price({ input, output }) * 1e6) / SAMPLE_TOKENS).toPrecision(10)) : null;
  return {
    id,
    inputPrice: perMillion(SAMPLE_TOKENS, 0),
    outputPrice: perMillion(0, SAMPLE_TOKENS),
    priceAssumed: price?.assumed ? assumedPriceNote(upstream.provider.id, id) : null,
    capabilities: [...targetOf(upstream.provider, id).capabilities],
    ...health.condition,
  };
}

/** Puts a route's targets in order, and has a `RoutedCall` work through them. */
export class Router {
  readonly #requestCounts = new Map<string, number>();
  readonly #running = new Set<Promise<unknown>>();

  private constructor(
    private readonly services: RouterServices,
    private readonly upstreams: ReadonlyMap<string, Upstream>,
  ) {}

  static async open(services: RouterServices): Promise<Router> {
    const upstreams = await Promise.all(
      services.targets.providers.map((each) => Upstream.open(each, services.routing)),
    );
    return new Router(services, new Map(upstreams.map((upstream) => [upstream.provider.id, upstream])));
  }

  /** Sends the answer to the request's sink, and gives its last part once the call is stored. */
  async complete(request: ModelRequest): Promise<FinishPart> {
    const route = this.services.targets.route(request.name);
    const inputTokens = estimateTokens(request.options.prompt, request.options.tools);
    const ranked = { route, inputTokens, candidates: this.#rank(route, request, inputTokens) };
    const running = new RoutedCall(this.services, request, ranked).run();
    this.#running.add(running);
    return running.finally(() => this.#running.delete(running));
  }

  priceOf(provider: string, model: string): Price | undefined {
    return this.upstreams.get(provider)?.find(model).price;
  }

  /** With `role`, the provider that `auto` likes best comes first. */
  async status(role?: string): Promise<ProviderStatus[]> {
    const { all, providers } = this.services.targets;
    for (const upstream of this.upstreams.values()) {
      upstream.quotas = await readQuotas(this.services.db, upstream.provider.id, upstream.provider.quota);
    }
    const candidates = all.map((target) => this.#candidate(target, role, USUAL_OUTPUT, USUAL_OUTPUT));
    const best = role === undefined ? [] : rank("auto", candidates, 0).map(({ target }) => target.provider);
    return [...new Set([...best, ...providers])].map((provider) => {
      const upstream = this.upstreams.get(provider.id) as Upstream;
      const { health, quotas } = upstream;
      const listed = all.filter((target) => target.provider === provider).map(({ model }) => model);
      return {
        id: provider.id,
        type: provider.type,
        ...upstream.condition,
        p95FirstTokenMs: health.p95Ms ?? null,
        quotaLeft: quotas.length > 0 ? quotaLeft(quotas) : null,
        quotas: quotas.map(({ name, limit, used }) => ({ name, limit, used })),
        models: [...new Set([...listed, ...upstream.troubled])].map((model) => describeModel(upstream, model)),
      };
    });
  }

  /** Waits until the calls that were aborted with their tasks have ended. */
  async close(): Promise<void> {
    await Promise.race([Promise.allSettled(this.#running), sleep(CLOSE_MS, undefined, { ref: false })]);
  }

  #rank({ name, strategy, targets }: Route, { options, role, prefer }: ModelRequest, input: number): Candidate[] {
    const output = Math.min(options.maxOutputTokens ?? USUAL_OUTPUT, USUAL_OUTPUT);
    const requests = this.#requestCounts.get(name) ?? 0;
    if (strategy === "round-robin" && prefer === undefined) this.#requestCounts.set(name, requests + 1);
    const candidates = targets.map((target) => this.#candidate(target, role, input, output));
    const preferred = ({ target }: Candidate): number => Number(target.id === prefer);
    return rank(strategy, candidates, requests).sort((a, b) => preferred(b) - preferred(a));
  }

  #candidate(target: Target, role: string | undefined, input: number, output: number): Candidate {
    const upstream = this.upstreams.get(target.provider.id) as Upstream;
    const served = upstream.find(target.model);
    return {
      target,
      upstream,
      served,
      cost: served.price?.({ input, output }),
      health: served.health.recovery,
      quotaLeft: quotaLeft(upstream.quotas.filter(({ resets }) => resets > Date.now())),
      p95Ms: upstream.health.p95Ms,
      fits: role !== undefined && target.capabilities.includes(role),
    };
  }
}

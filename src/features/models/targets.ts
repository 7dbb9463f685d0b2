import { type ModelSettings, type ProviderSettings, type Strategy, serviceUrl } from "./config.js";
import { ModelError } from "./types.js";

interface Vendor {
  type: ProviderSettings["type"];
  baseUrl: string;
  /** The first of these that is set turns the vendor on. */
  keyVariables: readonly string[];
  urlVariable?: string;
  /** What `auto` uses where no model is listed. */
  defaultModel: string;
  /** The bare names that it serves where no model is listed. */
  serves: RegExp;
}

const VENDORS = {
  openai: {
    type: "openai",
    baseUrl: "https://api.openai.com/v1",
    keyVariables: ["OPENAI_API_KEY"],
    urlVariable: "OPENAI_BASE_URL",
    defaultModel: "gpt-5.4-mini",
    serves: /^(gpt-|chatgpt-|o\d)/,
  },
  anthropic: {
    type: "anthropic",
    baseUrl: "https://api.anthropic.com/v1",
    keyVariables: ["ANTHROPIC_API_KEY"],
    urlVariable: "ANTHROPIC_BASE_URL",
    defaultModel: "claude-haiku-4-5",
    serves: /^claude-/,
  },
  google: {
    type: "google",
    baseUrl: "https://generativelanguage.googleapis.com/v1beta",
    keyVariables: ["GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"],
    defaultModel: "gemini-3.5-flash",
    serves: /^(gemini|gemma)-/,
  },
  openrouter: {
    type: "openai-compatible",
    baseUrl: "https://openrouter.ai/api/v1",
    keyVariables: ["OPENROUTER_API_KEY"],
    defaultModel: "openai/gpt-5.4-mini",
    serves: /\//,
  },
} as const satisfies Record<string, Vendor>;

export const NO_PROVIDER =
  "No model provider is set up. Start Errand with OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY or " +
  'OPENROUTER_API_KEY set, or add one under "providers" in errand.yaml.';

/** A provider's settings, with what its vendor and the environment add. */
export interface Provider extends ProviderSettings {
  id: string;
  baseUrl: string;
  vendor: Vendor | undefined;
}

const keyOf = (vendor: Vendor, env: ModelSettings["env"]): string | undefined =>
  vendor.keyVariables.map((name) => env[name]?.trim()).find(Boolean);

function urlOf({ type, baseUrl, urlVariable }: Vendor, env: ModelSettings["env"]): string {
  const given = urlVariable && env[urlVariable]?.trim().replace(/\/+$/, "");
  if (!given) return baseUrl;
  if (!serviceUrl.safeParse(given).success) throw new Error(`${urlVariable} must be an http or https URL.`);
  // Anthropic's own clients take it without the version.
  return type === "anthropic" && !given.endsWith("/v1") ? `${given}/v1` : given;
}

function complete(id: string, settings: ProviderSettings, env: ModelSettings["env"]): Provider {
  const vendor: Vendor | undefined = Object.values(VENDORS).find(
    ({ type, baseUrl }) => type === settings.type && (type !== "openai-compatible" || baseUrl === settings.baseUrl),
  );
  if (!vendor) return { ...settings, id, vendor, baseUrl: settings.baseUrl as string };
  const usualUrl = urlOf(vendor, env);
  const baseUrl = settings.baseUrl ?? usualUrl;
  // The vendor's key goes to the vendor alone, and not to another address that speaks its protocol.
  const apiKey = settings.apiKey || (baseUrl === usualUrl ? keyOf(vendor, env) : undefined);
  if (!apiKey && baseUrl === vendor.baseUrl) {
    throw new Error(`providers.${id} has no key. Give it an apiKey, or set ${vendor.keyVariables[0]}.`);
  }
  return { ...settings, id, vendor, baseUrl, apiKey };
}

/** The providers of errand.yaml, then each vendor that only its key variable turns on. */
function findProviders({ providers, env }: ModelSettings): Provider[] {
  const found = Object.entries(providers).map(([id, settings]) => complete(id, settings, env));
  for (const [id, vendor] of Object.entries(VENDORS)) {
    const key = keyOf(vendor, env);
    // A second provider with the same key would get round the first one's quota and list of models.
    if (!key || found.some((provider) => provider.id === id || provider.apiKey === key)) continue;
    const { type, baseUrl } = vendor;
    found.push(complete(id, type === "openai-compatible" ? { type, baseUrl } : { type }, env));
  }
  return found;
}

/** A model at a provider. */
export interface Target {
  /** `provider/model`. */
  id: string;
  provider: Provider;
  model: string;
  maxOutputTokens: number | undefined;
  capabilities: readonly string[];
}

export interface Route {
  name: string;
  strategy: Strategy;
  targets: readonly Target[];
}

/** A caller chooses an unlisted name, and Google puts it in the path of a URL. */
const UNLISTED = /^(?=.{1,200}$)\w[\w.:@+-]*(\/\w[\w.:@+-]*)*$/;

export function targetOf(provider: Provider, model: string): Target {
  const { maxOutputTokens, capabilities } = provider.models?.[model] ?? {};
  const usual = provider.vendor ? ["chat", "tools", "vision"] : ["chat"];
  return { id: `${provider.id}/${model}`, provider, model, maxOutputTokens, capabilities: capabilities ?? usual };
}

const listed = ({ models }: Provider): string[] => Object.keys(models ?? {});

/** A provider that lists models serves only those, so that callers cannot run up a bill on others. */
function serves(provider: Provider, model: string): boolean {
  if (listed(provider).length > 0) return listed(provider).includes(model);
  return UNLISTED.test(model) && !(provider.type === "google" && model.includes("/"));
}

/** What a model's name stands for. It throws at once if the settings name a model that nothing serves. */
export class Targets {
  readonly providers: readonly Provider[];
  readonly combos: ReadonlyMap<string, Route>;
  /** Every listed model, and the default of each vendor that lists none. */
  readonly all: readonly Target[];

  constructor(settings: ModelSettings) {
    this.providers = findProviders(settings);
    this.all = this.providers.flatMap((provider) => {
      const models = listed(provider).length > 0 ? listed(provider) : [provider.vendor?.defaultModel ?? []].flat();
      return models.map((model) => targetOf(provider, model));
    });
    const combos = Object.entries(settings.combos).map(([name, { strategy, targets }]): [string, Route] => {
      const found = targets.flatMap((target) => {
        const serving = this.#find(target);
        if (serving.length > 0) return serving;
        throw new Error(`combos.${name}.targets: ${this.#unknown(target, [])}`);
      });
      return [name, { name, strategy, targets: [...new Map(found.map((target) => [target.id, target])).values()] }];
    });
    this.combos = new Map(combos);
  }

  /** `auto`, a combo, `provider/model`, or a bare name, which stands for every provider that serves it. */
  route(name: string): Route {
    const combo = this.combos.get(name);
    if (combo) return combo;
    const targets = name === "auto" ? this.all : this.#find(name);
    if (targets.length > 0) return { name, strategy: name === "auto" ? "auto" : "priority", targets };
    throw new ModelError("no-model", this.#unknown(name, ["auto", ...this.combos.keys()]));
  }

  #find(name: string): Target[] {
    const named = this.providers.find(({ id }) => name.startsWith(`${id}/`));
    const model = name.slice(name.indexOf("/") + 1);
    if (named && serves(named, model)) return [targetOf(named, model)];
    return this.providers
      .filter((provider) => listed(provider).length > 0 || (!named && provider.vendor?.serves.test(name)))
      .filter((provider) => serves(provider, name))
      .map((provider) => targetOf(provider, name));
  }

  #unknown(name: string, routes: string[]): string {
    const [first] = this.providers;
    if (!first) return NO_PROVIDER;
    if (this.all.length === 0) {
      return `No model is listed. Name one as ${first.id}/<model>, or list it under providers.${first.id}.models.`;
    }
    const choices = [...routes, ...this.all.map(({ id }) => id)];
    return `No provider serves the model ${JSON.stringify(name.slice(0, 200))}. There are: ${choices.join(", ")}.`;
  }
}

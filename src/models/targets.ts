import type { ModelSettings, Strategy } from "./config.js";
import { ModelError } from "./model-error.js";
import { findProviders, NO_PROVIDER, type Provider } from "./vendors.js";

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

function targetOf(provider: Provider, model: string): Target {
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

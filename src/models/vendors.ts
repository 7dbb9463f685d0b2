import { httpUrl, type ModelSettings, type ProviderSettings } from "./config.js";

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
  if (!httpUrl.safeParse(given).success) throw new Error(`${urlVariable} must be an http or https URL.`);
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
export function findProviders({ providers, env }: ModelSettings): Provider[] {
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

import type { Provider } from "./targets.js";
import type { Price, Prompt, Tokens } from "./types.js";

const MILLION = 1_000_000;
const NANO = 1_000_000_000;
const BYTES_PER_TOKEN = 4;
const MESSAGE_TOKENS = 4;
/** About what an image, or a page of a PDF, comes to. */
const FILE_TOKENS = 1500;
const FILE_BYTES_PER_TOKEN = 128;

/** The length of answer for which a cost is estimated. */
export const USUAL_OUTPUT = 500;
/** For finding the price of one token. Few enough to be in the lowest tier of any price. */
export const SAMPLE_TOKENS = 1000;

/** Money is stored and added in whole billionths of a dollar, where floats would drift. */
export const toNano = (usd: number): number => Math.round(usd * NANO);
export const toUsd = (nano: number): number => nano / NANO;

export const formatUsd = (usd: number): string =>
  `$${usd.toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 6 })}`;

/** Tells the operator why a call's cost may be wrong, and what to do about it. */
export const assumedPriceNote = (provider: string, model: string): string =>
  `The price is assumed to be the vendor's, but ${provider} is at another address. To correct it, set inputPrice and ` +
  `outputPrice for ${JSON.stringify(model)} under providers.${provider}.models.`;

/** The counts of the cache, which a provider may give wrong, as parts of the input. */
function cacheOf({ input, cacheRead = 0, cacheWrite = 0, cacheWriteHour = 0 }: Tokens): [number, number, number] {
  const read = Math.min(cacheRead, input);
  const written = Math.min(cacheWrite, input - read);
  return [read, written, Math.min(cacheWriteHour, written)];
}

/** What Anthropic charges for a write to its cache, as a multiple of the price of input. */
const ANTHROPIC_CACHE_WRITE = 1.25;

function configuredPrice({ type, models }: Provider, model: string): Price | undefined {
  const { inputPrice, outputPrice, cacheReadPrice, cacheWritePrice } = models?.[model] ?? {};
  if (inputPrice === undefined || outputPrice === undefined) return undefined;
  const readPrice = cacheReadPrice ?? inputPrice;
  const writePrice = cacheWritePrice ?? inputPrice * (type === "anthropic" ? ANTHROPIC_CACHE_WRITE : 1);
  return (tokens) => {
    const [read, written] = cacheOf(tokens);
    const input = (tokens.input - read - written) * inputPrice + read * readPrice + written * writePrice;
    return (input + tokens.output * outputPrice) / MILLION;
  };
}

type Catalog = typeof import("@pydantic/genai-prices");

function publishedPrice(catalog: Catalog, providerId: string | undefined, model: string): Price | undefined {
  const price = (tokens: Tokens): number | undefined => {
    const [read, written, forHour] = cacheOf(tokens);
    const cached = { cache_read_tokens: read, cache_write_tokens: written, cache_write_1h_tokens: forHour };
    const usage = { input_tokens: tokens.input, output_tokens: tokens.output, ...cached };
    return catalog.calcPrice(usage, model, { providerId })?.total_price;
  };
  return price({ input: 1, output: 1 }) === undefined ? undefined : (price as Price);
}

/**
 * Gives the function that finds the price of a provider's model: the configured one, or else the one published for
 * its address. Failing both, a server that speaks a vendor's own protocol is taken for a proxy to that vendor.
 */
export async function loadPrices(provider: Provider): Promise<(model: string) => Price | undefined> {
  const { type, baseUrl, models } = provider;
  const listed = Object.values(models ?? {});
  const complete = listed.length > 0 && listed.every((model) => model?.inputPrice !== undefined);
  const catalog = complete ? undefined : await import("@pydantic/genai-prices");
  const seller = catalog?.findProvider({ providerApiUrl: baseUrl });
  return (model) => {
    const known = configuredPrice(provider, model) ?? (catalog && seller && publishedPrice(catalog, seller.id, model));
    if (known || !catalog || type === "openai-compatible") return known;
    const hosted = publishedPrice(catalog, type, model);
    return hosted && Object.assign(hosted, { assumed: true });
  };
}

/** For a model whose provider Errand does not call itself: the given price, or else the one published for its name. */
export async function priceOfModel(
  model: string,
  { inputPrice, outputPrice }: { inputPrice?: number; outputPrice?: number },
): Promise<Price | undefined> {
  if (inputPrice !== undefined && outputPrice !== undefined)
    return ({ input, output }) => (input * inputPrice + output * outputPrice) / MILLION;
  return publishedPrice(await import("@pydantic/genai-prices"), undefined, model.replace(/^.*\//, ""));
}

export const tokensInBytes = (bytes: number): number => Math.ceil(bytes / BYTES_PER_TOKEN);

/** A guess, since each model has its own tokenizer. */
export function estimateTokens(prompt: Prompt, tools?: unknown): number {
  let tokens = 0;
  let bytes = tools ? Buffer.byteLength(JSON.stringify(tools)) : 0;
  for (const { content } of prompt) {
    tokens += MESSAGE_TOKENS;
    if (typeof content === "string") {
      bytes += Buffer.byteLength(content);
      continue;
    }
    for (const part of content) {
      if (part.type === "tool-result" && part.output.type === "content") {
        for (const item of part.output.value)
          tokens += item.type === "text" ? tokensInBytes(Buffer.byteLength(item.text)) : FILE_TOKENS;
      } else if (part.type !== "file")
        bytes += Buffer.byteLength(
          "text" in part ? part.text : JSON.stringify({ ...part, providerOptions: undefined }),
        );
      // An image is scaled down, whatever its size.
      else if (part.data instanceof URL || part.mediaType.startsWith("image/")) tokens += FILE_TOKENS;
      else tokens += Math.max(FILE_TOKENS, Math.ceil(part.data.length / FILE_BYTES_PER_TOKEN));
    }
  }
  return tokens + tokensInBytes(bytes);
}

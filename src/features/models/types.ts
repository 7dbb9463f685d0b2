import type { LanguageModel } from "ai";

// The AI SDK's interface between a model and its provider, which the router both calls and offers.

export type Model = Extract<LanguageModel, { specificationVersion: "v3" }>;
export type CallOptions = Parameters<Model["doStream"]>[0];
export type Prompt = CallOptions["prompt"];
export type PromptMessage = Prompt[number];
export type Generated = Awaited<ReturnType<Model["doGenerate"]>>;
export type Content = Generated["content"][number];
export type StreamPart =
  Awaited<ReturnType<Model["doStream"]>>["stream"] extends ReadableStream<infer Part> ? Part : never;
export type FinishPart = Extract<StreamPart, { type: "finish" }>;

/** Whose spending a call is. */
export interface Spender {
  task: string;
  agent: string;
  /** The key's id. */
  owner: string;
  /** The task is priced by use, so a cancel on any node must find the call that is under way. */
  storesAhead?: boolean;
  /** The key's spending cap as it is now, in USD. */
  cap(): number | undefined;
}

export interface Tokens {
  /** With the cached ones. */
  input: number;
  output: number;
  cacheRead?: number;
  cacheWrite?: number;
  /** Those of `cacheWrite` that Anthropic keeps for an hour, at a higher price. */
  cacheWriteHour?: number;
}

export interface Price {
  /** USD. */
  (tokens: Tokens): number;
  /** It is what the vendor charges, but the provider is some other server that speaks the vendor's protocol. */
  assumed?: boolean;
}

export interface TraceEvent {
  event: "primary_selected" | "fallback_needed" | "fallback_selected" | "skipped";
  provider: string;
  model: string;
  timestamp: string;
  reason?: string;
}

/** How a call was routed. It comes with the answer as `providerMetadata.errand`. */
export interface RouteReport {
  /** The `provider/model` that answered. */
  target: string;
  explanation: string;
  /** USD, or null where a price is unknown. `cost` includes the attempts that failed. */
  estimatedCost: number | null;
  cost: number | null;
  inputTokens: number;
  outputTokens: number;
  /** The limit on output tokens cut off a tool call, which is not in the answer. */
  droppedCall?: true;
  trace: TraceEvent[];
}

type ModelErrorCode =
  /** No provider is set up, or none serves that name. */
  | "no-model"
  /** The request itself is wrong, or no target takes it. */
  | "bad-request"
  | "too-long"
  | "over-budget"
  | "unavailable"
  /** A model answered with nothing, and no other did better. */
  | "empty"
  /** The provider failed after part of its answer had been passed on, or the answer ran out of tokens before it began. */
  | "cut-short";

/** What the attempts of one call have used. */
export type Spent = Pick<RouteReport, "cost" | "inputTokens" | "outputTokens">;

/** Why the router gave no answer. Its message is fit for the caller. */
export class ModelError extends Error {
  override readonly name: string = "ModelError";
  /** Set if every target that could serve the request only rests or is out of quota: when the first comes back. */
  retryAt?: number;
  spent?: Spent;

  constructor(
    readonly code: ModelErrorCode,
    message: string,
    readonly trace: TraceEvent[] = [],
  ) {
    super(message);
  }
}

import { SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import type { ModelCallRow } from "../store/model-calls.js";
import type { Fault } from "./fault.js";

/** Starts the span of a request to a provider, and gives the function that ends it. */
export function startCallSpan({ provider, model }: ModelCallRow): (ended: ModelCallRow, fault?: Fault) => void {
  const attributes = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": provider,
    "gen_ai.request.model": model,
  };
  const span = trace.getTracer("errand").startSpan(`chat ${model}`, { kind: SpanKind.CLIENT, attributes });
  return ({ input, output }, fault) => {
    // Not the fault's words, since a provider may quote the prompt.
    if (fault)
      span.setAttribute("error.type", `${fault.status ?? fault.blame}`).setStatus({ code: SpanStatusCode.ERROR });
    span.setAttributes({ "gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": output }).end();
  };
}

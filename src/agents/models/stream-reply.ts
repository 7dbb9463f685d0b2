import { SkillError } from "../../engine/skill-error.js";
import { Transcript } from "../../models/transcript.js";
import type { CallOptions, Content, Model, RouteReport } from "../../models/types.js";
import type { SkillContext } from "../skill.js";
import type { RouteOptions } from "./routed-model.js";

export interface ReplyRequest extends Omit<CallOptions, "providerOptions"> {
  model: string;
  route: RouteOptions;
  /** Written before the text, if there is any text. */
  lead?: string;
}

export interface Reply {
  content: Content[];
  /** All that was written. */
  text: string;
  finishReason: string;
  report: RouteReport;
}

/** Asks a model, and writes its text to the `reply` artifact as it comes. */
export async function streamReply(
  ctx: SkillContext,
  { model, route, lead = "", ...options }: ReplyRequest,
): Promise<Reply> {
  const routed = ctx.model(model) as Model;
  const { stream } = await routed.doStream({
    ...options,
    providerOptions: { errand: { ...route, holdReasoning: true } },
  });
  const transcript = new Transcript();
  let text = "";
  for await (const part of stream) {
    transcript.add(part);
    if (part.type !== "text-delta" || part.delta === "") continue;
    const chunk = text === "" ? lead + part.delta : part.delta;
    text += chunk;
    await ctx.write(chunk);
  }
  const { content, finishReason, providerMetadata } = transcript.result();
  if (finishReason.unified === "content-filter" && text === "") {
    throw new SkillError("The model declined to answer.", { reject: true });
  }
  return {
    content,
    text,
    finishReason: finishReason.unified,
    report: providerMetadata?.errand as unknown as RouteReport,
  };
}

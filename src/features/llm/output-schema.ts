import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { SkillError } from "../../agents/skill.js";
import type { Reply } from "../models/chat.js";
import type { CallOptions } from "../models/types.js";
import type { SchemaCheck } from "./json-schema.js";
import type { ModelStep } from "./steps.js";

/** Models put JSON in a Markdown block even when told not to. */
const FENCED = /^```[a-z]*[^\S\n]*\n(.*)```$/is;
const PROBLEM_CHARACTERS = 2000;

/** An agent's `outputSchema`: what the model is told of it, and the check of its answer. It is the skill's `output` too. */
export class OutputSchema implements StandardSchemaV1 {
  readonly instruction: string;
  /** Vendors that hold a model to a schema take only one of an object. */
  readonly format: CallOptions["responseFormat"];
  readonly "~standard": StandardSchemaV1["~standard"] & StandardJSONSchemaV1["~standard"];
  #check: Promise<SchemaCheck> | undefined;

  constructor(private readonly schema: Record<string, unknown>) {
    this.instruction = `Give your final answer as JSON that fits this JSON Schema, with no other text:\n${JSON.stringify(schema)}`;
    this.format = schema.type === "object" ? { type: "json", name: "answer", schema } : undefined;
    this["~standard"] = {
      version: 1,
      vendor: "errand",
      jsonSchema: { input: () => schema, output: () => schema },
      validate: async (value) => {
        const message = await this.#problemWith(value);
        return message ? { issues: [{ message }] } : { value };
      },
    };
  }

  /** Gives the answer's data, or what to tell the model. An answer that was a repair itself gets no other. */
  async judge({ text, finishReason }: Reply, wasRepair: boolean): Promise<Pick<ModelStep, "output" | "repair">> {
    let problem: string | undefined;
    let data: unknown;
    try {
      data = JSON.parse(FENCED.exec(text.trim())?.[1] ?? text);
    } catch (error) {
      const cutOff = finishReason === "length";
      problem = cutOff ? "It was cut off at the limit on output tokens" : `It is not JSON: ${(error as Error).message}`;
    }
    problem ??= await this.#problemWith(data);
    if (!problem) return { output: { data } };
    if (wasRepair)
      throw new SkillError(`The model's answer does not fit the outputSchema, after one repair. ${problem}.`);
    return { repair: `Your answer does not fit the JSON Schema. ${problem}. Answer again, with the JSON alone.` };
  }

  async #problemWith(data: unknown): Promise<string | undefined> {
    this.#check ??= import("./json-schema.js").then(({ compileSchema }) => compileSchema(this.schema));
    return (await this.#check)(data)?.slice(0, PROBLEM_CHARACTERS);
  }
}

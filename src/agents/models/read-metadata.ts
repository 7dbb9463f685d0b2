import type { z } from "zod";
import { SkillError } from "../../engine/skill-error.js";
import { isObject } from "../../protocol/json.js";
import type { A2ATask } from "../skill.js";

/** Rejects the task, naming the field, if `value` does not fit. */
export function read<T>(schema: z.ZodType<T>, value: unknown, name: string): T {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const problems = error.issues.map(({ path, message }) => `${[name, ...path].join(".")}: ${message}`);
  throw new SkillError(problems.slice(0, 5).join("; "), { reject: true });
}

/** A call that uses the skill's id as its method may give these as its params. */
export function readMetadata<T>(schema: z.ZodType<T>, { input, metadata }: A2ATask): T {
  return read(schema, { ...(isObject(input) && input), ...metadata }, "metadata");
}

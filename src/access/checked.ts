import type { z } from "zod";
import { A2AError, invalidField } from "../protocol/errors.js";

/** The command line and the API get the same refusals, because the check is made below both. */
export function checked<Schema extends z.ZodType>(schema: Schema, value: unknown): z.output<Schema> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0] as z.core.$ZodIssue;
  throw path.length > 0 ? invalidField(path.join("."), message) : new A2AError("INVALID_PARAMS", message);
}

// Gives a Genkit model every approved agent of an Errand server as one tool.

import { type ApiOptions, InvokeA2AMethodInputSchema, invokeA2AMethod } from "errand-a2a/client";

/** What this file uses of a Genkit instance, so that it compiles without the package. */
interface Genkit<Tool> {
  defineTool(
    config: { name: string; description: string; inputJsonSchema?: object },
    run: (input: unknown, options: { context: Record<string, unknown> }) => Promise<unknown>,
  ): Tool;
}

// Who pays is for the application to say, and not for the model.
const ToolInput = InvokeA2AMethodInputSchema.omit({ userId: true });

/**
 * @example
 * const tool = defineInvokeA2AMethod(ai, { baseUrl, apiKey });
 * await ai.generate({ prompt, tools: [tool], context: { userId: "ada" } });
 */
export function defineInvokeA2AMethod<Tool>(ai: Genkit<Tool>, errand: ApiOptions): Tool {
  return ai.defineTool(
    {
      name: "invokeA2AMethod",
      description: "Sends a message to another agent, or reads or cancels one of its tasks",
      // As JSON Schema, since Genkit brings an older zod.
      inputJsonSchema: ToolInput.toJSONSchema({ target: "draft-7" }),
    },
    async (input, { context }) => {
      const { state, text, data, task } = await invokeA2AMethod(
        InvokeA2AMethodInputSchema.parse({ ...ToolInput.parse(input), userId: context.userId }),
        errand,
      );
      return { state, text, data, taskId: task?.id };
    },
  );
}

import { defineSkill } from "errand-a2a";
import { z } from "zod";

export default defineSkill({
  description: "Splits a bill to the cent, asking first whether to add a tip",
  tags: ["example", "data", "questions"],
  inputModes: ["application/json", "text/plain"],
  data: z.object({ total: z.number().positive().max(1_000_000), people: z.int().min(1).max(100) }),
  async run({ data: { total, people } }, ctx) {
    // While it waits for the answer, the task takes no memory and outlasts restarts.
    const answer = await ctx.ask("Add a tip of 15%? (yes/no)");
    const cents = Math.round(total * (/^\s*y/i.test(answer.text) ? 115 : 100));
    const shares = Array.from({ length: people }, (_, n) => Math.floor((cents + n) / people) / 100);
    await ctx.artifact({ name: "shares", parts: [{ data: { shares } }] });
    return `That is ${(cents / 100).toFixed(2)} in all.`;
  },
});

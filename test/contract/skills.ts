import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { type Skill, SkillError } from "errand-a2a";

const CHUNKS = 60;
export const COUNTED = Array.from({ length: CHUNKS }, (_, n) => `${n} `).join("");

const skill = (run: Skill["run"], rest: Partial<Skill> = {}): Skill => ({ description: "For tests", run, ...rest });

/** Skills for every binding to call, and what they have seen. */
export function contractSkills() {
  const gates = new Map<string, { opened: Promise<void>; open(): void }>();
  const gate = (taskId: string) => {
    let open = () => {};
    const opened = new Promise<void>((resolve) => {
      open = resolve;
    });
    return gates.get(taskId) ?? (gates.set(taskId, { opened, open }) && { opened, open });
  };
  const seen = new Map();
  const stopped = new Set<string>();

  const skills = {
    echo: skill((task) => {
      seen.set(task.id, task);
      return task.text;
    }),
    mirror: skill((task) => {
      seen.set(task.id, task);
      return { artifacts: [{ artifactId: "mirror", parts: task.message.parts }] };
    }),
    // Streams numbered chunks. It writes the second half only once the test has released it.
    slow: skill(async (task, ctx) => {
      ctx.signal.addEventListener("abort", () => stopped.add(task.id));
      for (let n = 0; n < CHUNKS; n++) {
        if (n === CHUNKS / 2) await Promise.race([gate(task.id).opened, once(ctx.signal, "abort")]);
        await sleep(2, undefined, { signal: ctx.signal });
        await ctx.write(`${n} `);
      }
    }),
    ask: skill(async (_, ctx) => `Hello, ${(await ctx.ask("Who is there?")).text}`),
    login: skill(async (_, ctx) => (await ctx.ask("Sign in", { auth: true })).text),
    pieces: skill(async (_, ctx) => {
      for (const [n, text] of ["a", "b", "c"].entries()) {
        await ctx.artifact({ artifactId: "doc", parts: [{ text }] }, { append: n > 0, lastChunk: n === 2 });
      }
    }),
    direct: skill(() => ({ message: "No task needed", direct: true })),
    refuse: skill(() => Promise.reject(new SkillError("Not today", { reject: true }))),
    crash: skill(() => Promise.reject(new Error("SELECT secret FROM vault"))),
    plain: skill(() => "Read", { inputModes: ["text/plain"] }),
    backstage: skill(() => "Hidden", { hidden: true }),
  };
  return { skills, seen, stopped, release: (taskId: string) => gate(taskId).open() };
}

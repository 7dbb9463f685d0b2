// What a plan is, and how a ROUTA and the caller arrive at one.

import { z } from "zod";
import type { Turn } from "../../agents/skill.js";
import { AgentRole } from "../../protocol/routa.js";
import type { Assignment } from "./assignment.js";
import { historySection } from "./history.js";
import { consentIn } from "./permissions.js";
import { askFor, jsonFormat, list, paragraphs, section } from "./prompts.js";
import { HOW_TO_ASK, workWithQuestions } from "./questions.js";
import { MAX_CRITERIA, refuse } from "./request.js";

const MAX_PLAN_TASKS = 20;

const text = z.string().trim().min(1).max(20_000);
const id = z.string().regex(/^[\w-]{1,40}$/, "Expected up to 40 letters, digits, - and _");

const planTask = z.object({
  id,
  title: text.max(200),
  scope: text,
  done: z.array(text).min(1).max(MAX_CRITERIA),
  dependsOn: z.array(id).default([]),
});

export type PlanTask = z.output<typeof planTask>;

/** The tasks that are not done, but whose dependencies all are. */
export function readyIn(tasks: PlanTask[], done: ReadonlySet<string>): PlanTask[] {
  return tasks.filter((task) => !done.has(task.id) && task.dependsOn.every((other) => done.has(other)));
}

function flawIn(tasks: PlanTask[]): string | undefined {
  const ids = tasks.map((task) => task.id);
  const repeated = ids.find((one, at) => ids.indexOf(one) !== at);
  if (repeated) return `Two tasks have the id "${repeated}"`;
  const unknown = tasks.flatMap((task) => task.dependsOn).find((other) => !ids.includes(other));
  if (unknown) return `A task depends on "${unknown}", which is not in the plan`;
  const done = new Set<string>();
  for (let [next] = readyIn(tasks, done); next; [next] = readyIn(tasks, done)) done.add(next.id);
  const stuck = ids.filter((one) => !done.has(one));
  return stuck.length > 0 ? `The dependencies have a cycle, so these can never start: ${stuck.join(", ")}` : undefined;
}

export const planSchema = z.object({
  summary: text,
  criteria: z.array(text).min(1).max(MAX_CRITERIA),
  tasks: z
    .array(planTask)
    .min(1)
    .max(MAX_PLAN_TASKS, { abort: true })
    .superRefine((tasks, context) => {
      const message = flawIn(tasks);
      if (message) context.addIssue({ code: "custom", message });
    }),
});

export type Plan = z.output<typeof planSchema>;

function describePlan({ summary, tasks }: Plan): string {
  const after = ({ dependsOn }: PlanTask): string => (dependsOn.length > 0 ? ` (after ${dependsOn.join(", ")})` : "");
  return [summary, ...tasks.map((task) => `- ${task.id}: ${task.title}${after(task)}`)].join("\n");
}

interface PlanFeedback {
  plan: Plan;
  feedback: string;
}

function plannerPrompt(request: string, turns: Turn[], criteria: string[], changes: PlanFeedback[]): string {
  const task = {
    id: "short-name",
    title: "...",
    scope: "what to change, in which files",
    done: ["..."],
    dependsOn: [],
  };
  return paragraphs(
    "You are a planner. Read the code in the current folder, change nothing, and split the request below into tasks.",
    `Use as few tasks as will do, and at most ${MAX_PLAN_TASKS}. Each must change files, and goes to a developer with a ` +
      "checkout of their own. Tasks run at the same time unless `dependsOn` lists the ids of others, so keep their " +
      "files apart. `done` says when a task is finished, and `criteria` are what a reviewer will hold the whole against.",
    HOW_TO_ASK,
    jsonFormat({ summary: "...", criteria: ["..."], tasks: [task] }),
    historySection(turns),
    section("Request", request),
    section("Criteria", list(criteria)),
    section("Your last plan", JSON.stringify(changes.at(-1)?.plan)),
    section("Changes that were asked for", list(changes.map(({ feedback }) => feedback))),
  );
}

const APPROVAL = 'Answer "approve" or "reject", or say what to change.';

function makePlan(assignment: Assignment, request: string, commit: string, changes: PlanFeedback[]): Promise<Plan> {
  const { ctx, task } = assignment;
  const given = task.data?.criteria;
  return workWithQuestions(assignment, {
    step: "plan",
    role: AgentRole.ROUTA,
    commit,
    edits: false,
    firstPrompt: (turns) => plannerPrompt(request, turns, given ?? [], changes),
    async perform(prompt, { agent }) {
      const proposed = await askFor(agent, "plan", prompt, planSchema);
      const plan = { ...proposed, criteria: given ?? proposed.criteria };
      await ctx.artifact({ artifactId: "plan", name: "plan", parts: [{ data: plan }] }, { lastChunk: true });
      return plan;
    },
  });
}

/** The question parks the task: a plan may wait for days, with no process or worktree behind it. */
export async function agreeOnPlan(assignment: Assignment, request: string, commit: string): Promise<Plan> {
  const changes: PlanFeedback[] = [];
  let plan = await makePlan(assignment, request, commit, changes);
  while (assignment.task.data?.approvePlan) {
    const answer = await assignment.ctx.ask([{ text: `${describePlan(plan)}\n${APPROVAL}` }, { data: { plan } }], {
      audit: true,
    });
    const consent = consentIn(answer);
    if (consent) break;
    if (consent === false) throw refuse("The plan was rejected, and nothing was changed.");
    if (!answer.text.trim()) continue;
    changes.push({ plan, feedback: answer.text });
    plan = await makePlan(assignment, request, commit, changes);
  }
  return plan;
}

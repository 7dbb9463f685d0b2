import { SkillError, type SkillResult, type Turn } from "../../../agents/skill.js";
import { DEVELOPMENT, roleOf } from "../../../protocol/routa.js";
import { type Assignment, commitMessage, makeCommit } from "../assignment.js";
import { Question } from "../conversation.js";
import { deliver, failureWith, findStart, saveBranch } from "../delivery.js";
import { historySection } from "../history.js";
import { list, paragraphs, section } from "../prompts.js";
import { type AgentAtWork, HOW_TO_ASK, workWithQuestions } from "../questions.js";
import { requireWords } from "../request.js";
import { runChecks, summarizeChecks } from "../worktree.js";

function developerPrompt(request: string, turns: Turn[], checks: string[]): string {
  return paragraphs(
    "You are a developer. Make the change that is asked for below, in the current folder and nowhere else.",
    "Do not commit or push: the files that you leave are committed for you. End with a short summary of what you did.",
    `Follow the repository's AGENTS.md or CLAUDE.md, if it has one. ${HOW_TO_ASK}`,
    section("Commands that must pass afterwards", list(checks)),
    historySection(turns),
    section("Request", request),
  );
}

const SUMMARY_CHARACTERS = 10_000;

interface Work {
  /** The commit that it began from, if it changed nothing. */
  commit: string;
  /** The agent's last message, or why it did not finish. */
  summary: string;
  finished: boolean;
  denied: string[];
  /** Only if there are any. */
  unasked?: string[];
}

/** Why the work is not what was asked for. It carries the work, of which some may be worth keeping. */
function shortfallOf({ task }: Assignment, work: Work, from: string): SkillError | undefined {
  const { commit, summary, finished, denied } = work;
  if (!finished) return Object.assign(new SkillError(summary), { commit });
  if (commit !== from || task.data?.allowEmpty) return undefined;
  const reason = denied.length > 0 ? ` It was denied: ${denied.join("; ")}.` : "";
  return new SkillError(`The agent changed no file.${reason} It said: ${summary}`);
}

const ASKS = /[?？][*_"')\]]*(\s|$)/;

async function hearOut({ task }: Assignment, prompt: string, at: AgentAtWork): Promise<Omit<Work, "commit">> {
  const { agent } = at;
  const ended = (finished: boolean, summary: string): Omit<Work, "commit"> => {
    const { denied, unasked } = agent;
    return { finished, summary, denied, ...(unasked.length > 0 && { unasked }) };
  };
  try {
    const summary = (await agent.say(prompt)).slice(-SUMMARY_CHARACTERS);
    // Many an agent asks in plain words, and not with its tool.
    const mayBeStuck = !task.data?.allowEmpty && agent.denied.length === 0 && ASKS.test(summary);
    if (mayBeStuck && !(await at.changes())) throw new Question(summary);
    return ended(true, summary);
  } catch (error) {
    if (!(error instanceof SkillError)) throw error;
    return ended(false, error.message);
  }
}

async function work(assignment: Assignment, request: string, from: string): Promise<Work> {
  const { task, workspace } = assignment;
  const checked = (done: Work): Work => {
    const shortfall = shortfallOf(assignment, done, from);
    if (shortfall) throw shortfall;
    return done;
  };
  const done = await workWithQuestions(assignment, {
    step: "develop",
    role: roleOf(DEVELOPMENT, task.metadata.skill),
    commit: from,
    edits: true,
    firstPrompt: (turns) => developerPrompt(request, turns, workspace.checks),
    // The step itself fails, so that a retry runs it again. Under release 1 it did not.
    async perform(prompt, at) {
      const outcome = await hearOut(assignment, prompt, at);
      const tree = await at.finalChanges();
      if (!tree) return checked({ ...outcome, commit: from });
      const message = commitMessage(assignment, outcome.finished ? request : `Unfinished: ${request}`, outcome.summary);
      return checked({ ...outcome, commit: await makeCommit(assignment, tree, [from], message) });
    },
  });
  return checked(done);
}

/** One agent makes the change. What it leaves is committed to the context's branch, and then checked. */
export async function develop(assignment: Assignment): Promise<SkillResult> {
  const { skipChecks } = assignment.task.data ?? {};
  const request = requireWords(assignment.task);
  const start = await findStart(assignment);
  const { commit, summary, denied, unasked } = await work(assignment, request, start.commit).catch(async (cause) => {
    if (!(cause instanceof SkillError && "commit" in cause) || cause.commit === start.commit) throw cause;
    const unfinished = cause.commit as string;
    const saved = await saveBranch(assignment, start, unfinished);
    throw await failureWith(assignment, cause, "Its unfinished work", saved, unfinished);
  });
  const saved = await saveBranch(assignment, start, commit);
  const checks = skipChecks ? [] : await runChecks(assignment, commit);
  const delivery = { account: { request, summary, checks }, details: { summary, checks, denied, unasked } };
  const { where, metadata } = await deliver(assignment, saved, commit, delivery);
  return { message: `${summary}\n\n${where} ${summarizeChecks(checks)}`, metadata };
}

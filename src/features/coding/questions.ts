// An agent's work across its questions. Each stretch up to a question is a step, and the question is the task's own.
// The process waits for the answer in its worktree. If it is gone by then, a new one gets the files and all answers.

import type { Answer, Stored, Turn } from "../../agents/skill.js";
import type { AgentRole } from "../../protocol/routa.js";
import { type Assignment, makeCommit, obtain } from "./assignment.js";
import { Conversation, type Handover, Question } from "./conversation.js";
import { withChanges } from "./git.js";
import { earlierFiles, TURNS_TOLD } from "./history.js";
import { ASK_TOOL } from "./presets.js";
import { paragraphs, section } from "./prompts.js";
import { filesIn, wordsOf } from "./request.js";
import { setUp, useWorktree, type Worktree } from "./worktree.js";

export const HOW_TO_ASK: string = `If you cannot go on without an answer from whoever asked for this, use the tool ${ASK_TOOL}.`;

/** An agent in its worktree. */
export interface AgentAtWork {
  agent: Conversation;
  /** The files so far as a tree, or undefined if the agent has changed none. */
  changes(): Promise<string | undefined>;
  /** The same, once the agent has been ended. */
  finalChanges(): Promise<string | undefined>;
  close(): Promise<void>;
}

interface AgentWork<Result> {
  step: string;
  role: AgentRole;
  commit: string;
  /** Its worktree is set up, and what it has changed outlives a question. */
  edits: boolean;
  firstPrompt(turns: Turn[]): string;
  /** Has the agent say the prompt, and lets its `Question` pass. */
  perform(prompt: string, at: AgentAtWork): Promise<Result>;
}

/** All that a new process needs of the one that asked. */
interface Asked extends Handover {
  question: string;
  /** A commit of the files as they were, if any were changed. */
  kept?: string;
}

interface Exchange extends Asked {
  answer: Answer;
}

/** A worktree that lasts until `leave`, and so beyond a step. */
function holdWorktree(
  assignment: Assignment,
  commit: string,
  retried: boolean,
): Promise<{ worktree: Worktree; leave(): Promise<void> }> {
  return new Promise((resolve, reject) => {
    const hold = (worktree: Worktree): Promise<void> =>
      new Promise((release) => {
        const leave = (): Promise<void> => {
          release();
          return used;
        };
        resolve({ worktree, leave });
      });
    const used: Promise<void> = useWorktree(assignment, commit, retried, hold).catch(reject);
  });
}

async function putToWork(
  assignment: Assignment,
  { role, commit, edits }: AgentWork<unknown>,
  kept: string | undefined,
  retried: boolean,
): Promise<AgentAtWork> {
  const { worktree, leave } = await holdWorktree(assignment, kept ?? commit, retried);
  const { files } = worktree;
  try {
    if (edits) await setUp(assignment, worktree);
    // What setup leaves behind must not pass for the agent's work.
    const before = edits ? await files.record() : undefined;
    const agent = await Conversation.start(assignment, worktree, role);
    const changesIn = async (store: (nested: string[]) => Promise<string>): Promise<string | undefined> => {
      if (!before) return undefined;
      const after = await store(before.nested);
      if (after === before.tree && !kept) return undefined;
      return withChanges(assignment.workspace.repository, kept ?? commit, before.tree, after);
    };
    return {
      agent,
      changes: () => changesIn(async () => (await files.record()).tree),
      async finalChanges() {
        await agent.close();
        assignment.ctx.signal.throwIfAborted();
        return changesIn((nested) => files.collect(nested));
      },
      close: () => agent.close().finally(leave),
    };
  } catch (error) {
    await leave();
    throw error;
  }
}

function wordsIn({ message, data }: Answer): string {
  return paragraphs(wordsOf({ message }), data !== undefined && JSON.stringify(data)) || "(no words)";
}

function retelling(exchanges: Exchange[], filesAreLost: boolean): string | undefined {
  if (exchanges.length === 0) return undefined;
  const files = filesAreLost ? "Your earlier changes are lost." : "Any changes that you had made are in the files.";
  const told = exchanges.flatMap(({ story, question, answer }) => [
    story && `What you said and did:\n${story}`,
    `You asked: ${question}\nThe answer: ${wordsIn(answer)}`,
  ]);
  return section("You have begun this work already", paragraphs(files, ...told));
}

export async function workWithQuestions<Result extends object>(
  assignment: Assignment,
  work: AgentWork<Result>,
): Promise<Stored<Result>> {
  const { ctx, resources, workspace } = assignment;
  const { repository } = workspace;
  const exchanges: Exchange[] = [];
  let current: AgentAtWork | undefined;
  let closing: Promise<void> | undefined;
  const dismiss = (): Promise<void> | undefined => {
    closing = current?.close() ?? closing;
    current = undefined;
    return closing;
  };

  async function prepare(retried: boolean): Promise<{ at: AgentAtWork; prompt: string }> {
    const last = exchanges.at(-1);
    if (last && current?.agent.alive) {
      current.agent.attach(filesIn(last.answer.message.parts));
      return { at: current, prompt: `The answer to your question: ${wordsIn(last.answer)}` };
    }
    await dismiss();
    if (last?.kept) await obtain(assignment, last.kept);
    // No branch holds the commit, so in the user's repository git may have collected it.
    const kept = last?.kept && (await repository.resolve(last.kept));
    const turns = await ctx.history({ limit: TURNS_TOLD });
    const prompt = paragraphs(work.firstPrompt(turns), retelling(exchanges, Boolean(last?.kept) && !kept));
    const at = await putToWork(assignment, work, kept, retried || last !== undefined);
    current = at;
    at.agent.attach(exchanges.flatMap(({ answer }) => filesIn(answer.message.parts)));
    at.agent.attachEarlier(earlierFiles(turns));
    if (last) at.agent.takeOver(last);
    return { at, prompt };
  }

  async function untilQuestion({ retried }: { retried: boolean }): Promise<Result | { asked: Asked }> {
    let asked: Asked | undefined;
    try {
      const { at, prompt } = await prepare(retried);
      return await work.perform(prompt, at).catch(async (error: unknown) => {
        if (!(error instanceof Question)) throw error;
        const tree = await at.changes();
        const kept = tree && (await makeCommit(assignment, tree, [work.commit], "The work before a question"));
        asked = { ...at.agent.handOver(), question: error.message, kept };
        return { asked };
      });
    } finally {
      if (!asked) await dismiss();
    }
  }

  async function answerTo({ question }: Asked): Promise<Answer> {
    // Unanswered questions must not keep all other tasks from a worktree.
    const makingRoom = setInterval(() => resources.worktrees.full && dismiss(), resources.config.idleTimeout).unref();
    try {
      return await ctx.ask(question, { hold: current !== undefined });
    } finally {
      clearInterval(makingRoom);
    }
  }

  try {
    for (;;) {
      const outcome = (await ctx.step(work.step, untilQuestion)) as Stored<Result> | { asked: Asked };
      if (!hasQuestion(outcome)) return outcome;
      exchanges.push({ ...outcome.asked, answer: await answerTo(outcome.asked) });
    }
  } finally {
    await dismiss();
  }
}

const hasQuestion = (outcome: unknown): outcome is { asked: Asked } => "asked" in (outcome as object);

import { publicAgentOf } from "../../agents/rights.js";
import type { Effect, Transaction } from "../../db/database.js";
import type { TaskReader } from "../../engine/store/task-reader.js";
import { type Change, detailsOf, type OpenQuestion, type TaskRow } from "../../engine/store/task-row.js";
import { setsStatus } from "../../protocol/log.js";
import type { Caller } from "../../protocol/types.js";
import { fileIdsIn } from "../../protocol/uploads.js";
import type { Base, Feature } from "../feature.js";
import type { Inbox } from "./inbox.js";

/** Of one question, so that a text of nothing but addresses cannot hold up a commit. */
const MOST_FILES = 1000;

interface InboxFeature extends Feature {
  /** The owners whose open questions show this file to the caller. */
  ownersShowing(file: string, caller: Caller): Promise<string[]>;
}

/** A relayed question is listed only for the task that asked it first. */
function listedQuestionOf(row: TaskRow): OpenQuestion | undefined {
  const question = row.details?.includes('"approvers"') ? detailsOf(row).question : undefined;
  return question?.approvers && !question.relayOf ? question : undefined;
}

/** The questions that wait for a caller. Those that name roles have rows, which commit with the question and its end. */
export function inboxFeature(base: Base, tasks: TaskReader): InboxFeature {
  let opened: Promise<Inbox> | undefined;
  const open = (): Promise<Inbox> => (opened ??= import("./inbox.js").then(({ Inbox }) => new Inbox(base, tasks)));

  async function unlist(tx: Transaction, taskIds: readonly string[]): Promise<void> {
    for (const table of ["inbox", "inbox_files"])
      await tx.run(`DELETE FROM ${table} WHERE task ${base.db.syntax.inList}`, [JSON.stringify(taskIds)]);
  }

  function effectOfAny({ before, row, entries }: Change): Effect | undefined {
    const [closed, asked] = [listedQuestionOf(before), listedQuestionOf(row)];
    if (closed?.messageId === asked?.messageId) return undefined;
    return async (tx) => {
      const task = row.id;
      if (closed) await unlist(tx, [task]);
      if (!asked?.approvers) return;
      const { from, except = [] } = asked.approvers;
      const common = { task, asked: row.updated, agent: publicAgentOf(row), excepted: JSON.stringify(except) };
      const roles = from.map((role) => ({ ...common, role }));
      tx.insertMany("inbox", ["task", "role", "asked", "agent", "excepted"], roles);
      const parts = entries.filter(setsStatus).findLast(({ ask }) => ask)?.status.message?.parts ?? [];
      const files = [...new Set(fileIdsIn(JSON.stringify(parts)))].slice(0, MOST_FILES).map((file) => ({ task, file }));
      tx.insertMany("inbox_files", ["task", "file"], files);
    };
  }

  return {
    hook: { name: "inbox", effectOfAny, deleted: unlist },
    ownersShowing: async (file, caller) => (await open()).ownersShowing(file, caller),
    apiRoutes: async (app, context) => (await import("./inbox.js")).inboxRoutes(app, context, await open()),
  };
}

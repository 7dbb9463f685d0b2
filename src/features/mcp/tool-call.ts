// One `tools/call`: it starts, finds or answers a task, and follows it for as long as the client can be kept waiting.
// What links two requests is in the task's log or travels with the client, so no node has to remember it.

import {
  type CallToolResult,
  type ElicitRequestParams,
  type InputRequiredResult,
  ProtocolError,
  ProtocolErrorCode,
  type ServerContext as RequestContext,
  type Server,
} from "@modelcontextprotocol/server";
import { declaresTasksExtension, type TasksExtension } from "@modelcontextprotocol/server/ext/tasks";
import { replyWithinOf } from "../../agents/handler.js";
import { detailsOf } from "../../engine/store/task-row.js";
import { A2AError, isError } from "../../protocol/errors.js";
import { hasEnded } from "../../protocol/states.js";
import type { Metadata } from "../../protocol/types.js";
import { explain } from "../../server/failures.js";
import type { OwnTask, Standing } from "./caller-tasks.js";
import type { McpSettings } from "./config.js";
import type { Exchange } from "./exchange.js";
import {
  elicitationOf,
  inputRequestOf,
  opensPage,
  type Question,
  type QuestionSeals,
  readResponse,
} from "./questions.js";
import { errorResult, getAdvice, resultOf, summaryOf, textBlock } from "./results.js";
import type { Sessions } from "./sessions.js";
import {
  definitionOf,
  readAnswer,
  readCancel,
  readGet,
  readSkillArguments,
  type SkillTool,
  type TaskAction,
  withoutNulls,
} from "./tools.js";

/** A client that takes tasks gets one this soon, since until then a dropped connection cancels the work. */
const TASK_AFTER_MS = 500;
/** How long a call of 2025 stays open while its user looks at a question. */
const ELICITATION_MS = 10 * 60_000;
const UNANSWERED = "The user was shown this question, and has given no answer that fits.";
/** The result for a client that has hung up. */
const UNHEARD: CallToolResult = { content: [] };

type Result = CallToolResult | InputRequiredResult;

interface Shared {
  server: Server;
  extension: TasksExtension;
  seals: QuestionSeals;
  sessions: Sessions;
  settings: McpSettings;
}

interface Following {
  /** From `get_task`, which waits for just this long, also while someone else is asked. */
  getsWithinMs?: number;
  /** The question that the user has just been shown and has left open. It is not put to them again. */
  shown?: string;
  /** Why their last answer was refused. */
  problem?: string;
}

/** A question's `id`, where its skill has given one. */
function keyOf({ row }: Standing): string {
  const name = detailsOf(row).waits?.find(({ type }) => type === "question")?.name;
  return name && /^[a-z][\w-]*$/.test(name) ? name : "answer";
}

export class ToolCall {
  #outputSchema: Metadata | undefined;
  #replyWithinMs: number;
  #progress = 0;
  readonly #began = performance.now();

  constructor(
    private readonly exchange: Exchange,
    private readonly shared: Shared,
    private readonly request: RequestContext,
    private readonly name: string,
  ) {
    this.#replyWithinMs = shared.settings.replyWithin;
  }

  get #is2026(): boolean {
    return this.request.mcpReq.envelope !== undefined;
  }

  /** A refusal is a result, so that the model which made the call reads it. */
  async run(given: Metadata = {}): Promise<Result> {
    const tool = await this.exchange.tools.find(this.name);
    const state = this.request.mcpReq.requestState();
    // A task outlasts its skill.
    if (!tool && state === undefined) {
      throw new ProtocolError(ProtocolErrorCode.InvalidParams, `There is no tool "${this.name.slice(0, 200)}".`);
    }
    if (typeof tool === "object") {
      this.#outputSchema = definitionOf(tool.skill).outputSchema;
      this.#replyWithinMs = Math.min(this.#replyWithinMs, replyWithinOf(tool.skill) ?? Infinity);
    }
    try {
      if (!tool || state !== undefined) return await this.#retry(state);
      return await (typeof tool === "string" ? this.#act(tool, withoutNulls(given)) : this.#start(tool, given));
    } catch (error) {
      if (error instanceof A2AError) return errorResult(error.message);
      throw error;
    }
  }

  async #start({ agent, id, skill }: SkillTool, given: Metadata): Promise<Result> {
    const { tasks, hungUp, context } = this.exchange;
    const task = await tasks.start(agent.id, id, readSkillArguments(skill, given));
    await this.shared.sessions
      .remember(this.exchange, this.request.mcpReq.id, task.id)
      .catch((err) =>
        context.log.warn({ err, taskId: task.id }, "A client of MCP will not be able to cancel its call"),
      );
    const result = await this.#follow(task);
    // In 2026, to hang up is to cancel. A caller who gave a key can come back for the task, and so keeps it.
    if (hungUp.aborted && this.#is2026 && task.call.idempotencyKey === undefined) await tasks.cancelUnlessEnded(task);
    return result;
  }

  /** The call again, with the user's response. The state says which task and question, whatever the arguments. */
  async #retry(state: unknown): Promise<Result> {
    const { caller, tasks, room, hungUp } = this.exchange;
    const asked = this.shared.seals.open(caller, state);
    if (asked?.tool !== this.name || asked.key === undefined) {
      const message = "requestState: Expected one that this tool has given to this caller";
      throw new ProtocolError(ProtocolErrorCode.InvalidParams, message);
    }
    const task = await tasks.find(asked.taskId);
    const { inputResponses = {} } = this.request.mcpReq;
    if (!Object.hasOwn(inputResponses, asked.key)) return this.#follow(task);
    try {
      const response = readResponse(inputResponses[asked.key]);
      const { row, question } = await tasks.read(task, room);
      if (question?.id === asked.questionId && opensPage(response, question)) {
        await tasks.wait(task, { after: row.seq, ms: this.#replyWithinMs, signal: hungUp, anyStatus: true });
      }
      const answered = await tasks.respond(task, asked.questionId, response, room);
      return await this.#follow(answered, { shown: asked.questionId });
    } catch (error) {
      if (isError(error, "INVALID_PARAMS")) return this.#follow(task, { problem: error.message });
      return this.#cutOff(task, error);
    }
  }

  async #act(action: TaskAction, given: Metadata): Promise<Result> {
    const { tasks, tools, room } = this.exchange;
    switch (action) {
      case "get": {
        const { taskId, waitSeconds = 0 } = readGet(given);
        const getsWithinMs = Math.min(1000 * waitSeconds, this.#replyWithinMs);
        return this.#follow(await tasks.find(taskId), { getsWithinMs });
      }
      case "answer": {
        const { taskId, questionId, ...answer } = readAnswer(given);
        if (answer.text === undefined && answer.data === undefined)
          return errorResult("Give the answer as text or data.");
        return this.#follow(await tasks.answer(await tasks.find(taskId), questionId, answer));
      }
      case "cancel": {
        const task = await tasks.find(readCancel(given).taskId);
        await tasks.cancel(task);
        const { _meta } = await resultOf(this.exchange, await tasks.read(task, room), false);
        return { content: [textBlock(`Task ${task.id} is canceled.`)], _meta };
      }
      case "list": {
        const listed = (await tasks.latest(tools.agents())).map((row) => ({
          ...summaryOf(row),
          agent: row.agent,
          skill: row.skill,
          createdAt: new Date(row.created).toISOString(),
        }));
        return { content: [textBlock(JSON.stringify({ tasks: listed }))], structuredContent: { tasks: listed } };
      }
    }
  }

  /** Never an HTTP error, at which a client would get a new token or try another node, and start the task again. */
  #cutOff({ id }: OwnTask, error: unknown): CallToolResult {
    if (this.exchange.hungUp.aborted) return UNHEARD;
    const { message, reason } = explain(this.exchange.context, error);
    if (reason === "TASK_NOT_FOUND") return errorResult(message);
    return errorResult(`${message}\nTask ${id} is stored. ${getAdvice(this.exchange, id)}`);
  }

  #follow(task: OwnTask, following: Following = {}): Promise<Result> {
    return this.#reply(task, following).catch((error) => this.#cutOff(task, error));
  }

  async #reply(task: OwnTask, { getsWithinMs, shown, problem }: Following): Promise<Result> {
    const { tasks, room, modes, hungUp } = this.exchange;
    const takesTask = getsWithinMs === undefined && this.#is2026 && declaresTasksExtension(this.request);
    const onProgress = (text: string): void => this.#report(text);
    let end = this.#began + (getsWithinMs ?? this.#replyWithinMs);
    if (takesTask) end = Math.min(end, performance.now() + TASK_AFTER_MS);
    for (let { after } = task; ; ) {
      const ms = end - performance.now();
      const moved = after === undefined || (await tasks.wait(task, { after, ms, signal: hungUp, onProgress }));
      if (hungUp.aborted) return UNHEARD;
      const standing = await tasks.read(task, room);
      const { row, question } = standing;
      after = row.seq;
      if (hasEnded(row.state)) return this.#result(standing);
      if (question && !question.objection) {
        if (question.id === shown) return this.#result(standing, UNANSWERED);
        const elicitation = elicitationOf(question, modes);
        if (!elicitation) return this.#result(standing);
        if (this.#is2026) return this.#inputRequired(standing, question, elicitation, problem);
        if (!(await this.#elicit(task, standing, question, elicitation))) [shown, after] = [question.id, undefined];
        end = performance.now() + this.#replyWithinMs;
      } else if (!moved || (question && getsWithinMs === undefined)) {
        if (!takesTask) return this.#result(standing);
        return this.shared.extension.create(this.request, { context: { task: standing } });
      }
    }
  }

  async #result(task: Standing, note?: string): Promise<CallToolResult> {
    const result = await resultOf(this.exchange, task, this.#outputSchema !== undefined);
    if (note) result.content.unshift(textBlock(note));
    return this.shared.server.projectCallToolResult(result, this.#outputSchema);
  }

  #inputRequired(task: Standing, { id }: Question, params: ElicitRequestParams, problem?: string): InputRequiredResult {
    const key = keyOf(task);
    const message = problem ? `${params.message}\n${problem}` : params.message;
    const asked = { taskId: task.row.id, questionId: id, tool: this.name, key };
    return {
      resultType: "input_required",
      inputRequests: { [key]: inputRequestOf({ ...params, message }) },
      requestState: this.shared.seals.seal(this.exchange.caller, asked),
    };
  }

  /** Asks on the response's stream, as 2025 has it. Tells whether the task has moved on. */
  async #elicit(task: OwnTask, { row }: Standing, question: Question, params: ElicitRequestParams): Promise<boolean> {
    const { caller, tasks, hungUp } = this.exchange;
    const { seals, sessions, server } = this.shared;
    const { id: relatedRequestId, notify } = this.request.mcpReq;
    const id = seals.seal(caller, { taskId: task.id, questionId: question.id, tool: this.name });
    const over = new AbortController();
    const giveUp = (): void => over.abort();
    const stopListening = sessions.onUnanswered(id, giveUp);
    hungUp.addEventListener("abort", giveUp);
    try {
      // Not through the SDK's server, which would expect the response on this node.
      await server.transport?.send({ jsonrpc: "2.0", id, method: "elicitation/create", params }, { relatedRequestId });
      return await tasks.wait(task, { after: row.seq, ms: ELICITATION_MS, signal: over.signal, anyStatus: true });
    } finally {
      stopListening();
      hungUp.removeEventListener("abort", giveUp);
      // The question may have closed in another way. A client that has responded ignores this.
      await notify({ method: "notifications/cancelled", params: { requestId: id } }).catch(() => {});
    }
  }

  #report(message: string): void {
    const { _meta, notify } = this.request.mcpReq;
    const progressToken = _meta?.progressToken;
    if (progressToken === undefined || this.exchange.isBackedUp()) return;
    const params = { progressToken, progress: ++this.#progress, message };
    notify({ method: "notifications/progress", params }).catch(() => {});
  }
}

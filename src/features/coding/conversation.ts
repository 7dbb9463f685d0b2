// Talking to an agent's process over ACP: its session, its requests for permission, and prompts and their answers.

import { AsyncResource } from "node:async_hooks";
import { Readable, Writable } from "node:stream";
import { stripVTControlCharacters } from "node:util";
import {
  type ClientConnection,
  client,
  type InitializeResponse,
  type NewSessionResponse,
  ndJsonStream,
  PROTOCOL_VERSION,
  type PromptResponse,
  RequestError,
  type RequestPermissionRequest,
  type RequestPermissionResponse,
  type SessionUpdate,
  type ToolCallUpdate,
} from "@agentclientprotocol/sdk";
import ms from "ms";
import { z } from "zod";
import { type Meter, SkillError } from "../../agents/skill.js";
import { AgentRole } from "../../protocol/routa.js";
import type { Part } from "../../protocol/types.js";
import { type Assignment, providerFor } from "./assignment.js";
import { type Attachments, promptWith } from "./attachments.js";
import { type Launched, launch } from "./launch.js";
import { askPermission, decide, decisionOn, kindOf, titleOf } from "./permissions.js";
import type { Provider } from "./providers.js";
import { attachmentsOf } from "./request.js";
import { Slots } from "./slots.js";
import { type SessionSpending, TurnSpending } from "./spending.js";
import { clipped, Transcript } from "./transcript.js";
import type { Worktree } from "./worktree.js";

const STDERR_CHARACTERS = 2000;
const AUTH_REQUIRED = -32000;
/** The way to authenticate that needs no person: the agent takes its key from its variables. */
const BY_KEY = "api-key";

const EARLY_STOPS: Readonly<Record<string, string>> = {
  max_tokens: "ran out of tokens",
  max_turn_requests: "reached its limit of model requests",
  refusal: "refused to go on",
  cancelled: "stopped before it had finished",
};

/** The agent has ended its turn with a question, and goes on once it is told the answer. */
export class Question extends Error {}

/** Gemini names its model only in the form that ACP had before `configOptions`. */
const withModels = z.object({ models: z.object({ currentModelId: z.string() }) });

function modelOf(session: NewSessionResponse): string | undefined {
  const chosen = session.configOptions?.find(({ category }) => category === "model")?.currentValue;
  return typeof chosen === "string" ? chosen : withModels.safeParse(session).data?.models.currentModelId;
}

function meterFor({ ctx, task }: Assignment, { name, inputPrice, outputPrice }: Provider): Promise<Meter> {
  // Not the name alone, which a provider of models may have too, with a quota.
  return ctx.meter({ provider: `${task.agent}:${name}`, inputPrice, outputPrice });
}

/** What a process leaves at a question, in case another has to take its place. */
export interface Handover extends Pick<Conversation, "denied" | "unasked"> {
  /** What it has said and done since its last question. */
  story: string;
}

/** An ACP session with one agent's process. */
export class Conversation {
  /** The titles of the tool calls that were not allowed, and of those that were made without the request that was due. */
  readonly denied: string[] = [];
  readonly unasked: string[] = [];
  readonly #connection: ClientConnection;
  readonly #transcript: Transcript;
  readonly #questions = new Slots(1);
  readonly #requested = new Set<string>();
  readonly #idle: NodeJS.Timeout;
  readonly #spent: SessionSpending;
  /** `scope` is that of the step which prompts. What the agent does between two turns belongs to none. */
  #turn: { scope: AsyncResource; spending?: TurnSpending } | undefined;
  #asking = false;
  #stderr = "";
  #session: { id: string; takesImages: boolean } | undefined;
  readonly #attachments: Attachments;
  /** Why the agent was stopped from this side. */
  #stopped: { error: unknown } | undefined;

  private constructor(
    private readonly assignment: Assignment,
    private readonly provider: Provider,
    private readonly dir: string,
    private readonly launched: Launched,
  ) {
    const { command } = launched;
    const { stdin, stdout, stderr } = command.process;
    const { idleTimeout } = assignment.resources.config;
    this.#attachments = { files: attachmentsOf(assignment.task), earlier: [] };
    this.#spent = { model: provider.model, cost: 0, context: 0 };
    this.#transcript = new Transcript(assignment.ctx, (call) => this.#noteUnasked(call));
    stderr.setEncoding("utf8").on("data", (text: string) => {
      this.#stderr = (this.#stderr + text).slice(-STDERR_CHARACTERS);
    });
    this.#idle = setTimeout(() => {
      if (this.#turn && !this.#asking) this.#stop(this.#failure(`was silent for ${ms(idleTimeout)} (idleTimeout)`));
    }, idleTimeout);
    const noTurn = { outcome: { outcome: "cancelled" } } as const;
    this.#connection = client({ name: "errand" })
      .onNotification("session/update", ({ params }) =>
        this.#turn?.scope.runInAsyncScope(() => this.#onUpdate(params.update)),
      )
      .onRequest(
        "session/request_permission",
        ({ params }) => this.#turn?.scope.runInAsyncScope(() => this.#permit(params)) ?? noTurn,
      )
      .connect(ndJsonStream(Writable.toWeb(stdin), Readable.toWeb(stdout) as ReadableStream<Uint8Array>));
    // Its children may hold its output open, and the connection would then never see the end.
    void command.exited.then(command.end);
  }

  /** Starts the role's agent in the worktree. It must be closed. */
  static async start(assignment: Assignment, worktree: Worktree, role: AgentRole): Promise<Conversation> {
    const provider = providerFor(assignment, role);
    const { left } = await meterFor(assignment, provider);
    assignment.ctx.progress(`Starting ${provider.name} as ${role}`);
    // A reviewer who cannot tell says so in the verdict.
    const launched = await launch(assignment, worktree, provider, { mayAsk: role !== AgentRole.GATE, budget: left });
    return new Conversation(assignment, provider, worktree.files.dir, launched);
  }

  get alive(): boolean {
    return !this.#connection.signal.aborted;
  }

  handOver(): Handover {
    const story = this.#transcript.story.trim().toWellFormed();
    this.#transcript.story = "";
    return { story, denied: this.denied, unasked: this.unasked };
  }

  /** These go with the next prompt, as the request's own go with the first. */
  attach(files: Part[]): void {
    this.#attachments.files.push(...files);
  }

  /** The files of the context's earlier tasks, which the next prompt only names. */
  attachEarlier(files: Part[]): void {
    this.#attachments.earlier.push(...files);
  }

  /** Goes on from where another process was when it asked its question. */
  takeOver({ story, denied, unasked }: Handover): void {
    if (story) this.#transcript.beginParagraph();
    this.denied.push(...denied);
    this.unasked.push(...unasked);
  }

  /** Sends a prompt and gives the agent's last message, or throws its `Question`. `end_turn` only means that it has stopped. */
  async say(text: string): Promise<string> {
    const deniedBefore = this.denied.length;
    this.#transcript.reset();
    const { stopReason } = await this.#takeTurn(text).catch(async (error: unknown) => {
      throw await this.#explain(error);
    });
    this.assignment.ctx.signal.throwIfAborted();
    if (this.#stopped) throw this.#stopped.error;
    const question = stopReason === "end_turn" && (await this.launched.takeQuestion());
    if (question) throw new Question(question);
    const message = this.#transcript.message.trim();
    if (stopReason === "end_turn" && message) return message;
    // Codex ends its turn at a refusal as if it had been canceled.
    if (this.denied.length > deniedBefore && (stopReason === "end_turn" || stopReason === "cancelled"))
      throw this.#failure(`stopped when it was denied: ${this.denied.at(-1)}`);
    if (stopReason === "end_turn") throw this.#failure("ended its turn without a word");
    throw this.#failure(EARLY_STOPS[stopReason] ?? `stopped with "${stopReason}"`);
  }

  /** Ends its whole process tree. */
  async close(): Promise<void> {
    const { command } = this.launched;
    clearTimeout(this.#idle);
    this.#connection.close();
    command.process.stdin.end();
    await command.end();
  }

  async #takeTurn(text: string): Promise<PromptResponse> {
    const { ctx } = this.assignment;
    const scope = new AsyncResource("coding-turn");
    this.#turn = { scope };
    this.#idle.refresh();
    try {
      this.#session ??= await this.#openSession().finally(this.launched.restoreSettings);
      const { id: sessionId, takesImages } = this.#session;
      const { files, earlier } = this.#attachments;
      const unsent = { files: files.splice(0), earlier: earlier.splice(0) };
      const prompt = await promptWith(ctx, text, unsent, { dir: this.dir, takesImages });
      const meter = await meterFor(this.assignment, this.provider);
      const spending = new TurnSpending(this.provider, meter, this.#spent);
      this.#turn = { scope, spending };
      this.#idle.refresh();
      const response = await this.#connection.agent
        .request("session/prompt", { sessionId, prompt })
        .catch(async (error) => {
          await spending.end(ctx.signal.aborted ? "canceled" : "failed");
          throw error;
        });
      if (!(await spending.end("ok", response)) && meter.left !== undefined)
        ctx.log.warn(`The agent "${this.provider.name}" reports no usage, so nothing counts against the key's cap.`);
      return response;
    } finally {
      this.#turn = undefined;
    }
  }

  async #openSession(): Promise<{ id: string; takesImages: boolean }> {
    const { agent } = this.#connection;
    const { mcpServers, meta, mode } = this.launched;
    // No file or terminal capability: the agent does such work in its own process, inside the sandbox.
    const about = await agent.request("initialize", { protocolVersion: PROTOCOL_VERSION, clientCapabilities: {} });
    this.#checkAbilities(about);
    const open = (): Promise<NewSessionResponse> =>
      agent.request("session/new", { cwd: this.dir, mcpServers, _meta: meta });
    const session = await open().catch(async (error: unknown) => {
      const wantsKey = error instanceof RequestError && error.code === AUTH_REQUIRED;
      if (!wantsKey || !about.authMethods?.some(({ id }) => id === BY_KEY)) throw error;
      await agent.request("authenticate", { methodId: BY_KEY });
      return open();
    });
    const { sessionId } = session;
    if (mode !== undefined && session.modes?.currentModeId !== mode) {
      await agent.request("session/set_mode", { sessionId, modeId: mode }).catch((error: unknown) => {
        if (!(error instanceof RequestError)) throw error;
        throw this.#failure(`cannot be put in the mode "${mode}", which its preset needs: ${error.message}`);
      });
    }
    this.#spent.model ??= modelOf(session);
    return { id: sessionId, takesImages: about.agentCapabilities?.promptCapabilities?.image === true };
  }

  #checkAbilities({ protocolVersion, agentCapabilities }: InitializeResponse): void {
    if (protocolVersion !== PROTOCOL_VERSION)
      throw this.#failure(`speaks ACP ${protocolVersion}, not ${PROTOCOL_VERSION}`);
    const remote = this.launched.mcpServers.find((server) => "url" in server);
    if (remote && !agentCapabilities?.mcpCapabilities?.http)
      throw this.#failure(`takes no MCP server by its url, so "${remote.name}" needs a command`);
  }

  #onUpdate(update: SessionUpdate): void {
    this.#idle.refresh();
    const adding =
      update.sessionUpdate === "usage_update" ? this.#turn?.spending?.add(update) : this.#transcript.add(update);
    // Not awaited, so that the next update is read in order while this one's write waits.
    adding?.catch((error: unknown) => this.#stop(error));
  }

  async #permit({ toolCall, options }: RequestPermissionRequest): Promise<RequestPermissionResponse> {
    const { resources, ctx } = this.assignment;
    const call = this.#transcript.complete(toolCall);
    const decision = decide(resources.config.permissions, call, this.dir);
    this.#requested.add(call.toolCallId);
    const ask = async (): Promise<boolean> => {
      this.#connection.signal.throwIfAborted();
      this.#asking = true;
      try {
        return await askPermission(this.assignment, clipped(call), decision);
      } finally {
        this.#asking = false;
        this.#idle.refresh();
      }
    };
    const allowed = decision === "allow" || (decision !== "deny" && (await this.#questions.use(ctx.signal, ask)));
    // Never "always": the agent would save that in its own settings, and no longer ask in other tasks.
    const option = options.find(({ kind }) => kind === (allowed ? "allow_once" : "reject_once"));
    if (!allowed || !option) {
      this.denied.push(clipped(titleOf(call)));
      // Some agents stop at a refusal, and what they said before it is no report of finished work.
      this.#transcript.reset();
    }
    return { outcome: option ? { outcome: "selected", optionId: option.optionId } : { outcome: "cancelled" } };
  }

  /** It is too late to stop the call, but not to say so. `other` is left out, since it covers an agent's bookkeeping. */
  #noteUnasked(call: ToolCallUpdate): void {
    const { resources, ctx } = this.assignment;
    const kind = kindOf(call);
    if (this.#requested.delete(call.toolCallId) || kind === "other" || kind === "think") return;
    if (decisionOn(resources.config.permissions, kind) === "allow") return;
    const title = clipped(titleOf(call));
    this.unasked.push(title);
    ctx.log.warn(`The agent "${this.provider.name}" did not ask for permission (${kind}).`, { title });
    // Every preset makes its program ask before an edit, so this version of it takes no notice of its settings.
    if (this.provider.preset && kind === "edit")
      this.#stop(this.#failure(`made an edit without asking (${title}), so its preset does not fit its version`));
  }

  #stop(error: unknown): void {
    this.#stopped ??= { error };
    this.#connection.close();
  }

  async #explain(error: unknown): Promise<unknown> {
    const { signal } = this.assignment.ctx;
    if (signal.aborted) return signal.reason;
    if (this.#stopped) return this.#stopped.error;
    if (error instanceof SkillError) return error;
    if (error instanceof RequestError) {
      const details = error.data === undefined ? "" : ` ${clipped(JSON.stringify(error.data))}`;
      const key = error.code === AUTH_REQUIRED && this.provider.preset?.keys[0];
      const remedy = key && /auth|key/i.test(error.message) ? `. It takes its key from ${key}.` : "";
      return this.#failure(`reported an error: ${error.message}${details}${remedy}`);
    }
    await this.launched.command.end();
    const exit = await this.launched.command.exited;
    const said = stripVTControlCharacters(this.#stderr).trim();
    const how = typeof exit === "number" ? `exit code ${exit}` : `${exit}; ${(error as Error).message}`;
    return this.#failure(`ended before it had finished (${how})${said && `. Its last output was:\n${said}`}`);
  }

  #failure(what: string): SkillError {
    return new SkillError(`The agent "${this.provider.name}" ${what}${/[.\n]/.test(what) ? "" : "."}`);
  }
}

/** Starts the role's agent in the worktree, and ends its whole process tree after `use`. */
export async function converse<T>(
  assignment: Assignment,
  worktree: Worktree,
  role: AgentRole,
  use: (agent: Conversation) => Promise<T>,
): Promise<T> {
  const conversation = await Conversation.start(assignment, worktree, role);
  try {
    return await use(conversation);
  } finally {
    await conversation.close();
  }
}

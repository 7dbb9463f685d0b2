import { isDeepStrictEqual } from "node:util";
import {
  TaskArtifactUpdateEvent as SdkArtifactUpdate,
  Message as SdkMessage,
  TaskStatusUpdateEvent as SdkStatusUpdate,
  Task as SdkTask,
} from "@a2a-js/sdk";
import {
  type AgentExecutionEvent,
  type AgentExecutor,
  DefaultExecutionEventBus,
  ExecutionEventQueue,
  type RequestContext,
} from "@a2a-js/sdk/server";
import { RunAborted } from "../../engine/errors.js";
import type { RunContext } from "../../engine/types.js";
import { foldArtifact } from "../../protocol/fold.js";
import { isParked, isRunning, TASK_STATES } from "../../protocol/states.js";
import type {
  Artifact,
  Message,
  Metadata,
  Task,
  TaskArtifactUpdateEvent,
  TaskStatus,
  TaskStatusUpdateEvent,
} from "../../protocol/types.js";

/** What one call of `execute` came to. It is stored as a step's result. */
export interface Execution {
  status: TaskStatus;
  /** The executor replied with a message in place of a task. */
  direct?: boolean;
  metadata?: Metadata;
  /** The artifacts that it changed and its status messages, kept only if another call may follow. */
  artifacts: Artifact[];
  messages: Message[];
}

/** Passes an executor's events on to the task, and notes what the next call must be shown. */
class Relay {
  #status: TaskStatus = { state: "TASK_STATE_WORKING" };
  #direct: true | undefined;
  #metadata: Metadata | undefined;
  readonly #changed = new Map<string, Artifact>();
  readonly #messages: Message[] = [];

  constructor(
    private readonly earlier: ReadonlyMap<string, Artifact>,
    private readonly ctx: RunContext,
  ) {}

  /** Says whether the event ends the call. A task never does: executors publish the parked one again. */
  async pass(event: AgentExecutionEvent): Promise<boolean> {
    switch (event.kind) {
      case "message":
        this.#status = { state: "TASK_STATE_COMPLETED", message: SdkMessage.toJSON(event.data) as Message };
        this.#direct = true;
        return true;
      case "task": {
        const { status, metadata, artifacts = [] } = SdkTask.toJSON(event.data) as Task;
        for (const artifact of artifacts) {
          const known = this.#changed.get(artifact.artifactId) ?? this.earlier.get(artifact.artifactId);
          if (!isDeepStrictEqual(known, artifact)) await this.#write({ artifact });
        }
        this.#update(status, metadata);
        return false;
      }
      case "statusUpdate": {
        const { status, metadata } = SdkStatusUpdate.toJSON(event.data) as TaskStatusUpdateEvent;
        this.#update(status, metadata);
        if (status?.message) this.#messages.push(status.message);
        return TASK_STATES.includes(status?.state) && !isRunning(status.state);
      }
      case "artifactUpdate": {
        const update = SdkArtifactUpdate.toJSON(event.data) as TaskArtifactUpdateEvent;
        this.#merge(update.metadata);
        if (update.artifact) await this.#write(update);
        return false;
      }
    }
  }

  result(): Execution {
    const ending = { status: this.#status, direct: this.#direct, metadata: this.#metadata };
    if (!isParked(this.#status.state)) return { ...ending, artifacts: [], messages: [] };
    return { ...ending, artifacts: [...this.#changed.values()], messages: this.#messages };
  }

  #merge(metadata: Metadata | undefined): void {
    if (metadata && Object.keys(metadata).length > 0) this.#metadata = { ...this.#metadata, ...metadata };
  }

  #update(status: TaskStatus | undefined, metadata: Metadata | undefined): void {
    this.#merge(metadata);
    if (!status || !TASK_STATES.includes(status.state)) return;
    this.#status = status;
    if (isRunning(status.state) && status.message?.parts) this.ctx.progress(status.message.parts, this.#metadata);
  }

  #write({ artifact, append, lastChunk }: Omit<TaskArtifactUpdateEvent, "taskId" | "contextId">): Promise<void> {
    // ProtoJSON leaves out an empty list, as in a last chunk that only closes the artifact.
    const update = { ...artifact, parts: artifact.parts ?? [] };
    const earlier = this.earlier.get(update.artifactId);
    if (earlier && !this.#changed.has(update.artifactId)) foldArtifact(this.#changed, earlier, false);
    foldArtifact(this.#changed, update, append);
    return this.ctx.artifact(update, { append, lastChunk });
  }
}

/** Runs the executor until it ends the task, asks a question or returns. */
export async function execute(
  executor: AgentExecutor,
  request: RequestContext,
  earlier: ReadonlyMap<string, Artifact>,
  ctx: RunContext,
): Promise<Execution> {
  const { signal } = ctx;
  signal.throwIfAborted();
  const bus = new DefaultExecutionEventBus();
  const queue = new ExecutionEventQueue(bus);
  const relay = new Relay(earlier, ctx);
  const failures: unknown[] = [];
  const watch = async (work: () => Promise<void>): Promise<void> => {
    try {
      await work();
    } catch (error) {
      failures.push(error);
    }
    bus.finished();
  };
  const cancel = (): void => {
    queue.stop();
    const moved = signal.reason instanceof RunAborted && signal.reason.why === "moved";
    if (!moved) void watch(() => executor.cancelTask(request.taskId, bus));
  };

  signal.addEventListener("abort", cancel);
  try {
    void watch(() => executor.execute(request, bus));
    for await (const event of queue.events()) {
      signal.throwIfAborted();
      if (!event?.data) throw new TypeError("fromExecutor takes only events made by AgentEvent of @a2a-js/sdk 1.x.");
      if (await relay.pass(event)) return relay.result();
    }
    signal.throwIfAborted();
    if (failures.length > 0) throw failures[0];
    return relay.result();
  } catch (error) {
    // An executor whose events cannot be stored must not go on unseen.
    if (!signal.aborted && failures.length === 0) cancel();
    throw error;
  } finally {
    signal.removeEventListener("abort", cancel);
    queue.stop();
  }
}

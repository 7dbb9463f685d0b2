import { foldArtifact } from "../../src/protocol/fold.js";
import type { Artifact, Message, Part, StreamResponse, TaskStatus } from "../../src/protocol/types.js";

/** One message to an agent, and what came of it until the task ended or asked. */
export class Turn {
  taskId: string | undefined;
  contextId: string | undefined;
  status: TaskStatus | undefined;
  /** A reply that stands in place of a task. */
  direct: Part[] | undefined;
  error: Error | undefined;
  readonly artifacts = new Map<string, Artifact>();

  constructor(readonly sent: Message) {}

  add(event: StreamResponse): void {
    this.error = undefined;
    if ("message" in event) {
      this.direct = event.message.parts;
      this.contextId = event.message.contextId;
    } else if ("task" in event) {
      ({ id: this.taskId, contextId: this.contextId, status: this.status } = event.task);
      // What a task wrote before its question is shown with the turn before.
      if (this.sent.taskId) return;
      for (const artifact of event.task.artifacts ?? []) foldArtifact(this.artifacts, artifact, false);
    } else if ("statusUpdate" in event) {
      this.status = event.statusUpdate.status;
    } else {
      foldArtifact(this.artifacts, event.artifactUpdate.artifact, event.artifactUpdate.append);
    }
  }
}

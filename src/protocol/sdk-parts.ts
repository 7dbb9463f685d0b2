import type { Artifact, Message, Task } from "@a2a-js/sdk";

// The official SDK's `fromJSON` reads `data: null` as a part with no content. Errand holds no such part,
// so each one is a null that was lost. These functions put it back, in place.

export function keepNullData<Holder extends Message | Artifact | undefined>(holder: Holder): Holder {
  for (const part of holder?.parts ?? []) part.content ??= { $case: "data", value: null };
  return holder;
}

export function keepNullDataOfTask(task: Task): Task {
  for (const holder of [task.status?.message, ...task.history, ...task.artifacts]) keepNullData(holder);
  return task;
}

// A `custom` profile, for an agent with the JSON-RPC methods jobs.start, jobs.status and jobs.stop.

import type { Mapping } from "errand-a2a/client";

interface Job {
  job: string;
  done: boolean;
  answer?: string;
}

export default {
  request({ name, params }) {
    if (name === "send") return { method: "jobs.start", params: { prompt: params.message.parts[0]?.text } };
    if (name === "get") return { method: "jobs.status", params: { job: params.id } };
    if (name === "cancel") return { method: "jobs.stop", params: { job: params.id } };
    return undefined;
  },
  result(name, result) {
    const { job, done, answer } = result as Job;
    const task = {
      id: job,
      status: { state: done ? "TASK_STATE_COMPLETED" : "TASK_STATE_WORKING" },
      artifacts: answer === undefined ? [] : [{ artifactId: "answer", parts: [{ text: answer }] }],
    };
    return name === "send" ? { task } : task;
  },
} satisfies Mapping;

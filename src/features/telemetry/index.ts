import type { Logger } from "pino";
import type { CommitListener } from "../../engine/engine.js";
import { endsTask } from "../../engine/store/task-row.js";
import type { Tracer } from "../../engine/types.js";
import { A2AError } from "../../protocol/errors.js";
import { textOf } from "../../protocol/parts.js";
import { stateName } from "../../protocol/states.js";
import type { Base, Feature } from "../feature.js";
import type { Metrics } from "./metrics.js";

/** With none of these, OpenTelemetry's SDK is not loaded. */
const TRACING_VARIABLES = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER"];
const REASON_CHARACTERS = 500;
const UNDO_TROUBLE = {
  failed: "An undo failed, and will be tried again",
  "given-up": "An undo failed, and was given up",
  unknown: "A step with an undo gave no result, so its outcome is unknown and it was not undone",
  blocked: "A task's undos wait for code that fits its history",
};

/** Logs what an operator may have to act on. A task that goes well is only worth a line at `debug`. */
function taskLogger(log: Logger): CommitListener {
  return (change) => {
    const { id: taskId, agent, skill, state, created, updated } = change.row;
    for (const entry of change.entries) {
      if (entry.type === "recovery") log.info({ taskId, agent, skill, cause: entry.cause }, "A task was taken over");
      else if (entry.type === "undo" && entry.outcome !== "undone") {
        const about = {
          taskId,
          agent,
          skill,
          step: entry.name,
          reason: entry.error?.message.slice(0, REASON_CHARACTERS),
        };
        log.error(about, UNDO_TROUBLE[entry.outcome]);
      } else if (entry.type === "status" && (entry.paused || entry.status.state === "TASK_STATE_FAILED")) {
        const reason = textOf(entry.status.message?.parts ?? []).slice(0, REASON_CHARACTERS);
        log.warn({ taskId, agent, skill, reason }, entry.paused ? "A task was paused" : "A task failed");
      }
    }
    if (endsTask(change) && state !== "TASK_STATE_FAILED" && log.isLevelEnabled("debug")) {
      log.debug({ taskId, agent, skill, state: stateName(state), ms: updated - created }, "A task ended");
    }
  };
}

interface Telemetry extends Feature {
  tracer?: Tracer;
  committed?: CommitListener;
  countTick?: Metrics["countTick"];
}

/** Metrics, traces, and the log's lines about tasks. `running` tells how many tasks this node is running. */
export async function telemetryFeature(base: Base, running: () => number): Promise<Telemetry> {
  const { config, log } = base;
  if (!config.serving) return {};
  const traced = TRACING_VARIABLES.some((name) => config.env[name]?.trim());
  const tracer = traced ? (await import("./tracing.js")).createTracer() : undefined;
  const logTask = taskLogger(log);
  // The library loads behind the first commit or scrape, so that it delays no start.
  let opening: Promise<Metrics> | undefined;
  let opened: Metrics | undefined;
  const metrics = (): Promise<Metrics> =>
    (opening ??= import("./metrics.js").then(({ createMetrics }) => (opened = createMetrics(base, running))));
  return {
    tracer,
    committed(change) {
      logTask(change);
      if (opened) opened.count(change);
      else void metrics().then(({ count }) => count(change));
      tracer?.committed(change);
    },
    countTick: (schedule, outcome) => void metrics().then(({ countTick }) => countTick(schedule, outcome)),
    async routes(app, { gate }) {
      app.get("/metrics", async (request, reply) => {
        // The figures name every agent and show its traffic.
        const caller = await gate.identify(request.headers);
        if (!caller.admin) throw new A2AError("PERMISSION_DENIED", "The metrics take an admin key.");
        const { contentType, scrape } = await metrics();
        return reply.type(contentType).send(await scrape());
      });
    },
    async start() {
      return traced ? (await import("./otel-sdk.js")).startSdk(config.env, log) : async () => {};
    },
  };
}

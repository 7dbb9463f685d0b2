import { newId } from "../engine/ids.js";
import { repeat } from "../engine/repeat.js";
import { PushConfigs } from "../push/configs.js";
import { Deliveries } from "../push/deliveries.js";
import { outboxHook, PUSH_HOOK } from "../push/hook.js";
import { dropLeases } from "../store/outbox.js";
import type { Core, Stop } from "./host.js";

/** How often a node looks for retries that are due, and for what another node left. */
const POLL_MS = 250;

async function startCourier({ config, db, engine, log, outbound, vault }: Core): Promise<Stop> {
  const [{ Courier }, { Sender }] = await Promise.all([import("../push/courier.js"), import("../push/sender.js")]);
  const sender = new Sender(outbound, vault, config.push);
  const courier = new Courier({ db, logs: engine.tasks, sender, settings: config.push, log });
  if (!db.shared) await dropLeases(db);
  engine.onCommit((row) => {
    if (row.hooks !== "" && row.hooks.split(" ").includes(PUSH_HOOK)) courier.wake();
  });
  const stopPolling = repeat(POLL_MS, () => courier.look(), log);
  return async () => {
    await stopPolling();
    await courier.stop();
  };
}

export function wirePush(core: Core): PushConfigs {
  const { config, db, engine, outbound, vault } = core;
  const configs = new PushConfigs({ db, vault, outbound, engine, newId, limits: config.limits });
  core.hooks.push({
    ...outboxHook(db.dialect),
    admit({ call, request, taskId }) {
      const inline = request.configuration?.taskPushNotificationConfig;
      // The task's id as the default, so that a client which repeats its config with every answer is notified once.
      const named = inline && { ...inline, taskId, id: inline.id || taskId };
      return named && configs.prepare(named, call.version, "configuration.taskPushNotificationConfig.");
    },
  });
  core.workers.push(() => startCourier(core));
  core.apiRoutes.push(async (app) => {
    const { deliveryRoutes } = await import("../server/admin/deliveries.js");
    deliveryRoutes(app, new Deliveries(db, vault));
  });
  return configs;
}

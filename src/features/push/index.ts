import type { TaskReader } from "../../engine/store/task-reader.js";
import type { PushConfigs } from "../../server/context.js";
import type { Base, Feature } from "../feature.js";
import type { pushFields } from "./config.js";
import { WEBHOOK_JOB, WebhookStore } from "./webhook-store.js";
import { outboxHook, Webhooks } from "./webhooks.js";

/** Push notifications: a task's events, sent to its webhooks. */
export async function pushFeature(
  { config, db, jobs, log, memory, outbound, vault }: Base<typeof pushFields>,
  tasks: TaskReader,
): Promise<Feature & { configs: PushConfigs }> {
  const store = new WebhookStore(db, jobs);
  const configs = new Webhooks(store, tasks, vault, outbound, config.limits);
  const { WebhookSender } = config.serving ? await import("./sender.js") : {};
  return {
    configs,
    hook: outboxHook(store, configs),
    jobs: WebhookSender && {
      [WEBHOOK_JOB]: new WebhookSender({ store, tasks, memory, outbound, vault, settings: config.push, log }),
    },
    apiRoutes: async (app) => (await import("./routes.js")).deliveryRoutes(app, store, vault),
  };
}

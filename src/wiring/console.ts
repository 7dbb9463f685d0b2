import type { Host } from "./host.js";

export async function wireConsole({ routes }: Host): Promise<void> {
  routes.push(
    async (app) => (await import("../server/pages/console.js")).consoleRoutes(app),
    async (app, context) => (await import("../server/pages/agent-page.js")).agentPageRoutes(app, context),
  );
}

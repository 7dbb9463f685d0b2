import type { Host } from "./host.js";

export async function wireConsole(_host: Host): Promise<void> {}

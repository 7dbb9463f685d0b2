import type { Host } from "./host.js";

export async function wireRemote(_host: Host): Promise<void> {}

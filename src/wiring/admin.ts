import type { Host } from "./host.js";

export async function wireAdmin(_host: Host): Promise<void> {}

import type { Host } from "./host.js";

export async function wireBilling(_host: Host): Promise<void> {}

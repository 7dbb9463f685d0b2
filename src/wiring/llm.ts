import type { Host } from "./host.js";

export async function wireLlm(_host: Host): Promise<void> {}

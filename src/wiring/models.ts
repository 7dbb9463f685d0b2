import type { Host } from "./host.js";

export async function wireModels(_host: Host): Promise<void> {}

import type { Host } from "./host.js";

export async function wireBindings(_host: Host): Promise<void> {}

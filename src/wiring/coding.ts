import type { Host } from "./host.js";

export async function wireCoding(_host: Host): Promise<void> {}

import type { Host } from "./host.js";

export async function wireSkills(_host: Host): Promise<void> {}

import { randomUUID } from "node:crypto";
import { afterAll, beforeAll } from "vitest";
import type { ErrandOptions } from "../../src/app.js";
import { listenErrand } from "../support/server.js";
import { contractSkills } from "./skills.js";

export const EXTENSION = "https://example.com/extensions/trace/v1";

/** One server for a file's tests, with gRPC on and three agents: the host's own, `other` and `strict`. */
export function contractServer(options: ErrandOptions = {}) {
  const { skills, ...observed } = contractSkills();
  const server = { ...observed, newKey } as Awaited<ReturnType<typeof listenErrand>> &
    typeof observed & { newKey: typeof newKey };

  async function newKey(settings = {}): Promise<{ id: string; key: string }> {
    return (await server.api("POST", "/keys", { name: randomUUID(), ...settings })).json();
  }

  beforeAll(async () => {
    const outbound = { allow: ["127.0.0.1/32"] };
    const extensions = [{ uri: EXTENSION }];
    Object.assign(
      server,
      await listenErrand({ skills, defaultSkill: "echo", grpcPort: 0, outbound, extensions, ...options }),
    );
    const agent = { kind: "skills", name: "Another", description: "For tests", defaultSkill: "echo" };
    const byId = new Map(Object.entries(skills));
    server.host.registry.set({ ...agent, id: "other", skills: byId });
    server.host.registry.set({
      ...agent,
      id: "strict",
      skills: byId,
      extensions: [{ uri: EXTENSION, required: true }],
    });
  });
  afterAll(() => server.close());
  return server;
}

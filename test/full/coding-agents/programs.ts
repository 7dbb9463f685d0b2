// The four real programs, as .ci/setup/coding-agents.sh installs them, each pointed at a scripted model.

import { once } from "node:events";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { fileURLToPath } from "node:url";
import { onTestFinished, vi } from "vitest";
import { startShop } from "../../features/coding/shop.js";
import { folder } from "../../support/server.js";
import { MODEL_KEY, type Step, startModel } from "./scripted-model.js";

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));

export const PROGRAMS = ["claude", "codex", "gemini", "opencode"] as const;
export type Program = (typeof PROGRAMS)[number];

export const OPENCODE = here(`node_modules/opencode-linux-${process.arch}/bin/opencode`);

/** It has the four programs, and Node 22 as `node`. */
export const PATH = [here("node_modules/.bin"), join(OPENCODE, ".."), process.env.PATH].join(":");

const OPENCODE_OFF = [
  "AUTOUPDATE",
  "MODELS_FETCH",
  "DEFAULT_PLUGINS",
  "LSP_DOWNLOAD",
  "CLAUDE_CODE",
  "EXTERNAL_SKILLS",
];

/** Telemetry and updates are off, and the model is at `url`. None of it says anything of permissions. */
const SETTINGS = {
  claude: (url: string) => ({
    model: "claude-sonnet-4-5",
    env: {
      ANTHROPIC_API_KEY: MODEL_KEY,
      ANTHROPIC_BASE_URL: url,
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      DISABLE_AUTOUPDATER: "1",
    },
  }),
  codex: (url: string) => ({
    model: "gpt-5.5",
    env: {
      OPENAI_API_KEY: MODEL_KEY,
      OPENAI_BASE_URL: `${url}/v1`,
      CODEX_CONFIG: JSON.stringify({ analytics: { enabled: false }, check_for_update_on_startup: false }),
    },
  }),
  gemini: (url: string) => ({
    model: "gemini-2.5-pro",
    env: { GEMINI_API_KEY: MODEL_KEY, GOOGLE_GEMINI_BASE_URL: url, GEMINI_TELEMETRY_ENABLED: "false" },
  }),
  opencode: (url: string) => ({
    model: "mock/m",
    env: {
      npm_config_offline: "true",
      OPENCODE_PURE: "1",
      ...Object.fromEntries(OPENCODE_OFF.map((name) => [`OPENCODE_DISABLE_${name}`, "1"])),
      OPENCODE_CONFIG_CONTENT: JSON.stringify({
        share: "disabled",
        snapshot: false,
        agent: { title: { disable: true } },
        enabled_providers: ["mock"],
        provider: {
          mock: {
            npm: "@ai-sdk/openai-compatible",
            options: { baseURL: `${url}/v1`, apiKey: MODEL_KEY },
            models: {
              m: {
                tool_call: true,
                modalities: { input: ["text", "image"], output: ["text"] },
                limit: { context: 100_000, output: 4000 },
                cost: { input: 1, output: 2 },
              },
            },
          },
        },
      }),
    },
  }),
};

/** The settings of a provider with this preset. */
export const providerOf = (preset: Program, modelUrl: string) => ({ preset, ...SETTINGS[preset](modelUrl) });

export const GEMINI_QUIET = { privacy: { usageStatisticsEnabled: false }, general: { enableAutoUpdate: false } };

/** What a home folder needs for the programs to stay off the network. */
export const QUIET_HOME = {
  ".codex/config.toml":
    "check_for_update_on_startup = false\n[analytics]\nenabled = false\n[features]\nplugins = false\n",
  ".gemini/settings.json": JSON.stringify(GEMINI_QUIET),
  // With these opencode takes its plugin package for installed.
  ".config/opencode/node_modules/.keep": "",
  ".config/opencode/package-lock.json": JSON.stringify({
    packages: { "": { dependencies: { "@opencode-ai/plugin": "*" } } },
  }),
};

/** A wrapper under which this port of loopback is all that the network holds. It hides no file and no process. */
export async function offline(port: number) {
  const socket = join(folder(), "model");
  const relay = createServer((inner) => pipeline(inner, connect(port, "127.0.0.1"), inner, () => {}));
  await once(relay.listen(socket), "listening");
  onTestFinished(() => void relay.close());
  return ["bwrap", "--dev-bind", "/", "/", "--unshare-net", process.execPath, here("bridge.mjs"), String(port), socket];
}

/** A server whose coding agent is this program. `home` has files for the operator's home folder. */
export async function startProgram(program: Program, script: Step[], { home = {}, server = {}, ...settings } = {}) {
  const model = await startModel(script);
  const shop = await startShop([], {
    providers: { main: providerOf(program, model.url) },
    sandbox: await offline(model.port),
    server: { env: { PATH, HOME: folder({ ...QUIET_HOME, ...home }) }, ...server },
    ...settings,
  });
  // A program that still waits for an answer writes to its home folder as it ends, so that must outlast it.
  onTestFinished(async () => {
    await shop.server.close();
    await vi.waitUntil(() => shop.worktrees().length === 0, { timeout: 30_000 });
  });
  return { ...shop, model };
}

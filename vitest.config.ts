import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const source = (path: string): string => fileURLToPath(new URL(`src/${path}`, import.meta.url));

export default defineConfig({
  resolve: {
    alias: [
      { find: /^errand-a2a$/, replacement: source("index.ts") },
      { find: /^errand-a2a\/client$/, replacement: source("client/index.ts") },
      { find: /^errand-a2a\/testing$/, replacement: source("testing/index.ts") },
    ],
  },
  test: {
    globalSetup: "test/support/build.ts",
    // Importing the server takes longer than most files' tests, so a worker does it once for all of its files.
    isolate: false,
    experimental: { fsModuleCache: true },
    // The tests often wait for timers, processes and the disk, so two cores have room for three files.
    maxWorkers: Math.max(3, availableParallelism() - 1),
    testTimeout: 60_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 20_000, interval: 25 } },
    projects: [
      {
        extends: true,
        test: {
          name: "quick",
          include: ["{test,examples}/**/*.test.ts"],
          exclude: ["test/{full,live}/**", "**/node_modules/**"],
        },
      },
      {
        extends: true,
        test: {
          name: "full",
          include: ["test/full/**/*.test.ts"],
          globalSetup: "test/full/console/build.ts",
          testTimeout: 600_000,
        },
      },
      { extends: true, test: { name: "live", include: ["test/live/**/*.test.ts"], testTimeout: 300_000 } },
    ],
  },
});

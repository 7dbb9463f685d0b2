import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

const source = (path: string): string => fileURLToPath(new URL(`src/${path}`, import.meta.url));

/** Files that take far longer than their size suggests. */
const LONG = /test\/(engine|features\/remote\/long-|full\/(postgres|package|memory|guard|chaos|large-|sick-))/;

/** Without the times of an earlier run, Vitest goes by size, and would end with a long file running alone. */
class LongFilesEarly extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const sorted = await super.sort(files);
    const [long, others] = [true, false].map((is) => sorted.filter(({ moduleId }) => LONG.test(moduleId) === is));
    // Many of them mostly wait, so they are mixed with others.
    return [...long.flatMap((file) => [file, ...others.splice(0, 1)]), ...others];
  }
}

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
    // The tests often wait for timers, processes and the disk, so two cores have room for four files.
    maxWorkers: Math.max(4, availableParallelism() - 1),
    sequence: { sequencer: LongFilesEarly },
    testTimeout: 60_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 20_000, interval: 40 } },
    projects: [
      {
        extends: true,
        test: {
          name: "quick",
          include: ["{test,examples}/**/*.test.ts"],
          exclude: ["test/{full,live}/**", "**/*.slow.test.ts", "**/node_modules/**"],
        },
      },
      { extends: true, test: { name: "slow", include: ["test/**/*.slow.test.ts"], exclude: ["test/full/**"] } },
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

import { execFileSync } from "node:child_process";
import { existsSync, rmSync } from "node:fs";
import { resolve } from "node:path";
import type { TestProject } from "vitest/node";

/** Compiles src/ for the tests that start real processes, into a folder that no other test run shares. */
export default function build(project: TestProject) {
  const folder = resolve(`.build-${process.pid}`);
  project.provide("build", folder);
  if (existsSync(folder)) return;
  execFileSync("node_modules/.bin/tsc", ["--noCheck", "--declaration", "false", "--outDir", folder], {
    stdio: "inherit",
  });
  return () => rmSync(folder, { recursive: true, force: true });
}

import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import * as esbuild from "esbuild";
import type { TestProject } from "vitest/node";

/** Packages that take long to load. Not one that reads its own files, or CommonJS that is loaded with `import()`. */
const BUNDLED = /^(zod|fastify|fastify-type-provider-zod|pino|commander|pg|jose|uuid|ai|@ai-sdk)(\/|$)/;

/**
 * The same command line in a few files. It starts in two thirds of the time, and the tests start it many hundreds of
 * times. test/full/package runs it as it ships.
 */
async function bundle(folder: string) {
  const isOwn = (path: string) => path.startsWith(folder);
  const setup: esbuild.Plugin["setup"] = ({ onResolve, onLoad }) => {
    onResolve({ filter: /^[^./]/ }, ({ path, importer }) =>
      isOwn(importer) && !BUNDLED.test(path) ? { external: true } : undefined,
    );
    // A module goes on finding workers and other files from its own place.
    onLoad({ filter: /\.build-\d+/ }, ({ path }) => ({
      contents: readFileSync(path, "utf8").replaceAll("import.meta.url", JSON.stringify(pathToFileURL(path))),
    }));
  };
  await esbuild.build({
    entryPoints: [join(folder, "cli/main.js")],
    outdir: join(folder, "bundle"),
    bundle: true,
    splitting: true,
    format: "esm",
    platform: "node",
    banner: { js: 'const require = process.getBuiltinModule("module").createRequire(import.meta.url);' },
    plugins: [{ name: "errand", setup }],
  });
}

/** Compiles src/ for the tests that start real processes, into a folder that no other test run shares. */
export default async function build(project: TestProject) {
  const folder = resolve(`.build-${process.pid}`);
  project.provide("build", folder);
  if (existsSync(folder)) return;
  execFileSync("node_modules/.bin/tsc", ["--noCheck", "--declaration", "false", "--outDir", folder], {
    stdio: "inherit",
  });
  await bundle(folder);
  return () => rmSync(folder, { recursive: true, force: true });
}

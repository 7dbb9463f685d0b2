#!/usr/bin/env node
import * as nodeModule from "node:module";
import { remark } from "./output.js";

// From Node 22 on. Most of a start is spent on compiling modules.
(nodeModule as { enableCompileCache?(): unknown }).enableCompileCache?.();

const asked = process.argv[2];

process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  // `errand keys list | head -1` is no failure, and a server outlasts the reader of its skills' console.log.
  if (asked !== "serve") process.exit(error.code === "EPIPE" ? 0 : 1);
});

try {
  const { createProgram } = await import("./program.js");
  const program = await createProgram(asked);
  await program.parseAsync();
} catch (error) {
  remark(`error: ${error instanceof Error ? error.message : error}`);
  // At once, since a skill file that did load may have left a timer running.
  process.exit(1);
}

// Runs inside a network namespace that has only loopback. It leads one port to a Unix socket, and runs a command.

import { spawn } from "node:child_process";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";

const [port, socket, program, ...args] = process.argv.slice(2);

createServer((inner) => pipeline(inner, connect(socket), inner, () => {})).listen(Number(port), "127.0.0.1", () => {
  spawn(program, args, { stdio: "inherit" }).on("exit", (code) => process.exit(code ?? 1));
});

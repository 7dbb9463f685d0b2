import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { inject, onTestFinished } from "vitest";
import { ADMIN_KEY, SECRET, wire } from "./server.js";

interface Options {
  cwd: string;
  env?: Record<string, string | undefined>;
  input?: string;
  /** A command that becomes the process, such as one that sets a limit first. */
  through?: string[];
}

/** The real command line in a process of its own, killed when the test ends. */
export function spawnErrand(args: string[], { cwd, env, through = [] }: Options) {
  const [program, ...rest] = [...through, process.execPath, join(inject("build"), "bundle/main.js"), ...args];
  const child = spawn(program, rest, {
    cwd,
    env: { PATH: process.env.PATH, HOME: cwd, ...env },
  });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  const exited = once(child, "close").then(([code]) => ({ code: code as number | null, ...output }));
  const kill = (signal: NodeJS.Signals = "SIGKILL") => {
    child.kill(signal);
    return exited;
  };
  onTestFinished(async () => void (await kill()));
  return { child, output, exited, kill };
}

export function runErrand(args: string[], options: Options) {
  const { child, exited } = spawnErrand(args, options);
  child.stdin.end(options.input);
  return exited;
}

/** `errand serve` on a free port, with an admin key, once it answers. */
export async function serveErrand(args: string[], { env, ...options }: Options) {
  const server = spawnErrand(["serve", "--port", "0", "--json", ...args], {
    ...options,
    env: { ERRAND_API_KEY: ADMIN_KEY, ERRAND_SECRET: SECRET, ...env },
  });
  const failed = server.exited.then(({ stderr }) => Promise.reject(new Error(`errand serve ended: ${stderr}`)));
  await Promise.race([once(server.child.stdout, "data"), failed]);
  const { url, grpc } = JSON.parse(server.output.stdout);
  const agent = (id?: string, key?: string | null) => wire(id ? `${url}/a2a/${id}` : `${url}/a2a`, key);
  return { ...server, ...agent(), url: url as string, grpc: grpc as string | undefined, agent };
}

import { spawn } from "node:child_process";
import { once } from "node:events";
import { vi } from "vitest";

const PROMPT = /\0(\d+) (.*)\0$/;

/** Waits until `check` stops throwing. Only a machine that is very busy needs most of this time. */
export const until = <T>(check: () => T | Promise<T>, timeout = 120_000) =>
  vi.waitFor(check, { timeout, interval: 50 });

/** A shell as a reader has it: its variables and its folder last, and stdout and stderr share one screen. */
export class Terminal {
  readonly #shell;
  readonly #closed;
  #screen = "";

  constructor(cwd: string, env: NodeJS.ProcessEnv) {
    // In a process group of its own, which is what a terminal sends Ctrl-C to.
    this.#shell = spawn("bash", [], { cwd, env, detached: true, stdio: ["pipe", "pipe", "inherit"] });
    this.#closed = once(this.#shell, "close");
    this.#shell.stdout.setEncoding("utf8").on("data", (text) => {
      this.#screen += text;
    });
    this.#shell.stdin.write("exec 2>&1; trap : INT\n");
  }

  /** What the latest command has printed so far. */
  get output() {
    return this.#screen.replace(PROMPT, "");
  }

  type(command: string) {
    this.#screen = "";
    this.#shell.stdin.write(`{ ${command}\n} </dev/null; printf '\\0%s %s\\0' $? "$PWD"\n`);
  }

  async finished(timeout?: number) {
    const [, code, cwd] = await until(() => {
      const prompt = PROMPT.exec(this.#screen);
      if (!prompt) throw new Error(`The command has not ended. It has printed:\n${this.#screen}`);
      return prompt;
    }, timeout);
    return { code: Number(code), cwd, output: this.output };
  }

  pressCtrlC() {
    process.kill(-this.#shell.pid, "SIGINT");
  }

  async close() {
    process.kill(-this.#shell.pid, "SIGKILL");
    await this.#closed;
  }
}

import { type ChildProcessByStdio, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import type { Readable, Writable } from "node:stream";
import type { Environment } from "./git.js";

/** Has `ps` show environments too, in a form that procps and BSD share. */
export const PS_FORMAT: readonly string[] = "eww -o pid= -o ppid= -o pgid= -o stat= -o command=".split(" ");

const MARK = "ERRAND_WORKTREE_ID";

// A process belongs to the tree if it is in the command's process group, has the mark in its environment, was
// found a moment ago, or descends from such a one. Agents start commands in groups of their own, and a daemon
// loses its parent too, so no one of these would do alone.
const SCRIPT = `
id=$1 folder=$2 group= found=
trap '' HUP INT TERM PIPE

members() {
  ps ax${PS_FORMAT.join(" ")} | awk -v id="$id" -v group="$group" -v found=" $found " '
    $4 ~ /^Z/ { next }
    { parent[$1] = $2 }
    (group != "" && $3 == group) || index($0, "${MARK}=" id) || index(found, " " $1 " ") { tree[$1] }
    END {
      do {
        grew = 0
        for (pid in parent) if (!(pid in tree) && (parent[pid] in tree)) { tree[pid]; grew = 1 }
      } while (grew)
      for (pid in tree) printf "%s ", pid
    }'
}

end_tree() {
  round=0
  while found=$(members); [ -n "$found" ] && [ $round -lt 100 ]; do
    if [ $round -eq 0 ]; then kill -TERM $found; elif [ $round -ge 10 ]; then kill -KILL $found; fi
    round=$((round + 1))
    sleep 0.1
  done
  group= found= busy=
}

busy=
while read -r order; do
  case $order in
    start) busy=1 ;;
    end) end_tree; echo ended ;;
    *) group=$order ;;
  esac
done
[ -z "$busy" ] || end_tree
rm -rf -- "$folder" || { chmod -R u+rwx "$folder"; sleep 1; rm -rf -- "$folder"; }
`;

/**
 * A small shell process that ends a worktree's processes and removes its folder when its input closes. The
 * kernel closes that input when the server dies, so a `kill -9` cleans up just as a cancel does.
 */
export class Watchdog {
  readonly #id = randomUUID();
  readonly #shell: ChildProcessByStdio<Writable, Readable, null>;
  readonly #closed: Promise<unknown>;

  constructor(folder: string, env: Environment) {
    // Detached, so that a signal to the server's process group misses it.
    this.#shell = spawn("/bin/sh", ["-c", SCRIPT, "errand-watchdog", this.#id, folder], {
      cwd: "/",
      env,
      detached: true,
      stdio: ["pipe", "pipe", "ignore"],
    });
    this.#closed = once(this.#shell, "close").catch(() => {});
    this.#shell.stdin.on("error", () => {});
    this.#shell.stdout.resume();
  }

  /** Watches the tree of the detached process that `start` spawns with `mark` in its environment. One at a time. */
  watch<Child extends { pid?: number }>(start: (mark: Environment) => Child): Child {
    this.#shell.stdin.write("start\n");
    const child = start({ [MARK]: this.#id });
    if (child.pid) this.#shell.stdin.write(`${child.pid}\n`);
    return child;
  }

  /** Sends the tree SIGTERM, and SIGKILL after about a second. Resolves once it is gone. */
  async endTree(): Promise<void> {
    this.#shell.stdin.write("end\n");
    await Promise.race([once(this.#shell.stdout, "data"), this.#closed]);
  }

  async close(): Promise<void> {
    this.#shell.stdin.end();
    await this.#closed;
  }
}

import { type ChildProcessByStdio, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import type { Readable, Writable } from "node:stream";
import type { Environment } from "./git.js";

const LINUX = process.platform === "linux";

export const WATCHDOG_PROGRAMS: readonly string[] = ["awk", LINUX ? "grep" : "ps", "rm", "sleep"];

const MARK = "ERRAND_WORKTREE_ID";

// Each prints a line for every process: its id, state, parent and group, and 1 if it has the mark.
// Linux has no ps unless procps is installed. A name in /proc may hold brackets and line breaks, so the id is taken
// from the file's path, and the other fields from behind the last bracket.
const FROM_PROC = `
  { grep -alF "${MARK}=$id" /proc/[0-9]*/environ; grep -aHF ') ' /proc/[0-9]*/stat; } | awk '
    { split($0, path, "/"); pid = path[3] }
    path[4] == "environ" { marked[pid] = 1; next }
    { sub(/.*[)] /, ""); last[pid] = $1 " " $2 " " $3 }
    END { for (pid in last) print pid, last[pid], marked[pid] }'`;
const FROM_PS = `
  ps axeww -o pid= -o stat= -o ppid= -o pgid= -o command= |
    awk -v id="$id" '{ print $1, $2, $3, $4, (index($0, "${MARK}=" id) > 0) }'`;

// A process belongs to the tree if it is in the command's process group, has the mark in its environment, was
// found a moment ago, or descends from such a one. Agents start commands in groups of their own, and a daemon
// loses its parent too, so no one of these would do alone.
const SCRIPT = `
id=$1 folder=$2 group= found=
export LC_ALL=C
trap '' HUP INT TERM PIPE

processes() {${LINUX ? FROM_PROC : FROM_PS}
}

members() {
  processes | awk -v group="$group" -v found=" $found " '
    $2 ~ /^[ZX]/ { next }
    { parent[$1] = $3 }
    (group != "" && $4 == group) || $5 == 1 || index(found, " " $1 " ") { tree[$1] }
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

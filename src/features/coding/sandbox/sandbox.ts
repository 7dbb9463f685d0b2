// What stands between Errand and the programs that it runs in a worktree.
//
// Code outside the sandbox must not follow a path that an agent can change. So no mount starts or ends in a worktree
// or its home, and git gets an index of its own, never reads the worktree's `.git` and runs no filter on its files.

import type { Environment } from "../git.js";

/** A worktree on this machine. */
export interface Site {
  /** Goes with the worktree. No sandbox shows it, so Errand's own files in it can be trusted. */
  folder: string;
  /** The checkout, inside `folder`. */
  dir: string;
  /** The workspace's objects, which the checkout borrows. */
  objects: string;
}

export interface Invocation {
  argv: string[];
  env: Environment;
  cwd: string;
}

export interface Sandbox {
  /** Whether git, outside, may run the operator's filters on a worktree's files. */
  readonly allowsFilters: boolean;
  wrap(site: Site, argv: string[], env: Environment): Promise<Invocation>;
}

/** The operator's own command before each program. An empty one is no sandbox. */
export function wrapperSandbox(wrapper: readonly string[]): Sandbox {
  return {
    allowsFilters: true,
    async wrap({ dir, objects }, argv, env) {
      const words = wrapper.map((word) =>
        word.replaceAll("{worktree}", () => dir).replaceAll("{objects}", () => objects),
      );
      return { argv: [...words, ...argv], env, cwd: dir };
    },
  };
}

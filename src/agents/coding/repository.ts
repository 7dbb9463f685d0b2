import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { SkillError } from "../../engine/skill-error.js";
import { type Environment, type GitOptions, type GitOutput, git } from "./git.js";

const AUTHOR = { GIT_AUTHOR_NAME: "Errand", GIT_AUTHOR_EMAIL: "errand@localhost" };
const COMMITTER = { GIT_COMMITTER_NAME: "Errand", GIT_COMMITTER_EMAIL: "errand@localhost" };
const GITLINK = "160000 ";

/** A folder of files and an index for it, neither of which the user's checkout knows of. */
export interface Files {
  dir: string;
  index: string;
  signal?: AbortSignal;
}

interface Layout {
  /** The folder that the config names. */
  path: string;
  /** Holds the objects and the branches. */
  commonDir: string;
  /** The top of the user's checkout, unless the repository is bare. */
  checkout: string | undefined;
  objectFormat: string;
}

const fields = (text: string): string[] => text.split("\0").filter(Boolean);

/**
 * The user's repository. It is only ever given new objects and branches under `errand/`: every command here is
 * plumbing with an index of its own, so the user's files, index, HEAD, config and hooks play no part.
 */
export class Repository {
  private constructor(
    readonly layout: Layout,
    readonly env: Environment,
  ) {}

  static async open(path: string, env: Environment): Promise<Repository> {
    const asked = ["--git-common-dir", "--show-object-format", "--is-inside-work-tree", "--show-cdup"];
    const { text } = await git(["rev-parse", "--path-format=absolute", ...asked], { cwd: path, env });
    const [commonDir = "", objectFormat = "", inside, up] = text.split("\n");
    // Git looks upwards, and would take a mistyped folder for the repository around it.
    if (up) throw new Error(`It is a folder inside the repository at ${join(path, up)}. Name that one.`);
    return new Repository({ path, commonDir, objectFormat, checkout: inside === "true" ? path : undefined }, env);
  }

  /** The commit that a branch, tag or commit id names. */
  async resolve(name: string): Promise<string | undefined> {
    const { text } = await this.#git(["cat-file", "--batch-check"], { input: `${name}^{commit}\n` });
    return /^([0-9a-f]+) commit \d+\n$/.exec(text)?.[1];
  }

  async mergeBase(one: string, other: string): Promise<string | undefined> {
    return (await this.#line(["merge-base", one, other], { accept: [1] })) || undefined;
  }

  async changedFiles(from: string, to: string): Promise<string[]> {
    return fields((await this.#git(["diff-tree", "-r", "-z", "--name-only", from, to])).text);
  }

  diff(from: string, to: string, { limit, binary }: { limit: number; binary: boolean }): Promise<GitOutput> {
    return this.#git(["diff-tree", "-r", "-p", "-M", ...(binary ? ["--binary"] : []), from, to], { limit });
  }

  commit(tree: string, parents: string[], message: string): Promise<string> {
    const args = ["commit-tree", "--no-gpg-sign", ...parents.flatMap((parent) => ["-p", parent]), tree];
    return this.#line(args, { input: `${message.replaceAll("\0", "")}\n`, env: { ...AUTHOR, ...COMMITTER } });
  }

  /** The merged tree, which has conflict markers in the files that it names. */
  async merge(ours: string, theirs: string): Promise<{ tree: string; clean: boolean; conflicts: string[] }> {
    const args = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs];
    const { text, code } = await this.#git(args, { accept: [1] });
    const [tree, ...conflicts] = fields(text);
    if (!tree) throw new SkillError(`git could not merge ${theirs} into ${ours}.`);
    return { tree, clean: code === 0, conflicts };
  }

  /** The files that still hold a marker from the merge of these two, which labels its markers with their ids. */
  async unresolved(commit: string, ours: string, theirs: string): Promise<string[]> {
    const args = ["grep", "-l", "-z", "-E", "--no-color", "-e", `^(<+ ${ours}|>+ ${theirs})`, commit];
    return fields((await this.#git(args, { accept: [1] })).text).map((name) => name.slice(commit.length + 1));
  }

  async checkOut(commit: string, files: Files): Promise<void> {
    await this.#git(["read-tree", "--reset", "-u", commit], this.#at(files));
  }

  /** Stores the files that are not ignored, and gives their tree. */
  async writeTree(files: Files): Promise<string> {
    const at = this.#at(files);
    // `add` would run git inside a submodule's folder, under a config that the agent may have written.
    const submodules = fields((await this.#git(["ls-files", "--stage", "-z"], at)).text)
      .filter((entry) => entry.startsWith(GITLINK))
      .map((entry) => `:(exclude,literal)${entry.slice(entry.indexOf("\t") + 1)}`);
    const input = [".", ...submodules].join("\0");
    await this.#git(["add", "--all", "--pathspec-from-file=-", "--pathspec-file-nul"], { ...at, input });
    return this.#line(["write-tree"], at);
  }

  /** A commit on no branch, of the user's checkout with its uncommitted changes. */
  snapshot(dir: string, head: string): Promise<string> {
    return this.#derive(head, "Uncommitted changes", (index) => this.writeTree({ dir, index }));
  }

  /** A commit on no branch, of `base` with the patch applied. */
  apply(patch: string, base: string): Promise<string> {
    return this.#derive(base, "A patch under review", async (index) => {
      const env = { GIT_INDEX_FILE: index };
      await this.#git(["apply", "--cached", "--whitespace=nowarn", "-"], { env, input: patch });
      return this.#line(["write-tree"], { env });
    });
  }

  /**
   * Moves a branch from `from` (undefined for a new one) to `to` (undefined to delete it). Gives false, and
   * leaves it alone, if someone has moved it meanwhile or has it checked out. It is safe to repeat.
   */
  async moveBranch(branch: string, from: string | undefined, to: string | undefined): Promise<boolean> {
    const ref = `refs/heads/${branch}`;
    const found = await this.#line(["for-each-ref", "--format=%(objectname)%00%(worktreepath)", ref]);
    const [tip, checkedOutAt] = fields(found);
    if (tip === to) return true;
    if (tip !== from || checkedOutAt) return false;
    await this.#git(["update-ref", "--no-deref", ...(to ? [ref, to] : ["-d", ref]), from ?? ""]);
    return true;
  }

  async #derive(parent: string, message: string, change: (index: string) => Promise<string>): Promise<string> {
    const scratch = await mkdtemp(join(tmpdir(), "errand-index-"));
    try {
      const index = join(scratch, "index");
      await this.#git(["read-tree", parent], { env: { GIT_INDEX_FILE: index } });
      return await this.commit(await change(index), [parent], message);
    } finally {
      await rm(scratch, { recursive: true, force: true });
    }
  }

  /** With GIT_DIR given, git never looks at the `.git` in `dir`, which is the agent's to change. */
  #at({ dir, index, signal }: Files): Partial<GitOptions> {
    return { cwd: dir, signal, env: { GIT_DIR: this.layout.commonDir, GIT_WORK_TREE: dir, GIT_INDEX_FILE: index } };
  }

  #git(args: string[], options: Partial<GitOptions> = {}): Promise<GitOutput> {
    return git(args, { cwd: this.layout.path, ...options, env: { ...this.env, ...options.env } });
  }

  async #line(args: string[], options?: Partial<GitOptions>): Promise<string> {
    return (await this.#git(args, options)).text.trim();
  }
}

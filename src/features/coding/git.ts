// Git on this machine: running it, a workspace's repository, trees made from folders, and diffs.

import { isUtf8 } from "node:buffer";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cp, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, posix } from "node:path";
import type { Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { SkillError } from "../../agents/skill.js";

export type Environment = Readonly<Record<string, string>>;

interface GitOptions {
  cwd: string;
  env: Environment;
  /** The only way in for a caller's text, which is never an argument. */
  input?: string | AsyncIterable<Buffer>;
  /** Takes what git prints, in place of the result's `text`. */
  output?: Writable;
  /** Of the input and the output. */
  encoding?: "utf8" | "latin1";
  /** Git's own, as `name=value`. */
  settings?: string[];
  /** Exit codes beside 0 that are an answer, not a failure. */
  accept?: number[];
  /** Git is stopped once it has printed this many bytes. */
  limit?: number;
  signal?: AbortSignal;
}

interface GitOutput {
  text: string;
  code: number;
  truncated: boolean;
}

/** Whatever the user's config says, git runs no hook or monitor for us, and keeps no state beside the index. */
const SETTINGS = [
  // A commit must be on disk before the step that names it is.
  "core.fsync=objects,reference",
  "core.hooksPath=/dev/null",
  "core.fsmonitor=false",
  "core.sparseCheckout=false",
  "core.splitIndex=false",
  "core.untrackedCache=false",
  "submodule.recurse=false",
  // These would have an agent's edits overlooked, refused or garbled.
  "core.ignoreStat=false",
  "core.safecrlf=false",
  "core.quotePath=true",
  "i18n.commitEncoding=UTF-8",
];

const STDERR_CHARACTERS = 2000;

/** The items of a list that git printed with `-z`. */
const fields = (text: string): string[] => text.split("\0").filter(Boolean);

/** Git's settings as the variables that give them to it. */
export function asVariables(settings: [name: string, value: string][]): Environment {
  const pairs = settings.flatMap(([name, value], at) => [
    [`GIT_CONFIG_KEY_${at}`, name],
    [`GIT_CONFIG_VALUE_${at}`, value],
  ]);
  return { ...Object.fromEntries(pairs), GIT_CONFIG_COUNT: String(settings.length) };
}

export async function git(args: string[], options: GitOptions): Promise<GitOutput> {
  const {
    cwd,
    env,
    input = "",
    output,
    signal,
    encoding = "utf8",
    accept = [],
    limit = Number.POSITIVE_INFINITY,
  } = options;
  const settings = [...SETTINGS, ...(options.settings ?? [])].flatMap((setting) => ["-c", setting]);
  // Detached, so that Ctrl-C on the server does not fail a task that the next start could finish.
  const child = spawn("git", [...settings, ...args], {
    cwd,
    signal,
    detached: true,
    env: { ...env, LC_ALL: "C", GIT_TERMINAL_PROMPT: "0" },
  });
  const chunks: Buffer[] = [];
  let size = 0;
  let stderr = "";
  const collect = (chunk: Buffer): void => {
    chunks.push(chunk);
    size += chunk.length;
    if (size > limit) child.stdout.destroy();
  };
  if (!output) child.stdout.on("data", collect);
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    stderr = (stderr + text).slice(-STDERR_CHARACTERS);
  });
  // Git may end without reading its input, and its exit code then says why.
  child.stdin.on("error", () => {});
  if (typeof input === "string") child.stdin.end(input, encoding);
  else pipeline(input, child.stdin).catch(() => {});
  const [[code]] = await Promise.all([once(child, "close"), output && pipeline(child.stdout, output)]);
  const truncated = size > limit;
  if (code !== 0 && !truncated && !accept.includes(code)) {
    throw new SkillError(`git ${args[0]} failed: ${stderr.trim() || `exit code ${code}`}`);
  }
  return { text: Buffer.concat(chunks, Math.min(size, limit)).toString(encoding), code, truncated };
}

const AUTHOR = { GIT_AUTHOR_NAME: "Errand", GIT_AUTHOR_EMAIL: "errand@localhost" };
const COMMITTER = { GIT_COMMITTER_NAME: "Errand", GIT_COMMITTER_EMAIL: "errand@localhost" };

interface Layout {
  /** The folder that the config names. */
  path: string;
  /** Holds the objects and the branches. */
  commonDir: string;
  /** Holds the checkout's HEAD and index. */
  gitDir: string;
  bare: boolean;
  objectFormat: string;
}

/**
 * The user's repository, or Errand's own clone. The user's is only ever given new objects and branches under `errand/`: no command here
 * writes to the user's files, index, HEAD or config, or runs a hook.
 */
export class Repository {
  private constructor(
    readonly layout: Layout,
    readonly env: Environment,
  ) {}

  static async open(path: string, env: Environment): Promise<Repository> {
    const asked = ["--git-common-dir", "--git-dir", "--show-object-format", "--is-inside-work-tree", "--show-cdup"];
    const { text } = await git(["rev-parse", "--path-format=absolute", ...asked], { cwd: path, env });
    const [commonDir = "", gitDir = "", objectFormat = "", inside, up] = text.split("\n");
    // Git looks upwards, and would take a mistyped folder for the repository around it.
    if (up) throw new Error(`It is a folder inside the repository at ${join(path, up)}. Name that one.`);
    return new Repository({ path, commonDir, gitDir, objectFormat, bare: inside !== "true" }, env);
  }

  /** The same repository, for which git runs none of the configured filters, whatever a `.gitattributes` asks for. */
  async withoutFilters(): Promise<Repository> {
    const { text } = await this.git(["config", "-z", "--name-only", "--get-regexp", "^filter[.]"], { accept: [1] });
    // As variables, since `-c` cannot name a filter that has a `=` in its name. An empty value also means false.
    const emptied = asVariables(fields(text).map((name) => [name, ""]));
    return new Repository(this.layout, { ...this.env, ...emptied });
  }

  /** The commit that a branch, tag or commit id names. */
  async resolve(name: string): Promise<string | undefined> {
    const { text } = await this.git(["cat-file", "--batch-check"], { input: `${name}^{commit}\n` });
    return /^([0-9a-f]+) commit \d+\n$/.exec(text)?.[1];
  }

  async hasPath(commit: string, path: string): Promise<boolean> {
    const { text } = await this.git(["cat-file", "--batch-check"], {
      input: `${commit}:${posix.join("/", path).slice(1)}\n`,
    });
    return /^[0-9a-f]+ \w+ \d+\n$/.test(text);
  }

  async mergeBase(one: string, other: string): Promise<string | undefined> {
    return (await this.line(["merge-base", one, other], { accept: [1] })) || undefined;
  }

  async changedFiles(from: string, to: string): Promise<string[]> {
    return fields((await this.git(["diff-tree", "-r", "-z", "--name-only", from, to])).text);
  }

  /** Undefined if the commit has no such file. One that is too large to count has any line. */
  async countLines(commit: string, file: string): Promise<number | undefined> {
    if (/^\.\.?(\/|$)|\p{Cc}/u.test(file)) return undefined;
    const { text, truncated } = await this.git(["cat-file", "--batch"], {
      input: `${commit}:${file}\n`,
      limit: PATCH_BYTES,
    });
    if (!/^\w+ blob \d+\n/.test(text)) return undefined;
    // Git puts a line before the file and a line break after it.
    return truncated ? Number.POSITIVE_INFINITY : text.replace(/\n\n?$/, "").split("\n").length - 1;
  }

  commit(tree: string, parents: string[], message: string): Promise<string> {
    const args = ["commit-tree", "--no-gpg-sign", ...parents.flatMap((parent) => ["-p", parent]), tree];
    return this.line(args, { input: `${message.replaceAll("\0", "")}\n`, env: { ...AUTHOR, ...COMMITTER } });
  }

  /** The merged tree, which has conflict markers in the files that it names. */
  async merge(ours: string, theirs: string): Promise<{ tree: string; clean: boolean; conflicts: string[] }> {
    const args = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs];
    const { text, code } = await this.git(args, { accept: [1] });
    const [tree, ...conflicts] = fields(text);
    if (!tree) throw new SkillError(`git could not merge ${theirs} into ${ours}.`);
    return { tree, clean: code === 0, conflicts };
  }

  /** The files that still hold a marker from the merge of these two, which labels its markers with their ids. */
  async unresolved(commit: string, ours: string, theirs: string): Promise<string[]> {
    const args = ["grep", "-l", "-z", "-E", "--no-color", "-e", `^(<+ ${ours}|>+ ${theirs})`, commit];
    return fields((await this.git(args, { accept: [1] })).text).map((name) => name.slice(commit.length + 1));
  }

  /**
   * Moves a branch from `from` (undefined for a new one) to `to` (undefined to delete it). Gives false, and
   * leaves it alone, if someone has moved it meanwhile or has it checked out. It is safe to repeat.
   */
  async moveBranch(branch: string, from: string | undefined, to: string | undefined): Promise<boolean> {
    const ref = `refs/heads/${branch}`;
    const found = await this.line(["for-each-ref", "--format=%(objectname)%00%(worktreepath)", ref]);
    const [tip, checkedOutAt] = fields(found);
    if (tip === to) return true;
    if (tip !== from || checkedOutAt) return false;
    await this.git(["update-ref", "--no-deref", ...(to ? [ref, to] : ["-d", ref]), from ?? ""]);
    return true;
  }

  git(args: string[], options: Partial<GitOptions> = {}): Promise<GitOutput> {
    return git(args, { cwd: this.layout.path, ...options, env: { ...this.env, ...options.env } });
  }

  async line(args: string[], options?: Partial<GitOptions>): Promise<string> {
    return (await this.git(args, options)).text.trim();
  }
}

/** Names go from one git command to the next byte for byte, since they need not be UTF-8. */
const BYTES = { encoding: "latin1" } as const;

/** A folder's files and an index of Errand's own, from which trees are made in the user's repository. */
export class Staging {
  readonly #at: Partial<GitOptions>;

  constructor(
    private readonly repository: Repository,
    readonly dir: string,
    readonly index: string,
    signal?: AbortSignal,
  ) {
    // With GIT_DIR given, git never looks at the `.git` in `dir`, which is the agent's to change.
    const env = { GIT_DIR: repository.layout.gitDir, GIT_WORK_TREE: dir, GIT_INDEX_FILE: index };
    this.#at = { ...BYTES, cwd: dir, signal, env };
  }

  async checkOut(commit: string): Promise<void> {
    await this.#git(["read-tree", "--reset", "-u", commit]);
  }

  /** Stores the files that are not ignored, but for those in submodules and in `nested` repositories, or `excluded` by a pathspec. */
  async record(excluded: string[] = []): Promise<{ tree: string; nested: string[] }> {
    const { submodules, nested } = await this.#survey();
    return { tree: await this.#store(submodules, nested, excluded), nested };
  }

  /**
   * Like `record`, but first makes plain folders of all nested repositories except `known`. Tools that scaffold a
   * project often run `git init`, and git would store none of its files.
   */
  async collect(known: string[]): Promise<string> {
    for (;;) {
      const { submodules, nested } = await this.#survey();
      const made = nested.filter((folder) => !known.includes(folder));
      if (made.length === 0) return this.#store(submodules, nested);
      for (const folder of made) {
        const path = Buffer.concat([Buffer.from(this.dir), Buffer.from(`/${folder}.git`, BYTES.encoding)]);
        await rm(path, { recursive: true });
      }
    }
  }

  async #survey(): Promise<{ submodules: string[]; nested: string[] }> {
    const entries = fields(await this.#git(["ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard"]));
    return {
      submodules: entries.flatMap((entry) => /^H 160000 \w+ 0\t(.*)/s.exec(entry)?.[1] ?? []),
      nested: entries.flatMap((entry) => /^\? (.*\/)$/s.exec(entry)?.[1] ?? []),
    };
  }

  async #store(submodules: string[], nested: string[], excluded: string[] = []): Promise<string> {
    // `add` would run git inside a submodule's folder, under a config that the agent may have written.
    if (submodules.length > 0)
      await this.#git(["update-index", "--skip-worktree", "-z", "--stdin"], submodules.join("\0"));
    const paths = [".", ...nested.map((folder) => `:(exclude,literal)${folder}`)];
    paths.push(...excluded.map((pathspec) => Buffer.from(pathspec).toString(BYTES.encoding)));
    await this.#git(["add", "--all", "--pathspec-from-file=-", "--pathspec-file-nul"], paths.join("\0"));
    return this.repository.line(["write-tree"], this.#at);
  }

  async #git(args: string[], input?: string): Promise<string> {
    return (await this.repository.git(args, { ...this.#at, input })).text;
  }
}

/** Gives `use` a path at which there is no file yet, and none afterwards. */
export async function withScratchFile<T>(use: (path: string) => Promise<T>): Promise<T> {
  const folder = await mkdtemp(join(tmpdir(), "errand-git-"));
  try {
    return await use(join(folder, "scratch"));
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** The tree of `base` after a git command that changes the index. */
function edit(repository: Repository, base: string, args: string[], input: string): Promise<string> {
  return withScratchFile(async (index) => {
    const env = { GIT_INDEX_FILE: index };
    await repository.git(["read-tree", base], { env });
    await repository.git(args, { ...BYTES, env, input });
    return repository.line(["write-tree"], { env });
  });
}

/** The tree of `base` with a patch applied, which is given as one character for each byte. */
export function withPatch(repository: Repository, base: string, patch: string): Promise<string> {
  return edit(repository, base, ["apply", "--cached", "--whitespace=nowarn", "-"], patch);
}

/** The tree of `base` with the files that differ between two trees as they are in the second. */
export async function withChanges(repository: Repository, base: string, from: string, to: string): Promise<string> {
  if (from === (await repository.line(["rev-parse", `${base}^{tree}`]))) return to;
  const { text } = await repository.git(["diff-tree", "-r", "-z", from, to], BYTES);
  const entries = text.replace(/:\d+ (\d+) \w+ (\w+) \w\0([^\0]*\0)/g, "$1 $2\t$3");
  return edit(repository, base, ["update-index", "-z", "--index-info"], entries);
}

/** The tree of the user's checkout, with its uncommitted changes but for those `excluded` by a pathspec. */
export function snapshot(repository: Repository, excluded: string[]): Promise<string> {
  const { path, gitDir } = repository.layout;
  return withScratchFile(async (index) => {
    // Only the user's index knows what a sparse checkout leaves out, and which ignored files were added.
    // Git tells by its time which entries it can trust. A clone that was never checked out has none.
    await cp(join(gitDir, "index"), index, { preserveTimestamps: true }).catch(() =>
      repository.git(["read-tree", "HEAD"], { env: { GIT_INDEX_FILE: index } }),
    );
    return (await new Staging(repository, path, index).record(excluded)).tree;
  });
}

const PATCH_BYTES = 4 * 1024 * 1024;
/** A GATE can read the rest with git. */
const EXCERPT_BYTES = 100_000;

export interface Diff {
  text: string;
  truncated: boolean;
}

/** The start of a change, for a prompt. */
export function excerptOf(repository: Repository, from: string, to: string): Promise<Diff> {
  return repository.git(["diff-tree", "-r", "-p", "-M", from, to], { limit: EXCERPT_BYTES });
}

/** A change as text for `git apply`. A file that is not UTF-8 would not survive as text, so it goes as binary. */
export async function patchBetween(repository: Repository, from: string, to: string): Promise<Diff> {
  async function read(settings: string[]): Promise<{ files: Buffer[]; truncated: boolean }> {
    const args = ["diff-tree", "-r", "-p", "-M", "--binary", from, to];
    const { text, truncated } = await repository.git(args, { settings, encoding: "latin1", limit: PATCH_BYTES });
    const files = text.slice(0, text.lastIndexOf("\n") + 1).split(/(?<=\n)(?=diff --git )/);
    return { files: files.map((file) => Buffer.from(file, "latin1")), truncated };
  }

  const plain = await read([]);
  if (plain.files.every(isUtf8)) return { text: plain.files.join(""), truncated: plain.truncated };
  const binary = await withScratchFile(async (attributes) => {
    await writeFile(attributes, "* -diff\n");
    return read([`core.attributesFile=${attributes}`]);
  });
  const files = plain.files.map((file, at) => (isUtf8(file) ? file : binary.files[at]));
  const kept = files.filter((file) => file && isUtf8(file));
  return { text: kept.join(""), truncated: plain.truncated || binary.truncated || kept.length < files.length };
}

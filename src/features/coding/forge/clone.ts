// Errand's own clone of a workspace. It is a cache: each commit in it is also on the forge or in the database.
// Commits are fetched by their ids and move no ref, so tasks and nodes can share a clone without a lock.

import { createReadStream, createWriteStream, existsSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { SkillError } from "../../../agents/skill.js";
import { Redactor } from "../../../redactor.js";
import { asVariables, type Environment, git, Repository, withScratchFile } from "../git.js";
import { ForgeUnavailable } from "./api.js";
import { type Address, isHttp } from "./settings.js";
import { CHUNK_BYTES, type UnpushedCommits } from "./unpushed.js";

/** What git needs of the server's variables to reach a forge. No other command gets them. */
export const NETWORK_VARIABLES: readonly string[] = [
  ...["SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO", "SSL_CERT_FILE", "SSL_CERT_DIR"],
  ...["http_proxy", "https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY"],
];

const NETWORK_SETTINGS = ["http.lowSpeedLimit=1", "http.lowSpeedTime=120", "advice.pushUpdateRejected=false"];

/** The base's head when it was last fetched, from which git tells the forge what it need not send. */
const FETCHED = "refs/fetched";

const UNAUTHORIZED = /could not read (Username|Password)|Authentication failed|Permission denied|error: 40[13]/;
const REFUSED = /not our ref|unadvertised object|(error:|HTTP) (3\d\d|40[0-79]|41\d|42[0-8])|hook declined/;
const MAY_PASS = new RegExp(
  [
    "resolve (host|proxy)|(Failed|Couldn't|unable) to connect|Couldn't connect|unreachable|No route to host",
    "Connection (refused|reset|closed)|timed out|too slow|(Recv|Send) failure|Empty reply|transfer closed",
    "SSL_ERROR_SYSCALL|non-properly terminated|RPC failed|early EOF|unexpected disconnect|hung up",
    "(error:|HTTP) (5\\d\\d|408|429)|Internal Server Error",
    // Someone has pushed since the refs were read.
    "\\[rejected\\]|cannot lock ref",
  ].join("|"),
  "i",
);

/** The forge's refs at one moment. */
export interface RemoteRefs {
  /** The id of each by its full name. */
  ids: ReadonlyMap<string, string>;
  defaultBranch: string | undefined;
}

/** The ref that a caller or the settings mean by a name, with its branch if it is one. */
export function refOf({ ids, defaultBranch }: RemoteRefs, name: string): { id: string; branch?: string } | undefined {
  const plain = name.replace(/^origin\//, "");
  for (const ref of [`refs/heads/${name}`, `refs/tags/${name}`, name, `refs/heads/${plain}`]) {
    const id = ids.get(ref);
    if (id) return { id, branch: ref === "HEAD" ? defaultBranch : /^refs\/heads\/(.+)/.exec(ref)?.[1] };
  }
  return undefined;
}

interface CloneOptions {
  dir: string;
  address: Address;
  /** For a URL that has no credentials of its own. */
  token: string | undefined;
  env: Environment;
  networkEnv: Environment;
  unpushed: UnpushedCommits;
}

async function create(dir: string, env: Environment): Promise<void> {
  if (existsSync(dir)) return;
  await mkdir(dirname(dir), { recursive: true });
  const draft = await mkdtemp(`${dir}-`);
  try {
    await git(["init", "--quiet", "--bare", "--template=", "--object-format=sha1", draft], { cwd: "/", env });
    await rename(draft, dir);
  } catch (error) {
    await rm(draft, { recursive: true, force: true });
    // Another task or node may have been quicker.
    if (!existsSync(dir)) throw error;
  }
}

/** As variables, since any user can read a command line, and a file would outlast the command. */
function loginSettings(url: string, basic: string): Environment {
  return asVariables([
    [`http.${url}.extraHeader`, `Authorization: Basic ${basic}`],
    // Git would send the header to wherever a redirect leads.
    [`http.${url}.followRedirects`, "false"],
    ["credential.helper", ""],
    ["core.askPass", ""],
  ]);
}

export class Clone {
  readonly #networkEnv: Environment;
  readonly #redactor: Redactor;

  private constructor(
    readonly repository: Repository,
    private readonly options: CloneOptions,
  ) {
    const { address, token, networkEnv } = options;
    const password = isHttp(address.url) ? (address.password ?? token) : undefined;
    const basic = password && Buffer.from(`${address.user || "x-access-token"}:${password}`).toString("base64");
    this.#networkEnv = { ...networkEnv, ...(basic && loginSettings(address.url, basic)) };
    this.#redactor = new Redactor([password, basic]);
  }

  /** Asks nothing of the forge, so the server starts while that is down. */
  static async open(options: CloneOptions): Promise<Clone> {
    await create(options.dir, options.env);
    return new Clone(await Repository.open(options.dir, options.env), options);
  }

  async refs(signal: AbortSignal, ...further: string[]): Promise<RemoteRefs> {
    await create(this.options.dir, this.options.env);
    const patterns = ["HEAD", "refs/heads/*", "refs/tags/*", ...further];
    const text = await this.#callForge("ls-remote", ["--symref"], patterns, signal);
    const ids = [...text.matchAll(/^([0-9a-f]+)\t(.+)$/gm)].map(([, id, name]) => [name, id] as [string, string]);
    return { ids: new Map(ids), defaultBranch: /^ref: refs\/heads\/(.+)\tHEAD$/m.exec(text)?.[1] };
  }

  /** Fetches the base's head, or what a tag of that id names. */
  async fetchBase(id: string, signal: AbortSignal): Promise<void> {
    await this.obtain(id, signal);
    // Neither is needed, and another task may be at the same.
    await this.repository.git(["update-ref", FETCHED, id]).catch(() => {});
    await this.repository.git(["gc", "--auto", "--quiet"]).catch(() => {});
  }

  /** Sees to it that this node has the commit with all its history. */
  async obtain(commit: string, signal: AbortSignal): Promise<void> {
    const { dir, env } = this.options;
    await create(dir, env);
    const whole = ["rev-list", "--objects", "--quiet", commit, "--not", "--all"];
    if ((await this.repository.git(whole, { accept: [128], signal })).code === 0) return;
    if (await this.#restore(commit, signal)) {
      const [header = ""] = (await this.repository.line(["cat-file", "commit", commit])).split("\n\n", 1);
      for (const [, parent] of header.matchAll(/^parent (\w+)$/gm)) await this.obtain(parent as string, signal);
      return;
    }
    const flags = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--recurse-submodules=no"];
    await this.#callForge("fetch", flags, [commit], signal);
  }

  /** Stores a commit that a task has made, for other nodes and for a clone that is lost. */
  keep(commit: string, parents: string[], taskId: string, signal: AbortSignal): Promise<void> {
    return withScratchFile(async (pack) => {
      const input = [commit, ...parents.map((parent) => `^${parent}`), ""].join("\n");
      const output = createWriteStream(pack);
      await this.repository.git(["pack-objects", "--revs", "--stdout", "--quiet"], { input, output, signal });
      await this.options.unpushed.add(commit, taskId, createReadStream(pack, { highWaterMark: CHUNK_BYTES }), signal);
    });
  }

  /** The forge takes it only as a new branch, or on top of all that the branch has. */
  async push(commit: string, branch: string, signal: AbortSignal): Promise<void> {
    if (!branch.startsWith("errand/")) throw new Error(`${branch} is not a branch of Errand's.`);
    const flags = ["--quiet", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"];
    await this.#callForge("push", flags, [`${commit}:refs/heads/${branch}`], signal);
  }

  /** Drops from the database the commits that came with a push, and those that it has made `needless`. */
  async forget(pushed: string, base: string, needless: string[], signal: AbortSignal): Promise<void> {
    const commits = (await this.repository.line(["rev-list", pushed, `^${base}`])).split("\n");
    await this.options.unpushed.remove([...commits, ...needless], signal);
    await this.prune(signal);
  }

  /** Deletes the branches whose commits any node has pushed, or whose tasks have been deleted. */
  async prune(signal: AbortSignal): Promise<void> {
    const listed = await this.repository.line([
      "for-each-ref",
      "--format=%(objectname) %(refname)",
      "refs/heads/errand",
    ]);
    const branches = [...listed.matchAll(/^(\w+) refs\/heads\/(.+)$/gm)] as unknown as [string, string, string][];
    if (branches.length === 0) return;
    const kept = await this.options.unpushed.among(
      branches.map(([, commit]) => commit),
      signal,
    );
    for (const [, commit, branch] of branches) {
      // One that is locked just now goes the next time.
      if (!kept.has(commit)) await this.repository.moveBranch(branch, commit, undefined).catch(() => {});
    }
  }

  /** False if the database does not have the commit, as when another node has just pushed it. */
  async #restore(commit: string, signal: AbortSignal): Promise<boolean> {
    const { unpushed } = this.options;
    const isKept = async (): Promise<boolean> => (await unpushed.among([commit], signal)).has(commit);
    if (!(await isKept())) return false;
    try {
      await this.repository.git(["index-pack", "--stdin"], { input: unpushed.read(commit, signal), signal });
      return true;
    } catch (error) {
      if (await isKept()) throw error;
      return false;
    }
  }

  async #callForge(command: string, flags: string[], refs: string[], signal: AbortSignal): Promise<string> {
    const { url } = this.options.address;
    const options = { env: this.#networkEnv, settings: NETWORK_SETTINGS, signal };
    try {
      return (await this.repository.git([command, ...flags, "--", url, ...refs], options)).text;
    } catch (error) {
      if (!(error instanceof SkillError)) throw error;
      const said = this.#redactor.redact(error.message);
      if (UNAUTHORIZED.test(said)) {
        const right = command === "push" ? "push to" : "read";
        throw new SkillError(`The workspace's token or key is missing, is wrong, or may not ${right} ${url}. ${said}`);
      }
      throw MAY_PASS.test(said) && !REFUSED.test(said) ? new ForgeUnavailable(said) : new SkillError(said);
    }
  }
}

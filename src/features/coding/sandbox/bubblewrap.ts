// `sandbox: bubblewrap`: the command line that runs a program with its worktree, a home of its own and little else.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { cp, mkdir, mkdtemp, readFile, realpath, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir, userInfo } from "node:os";
import { dirname, join, relative, resolve } from "node:path";
import { promisify } from "node:util";
import { digestOf } from "../../../protocol/ids.js";
import type { Environment } from "../git.js";
import { findProgram, isWithin, programFolders } from "../paths.js";
import { isPrivateFile, type PrivatePaths } from "./private-paths.js";
import type { Invocation, Sandbox, Site } from "./sandbox.js";
import { VisibleFiles } from "./visible-files.js";

/** A server that runs as root would otherwise keep its capabilities. The network stays, for the agent's model. */
const NAMESPACES = ["--unshare-all", "--share-net", "--die-with-parent", "--new-session", "--cap-drop", "ALL"];
/** bwrap leaves /proc/sys open to root, for whom no capability is needed to change the kernel's settings there. */
const KERNEL_FILES = ["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev"];
const TEMPORARY_FOLDERS = ["--tmpfs", "/tmp", "--dir", "/var/tmp"];

/** Variables that name files which programs only read. A cache is better off hidden, so that it is made anew. */
const NAMING_FILES = [
  /^(SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|\w+_CA_BUNDLE|GIT_SSL_CAINFO|PIP_CERT|GOOGLE_APPLICATION_CREDENTIALS)$/,
  /^((NODE|LD_LIBRARY|PLAYWRIGHT_BROWSERS)_PATH|PYTHONPATH|GOROOT|VIRTUAL_ENV)$/,
  /^(HOME|(JAVA|RUSTUP|VOLTA)_HOME|(ASDF|MISE)_DATA_DIR)$/,
];

/** Programs that are installed under a home folder, and that look for these by `HOME`. */
const IN_HOME = [".rustup", ".volta", ".asdf", ".tool-versions", ".local/share/mise", ".local/lib"];

const GIT_CONFIG = "[user]\n\tname = Errand\n\temail = errand@localhost\n";

const INSTALL = "Install the package bubblewrap, as with apt-get install bubblewrap.";
const NAMESPACE_ADVICE =
  " The server's user must be allowed to make namespaces, which Docker's default profile, AppArmor on Ubuntu and systemd's RestrictNamespaces each forbid.";

const outermost = (paths: readonly string[]): string[] =>
  [...new Set(paths)].filter((path) => !paths.some((other) => other !== path && isWithin(path, other)));

function userName(): string {
  try {
    return userInfo().username;
  } catch {
    // A container may run as a user who has no name.
    return "errand";
  }
}

/** Its own, since the machine's may lack the server's user, and would name a home that is not there. */
async function accountFiles(folder: string, home: string): Promise<string[]> {
  const [name, uid, gid] = [userName(), process.getuid?.(), process.getgid?.()];
  const files = {
    passwd: `${name}:x:${uid}:${gid}::${home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n`,
    group: `${name}:x:${gid}:\nnogroup:x:65534:\n`,
  };
  for (const [file, text] of Object.entries(files)) await writeFile(join(folder, file), text);
  return Object.keys(files).flatMap((file) => ["--ro-bind", join(folder, file), `/etc/${file}`]);
}

/** A repository's objects, and those that it borrows from others. */
async function objectStores(objects: string, found: Set<string> = new Set()): Promise<Set<string>> {
  if (found.has(objects)) return found;
  found.add(objects);
  const lines = (await readFile(join(objects, "info/alternates"), "utf8").catch(() => "")).split("\n");
  for (const line of lines) if (/^[^#]/.test(line)) await objectStores(resolve(objects, line), found);
  return found;
}

export interface BubblewrapSettings {
  read: readonly string[];
  write: readonly string[];
  /** The words of the commands that an agent starts by itself, such as its MCP servers. */
  alsoRun: readonly string[];
  hidden: PrivatePaths;
  /** Values whose files are hidden too. */
  secrets: readonly string[];
  /** The server's own. */
  env: Environment;
}

class Bubblewrap implements Sandbox {
  /** A filter starts in the worktree, where a relative path or a module's name leads to the agent's files. */
  readonly allowsFilters = false;

  constructor(
    private readonly program: string,
    private readonly settings: BubblewrapSettings,
    /** The real paths of `settings.write`. */
    private readonly writable: readonly string[],
  ) {}

  async wrap({ folder, dir, objects }: Site, argv: string[], env: Environment): Promise<Invocation> {
    const { read, write, alsoRun, hidden, secrets, env: own } = this.settings;
    const visible = new VisibleFiles(hidden, secrets, [folder, ...this.writable]);
    const inHome = own.HOME ? IN_HOME.map((name) => join(own.HOME as string, name)).filter(existsSync) : [];
    const named = Object.entries(env).flatMap(([name, value]) =>
      NAMING_FILES.some((pattern) => pattern.test(name)) ? value.split(":") : [],
    );
    // Of a shell line, only the program that it begins with.
    const words = argv[1] === "-c" ? [argv[0] as string, ...(argv[2]?.split(/\s/, 1) ?? [])] : argv;
    await Promise.all([
      visible.addSystem(),
      ...programFolders(env).map((path) => visible.addPrograms(path)),
      ...[...words, ...alsoRun, ...named].map((path) => visible.addNamed(path)),
      ...[...read, ...write, ...inHome, ...(await objectStores(objects))].map((path) => visible.add(path)),
    ]);
    const home = await this.#home(folder, env.HOME, [...read, ...write, ...inHome]);
    return {
      argv: [
        this.program,
        ...NAMESPACES,
        ...TEMPORARY_FOLDERS,
        ...(await visible.mounts()),
        ...KERNEL_FILES,
        ...(await accountFiles(folder, home)),
        ...[...this.writable, home, dir].flatMap((path) => ["--bind", path, path]),
        ...["--chdir", dir, "--", ...argv],
      ],
      env: { ...env, HOME: home, ...(env.TMPDIR && { TMPDIR: "/tmp" }) },
      // bwrap itself runs outside, where a relative LD_LIBRARY_PATH must not lead to an agent's files.
      cwd: "/",
    };
  }

  /**
   * A worktree's commands share a home, so that a check finds what setup has installed. It is filled only before the
   * first of them, and nothing is mounted in it, since they may leave links there.
   */
  async #home(folder: string, given: string | undefined, shown: readonly string[]): Promise<string> {
    const { hidden, env } = this.settings;
    const source = given && (await realpath(given).catch(() => undefined));
    if (source && this.writable.includes(source)) return source;
    const copies = source && !hidden.folders.some((one) => isWithin(one, source));
    const home = join(folder, copies ? `home-${digestOf(source).slice(0, 8)}` : "home");
    if (!(await mkdir(home, { recursive: true }))) return home;
    if (copies) {
      await cp(source, home, { recursive: true, verbatimSymlinks: true });
      return home;
    }
    for (const path of outermost(shown)) {
      if (!env.HOME || !isWithin(dirname(path), resolve(env.HOME))) continue;
      const link = join(home, relative(env.HOME, path));
      await mkdir(dirname(link), { recursive: true });
      await symlink(path, link);
    }
    if (!existsSync(join(home, ".gitconfig"))) await writeFile(join(home, ".gitconfig"), GIT_CONFIG);
    return home;
  }
}

/** Gives the real paths of `write`. */
async function checkedPaths({ read, write, hidden, env }: BubblewrapSettings): Promise<string[]> {
  const real = (setting: string, path: string): Promise<string> =>
    realpath(path).catch((cause: NodeJS.ErrnoException) => {
      throw new Error(`sandbox.${setting} names ${path}, which cannot be found (${cause.code}).`, { cause });
    });
  for (const path of read) {
    if (isPrivateFile(hidden, await real("read", path)))
      throw new Error(`sandbox.read names ${path}, which is the server's own.`);
  }
  const writable = await Promise.all(write.map((path) => real("write", path)));
  for (const path of writable) {
    const held = [...hidden.folders, ...programFolders(env)].find((folder) => isWithin(folder, path));
    if (held || isPrivateFile(hidden, path))
      throw new Error(`sandbox.write names ${path}, but the server itself relies on ${held ?? "that"}.`);
  }
  return outermost(writable);
}

/** Runs an empty command, since only that shows whether this kernel and this container let bwrap work. */
async function tryOut(sandbox: Sandbox, env: Environment): Promise<void> {
  const folder = await realpath(await mkdtemp(join(tmpdir(), "errand-sandbox-")));
  try {
    const dir = join(folder, "work");
    await mkdir(dir);
    const { argv, ...options } = await sandbox.wrap({ folder, dir, objects: dir }, ["/bin/sh", "-c", ":"], env);
    await promisify(execFile)(argv[0] as string, argv.slice(1), { ...options, timeout: 30_000 });
  } catch (error) {
    const { stderr, code, signal } = error as { stderr?: string; code?: unknown; signal?: string };
    const said = stderr?.trim().replace(/\.?$/, ".");
    const advice = /namespace|[ug]id map|not permitted|permission denied/i.test(stderr ?? "") ? NAMESPACE_ADVICE : "";
    // No cause, whose message is the whole command line.
    throw new Error(
      `Its sandbox does not work here: ${stderr?.trim() ? said : `bwrap ended with ${code ?? signal}.`}${advice}`,
    );
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** Throws if the sandbox cannot be had. No command ever runs without it instead. */
export async function openBubblewrap(settings: BubblewrapSettings): Promise<Sandbox> {
  if (process.platform !== "linux") throw new Error("Its sandbox, bubblewrap, works only on Linux.");
  const program = findProgram("bwrap", settings.env);
  if (!program) throw new Error(`Its sandbox needs bwrap on the PATH. ${INSTALL}`);
  const sandbox = new Bubblewrap(program, settings, await checkedPaths(settings));
  await tryOut(sandbox, settings.env);
  return sandbox;
}

// Which of this machine's files a sandbox shows.
//
// Nothing is mounted and then covered: a cover misses a file that appears later, and falls off one that is replaced,
// as by an editor. A folder with anything private in it is never mounted. Its other entries are, one by one.

import { open, readdir, readFile, readlink, realpath, stat } from "node:fs/promises";
import { basename, dirname, isAbsolute, join } from "node:path";
import { isWithin } from "../paths.js";
import { isPrivateFile, type PrivatePaths } from "./private-paths.js";

/** Where the system keeps its programs. Those in here need nothing more. */
const SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store"];
/** Inside the system's folders, but for the operator's own things. */
const LOCAL = ["/usr/local/etc", "/usr/local/var", "/usr/local/src", "/usr/src"];

/** By name, since the rest of /etc has passwords, private keys and the variables of services. */
const IN_ETC = [
  /^(hosts|host\.conf|resolv\.conf|nsswitch\.conf|gai\.conf|networks|protocols|services|hostname)$/,
  /^(ld\.so\..*|ld-musl-.*|alternatives|os-release|debian_version|localtime|timezone|locale\.alias|mime\.types|magic)$/,
  /^(ca-certificates|crypto-policies|gnutls|fonts|terminfo|chromium(\.d)?|npmrc|pip\.conf|maven|perl|php|R)$/,
  /^(java|python)[\w.-]*$/,
];
const SETTINGS = [
  ...["certs", "cert.pem", "ca-bundle.pem", "openssl.cnf"].flatMap((name) => [
    `/etc/ssl/${name}`,
    `/etc/pki/tls/${name}`,
  ]),
  ...["/etc/pki/ca-trust", "/etc/pki/java", "/usr/local/etc/npmrc", "/usr/local/etc/php"],
  // Runtimes count the processors there.
  "/sys/devices/system/cpu",
];

/** What programs need of a prefix such as ~/.local, which holds much else. */
const LIBRARIES = ["lib", "lib64", "libexec", "include", "pyvenv.cfg"];
/** Not shown at the top of a private folder or an installation. Errand's temporary folders begin with its name. */
const PRIVATE_NAME = /^\.|\.env$|^credentials|^errand-/;
/** A link through these would lead to whatever the server has open. */
const KERNEL = ["/proc", "/dev"];
const MAX_LINKS = 40;
/** A script that starts the server, or a file of its variables, is smaller. */
const SCRIPT_BYTES = 32 * 1024;
/** A shorter one would be found in programs by chance. */
const SHORTEST_SECRET = 8;
/** Large, and not where an operator keeps a file. */
const DISTRIBUTION = /^(\/usr)?\/(s?bin|lib\w*)$|^\/(sys|nix|gnu)\//;

const absent = (): undefined => undefined;
const entriesOf = async (folder: string): Promise<string[]> => (await readdir(folder).catch(absent)) ?? [];
const inSystem = (path: string): boolean =>
  SYSTEM.some((folder) => isWithin(path, folder)) && !LOCAL.some((folder) => isWithin(path, folder));

async function isProgram(path: string): Promise<boolean> {
  const found = await stat(path).catch(absent);
  return found?.isFile() === true && (found.mode & 0o111) !== 0;
}

async function interpreterOf(script: string): Promise<string | undefined> {
  const file = await open(script).catch(absent);
  const start = await file?.read({ buffer: Buffer.alloc(256) }).finally(() => file.close());
  return /^#!\s*(\/[^\s\0]+)/.exec(start?.buffer.toString() ?? "")?.[1];
}

/** Gathers what is to be seen, each thing at its own path and read-only. */
export class VisibleFiles {
  readonly #roots = new Set<string>();
  /** The roots whose entries are checked against `PRIVATE_NAME`. */
  readonly #installations = new Set<string>();
  /** The targets of symbolic links, by their places. */
  readonly #links = new Map<string, string>();
  readonly #programFolders = new Set<string>();
  readonly #programs = new Set<string>();
  readonly #privateFolders: readonly string[];
  readonly #holdingSecrets = new Set<string>();

  constructor(
    private readonly hidden: PrivatePaths,
    private readonly secrets: readonly string[],
    /** An agent may have put a link there, so nothing in them is followed. */
    private readonly writable: readonly string[],
  ) {
    this.#privateFolders = [...hidden.folders, ...LOCAL];
  }

  async addSystem(): Promise<void> {
    const settings = (await entriesOf("/etc")).filter((name) => IN_ETC.some((pattern) => pattern.test(name)));
    await Promise.all(
      [...SYSTEM, ...SETTINGS, ...settings.map((name) => `/etc/${name}`)].map((path) => this.add(path)),
    );
  }

  /** A file or a folder, with the links that lead to it. What does not exist is passed over. */
  async add(path: string): Promise<void> {
    const real = await this.#follow(path);
    if (real) this.#roots.add(real);
  }

  /** A path that a command or a variable names: a folder unless it is private, or a file with what it needs to run. */
  async addNamed(path: string): Promise<void> {
    const real = await this.#follow(path);
    const found = real && (await stat(real).catch(absent));
    if (!found) return;
    if (found.isDirectory() && !this.#isBroad(real)) this.#roots.add(real);
    if (!found.isFile()) return;
    this.#roots.add(real);
    if (/\.([cm]?[jt]s|py|rb|sh)$/.test(real) || (await isProgram(real))) await this.#addProgram(path);
  }

  /** A folder of the PATH, with the installations that its programs belong to. */
  async addPrograms(folder: string): Promise<void> {
    const real = await this.#follow(folder);
    if (!real || this.#programFolders.has(real)) return;
    this.#programFolders.add(real);
    const system = inSystem(real) && !this.#inPrivateFolder(real);
    if (!system) await this.#addInstallation(real);
    for (const entry of (await readdir(real, { withFileTypes: true }).catch(absent)) ?? []) {
      const path = join(real, entry.name);
      // The system has thousands, of which only a link can lead elsewhere.
      if (system && !(entry.isSymbolicLink() && (await this.#leavesSystem(path)))) continue;
      if (await isProgram(path)) await this.#addProgram(path);
    }
  }

  /** The arguments for bwrap. */
  async mounts(): Promise<string[]> {
    // Most programs are in one of their folders, and need not be read twice.
    const others = [...this.#roots].filter((root) => !this.#programFolders.has(dirname(root)));
    await Promise.all([...new Set([...this.#programFolders, ...others])].map((place) => this.#findSecretsAt(place)));
    const whole = new Set<string>();
    const roots = [...this.#roots].filter((root) => !this.#isOffLimits(root));
    await Promise.all(roots.map((root) => this.#split(root, whole)));
    const isCovered = (path: string): boolean => path !== "/" && (whole.has(dirname(path)) || isCovered(dirname(path)));
    return [
      ...[...whole].flatMap((path) => (isCovered(path) ? [] : ["--ro-bind-try", path, path])),
      ...[...this.#links].flatMap(([path, target]) => (isCovered(path) ? [] : ["--symlink", target, path])),
    ];
  }

  /** Gives the real path, and notes each link on the way. */
  async #follow(path: string): Promise<string | undefined> {
    if (!isAbsolute(path)) return undefined;
    const steps = path.split("/");
    let real = "/";
    for (let links = 0; steps.length > 0; ) {
      const next = join(real, steps.shift() as string);
      if (this.#isOffLimits(next)) return undefined;
      const target = await readlink(next).catch(({ code }) => (code === "EINVAL" ? "" : undefined));
      if (target === undefined || (target && ++links > MAX_LINKS)) return undefined;
      if (target) {
        this.#links.set(next, target);
        steps.unshift(...target.split("/"));
        if (isAbsolute(target)) real = "/";
      } else real = next;
    }
    return real;
  }

  async #addProgram(path: string): Promise<void> {
    const real = await this.#follow(path);
    if (!real || this.#programs.has(real)) return;
    this.#programs.add(real);
    this.#roots.add(real);
    if (inSystem(real) && !this.#inPrivateFolder(real)) return;
    // A virtual environment's `python` is a link out of it, so the link's own folder counts as well.
    for (const folder of new Set([await this.#follow(dirname(path)), dirname(real)])) {
      if (folder && /\/(s?bin|shims)$/.test(folder)) await this.addPrograms(folder);
      else if (folder) await this.#addInstallation(folder);
    }
    if (/\.[cm]?[jt]s$/.test(real)) {
      for (let folder = real; folder !== "/"; folder = dirname(folder)) await this.add(join(folder, "../node_modules"));
    }
    const interpreter = await interpreterOf(real);
    if (interpreter) await this.#addProgram(interpreter);
  }

  /** Adds what the programs in this folder were installed with. */
  async #addInstallation(folder: string): Promise<void> {
    const packages = /^.*?\/node_modules(?=\/|$)/.exec(folder)?.[0];
    if (packages) return this.add(packages);
    const prefix = /^(s?bin|shims)$/.test(basename(folder)) ? dirname(folder) : folder;
    if (!this.#isBroad(prefix)) {
      this.#roots.add(prefix);
      this.#installations.add(prefix);
    } else if (prefix !== folder) {
      await Promise.all([folder, ...LIBRARIES.map((name) => join(prefix, name))].map((path) => this.add(path)));
    }
  }

  /** Errand is not told where its variables come from, so a small file, or each at the top of a folder, is searched. */
  async #findSecretsAt(place: string): Promise<void> {
    if (DISTRIBUTION.test(place)) return;
    const entries = await readdir(place, { withFileTypes: true }).catch(absent);
    for (const path of entries?.flatMap((entry) => (entry.isFile() ? join(place, entry.name) : [])) ?? [place]) {
      // Not the server's own: closing a SQLite file would drop this process's locks on it.
      const found = this.#isOffLimits(path) ? undefined : await stat(path).catch(absent);
      if (!found?.isFile() || found.size > SCRIPT_BYTES) continue;
      const bytes = await readFile(path).catch(absent);
      if (this.secrets.some((secret) => secret.length >= SHORTEST_SECRET && bytes?.includes(secret)))
        this.#holdingSecrets.add(path);
    }
  }

  /** Adds to `whole` the largest pieces of `path` that have nothing private in them. */
  async #split(path: string, whole: Set<string>): Promise<void> {
    const screened = this.#installations.has(path) || this.#privateFolders.includes(path);
    if (!screened && !this.#holdsPrivate(path)) return void whole.add(path);
    const entries = (await readdir(path, { withFileTypes: true }).catch(absent)) ?? [];
    const shown = entries.filter(({ name }) => {
      const inner = join(path, name);
      return (
        !(screened && PRIVATE_NAME.test(name)) && !this.#isOffLimits(inner) && !this.#privateFolders.includes(inner)
      );
    });
    if (shown.length === entries.length && !this.#holdsPrivate(path)) return void whole.add(path);
    for (const entry of shown) {
      const inner = join(path, entry.name);
      const target = entry.isSymbolicLink() && (await readlink(inner).catch(absent));
      if (target) this.#links.set(inner, target);
      else if (!entry.isSymbolicLink()) await this.#split(inner, whole);
    }
  }

  async #leavesSystem(link: string): Promise<boolean> {
    const real = await realpath(link).catch(absent);
    return real !== undefined && (!inSystem(real) || this.#inPrivateFolder(real));
  }

  #isOffLimits(path: string): boolean {
    if (isPrivateFile(this.hidden, path) || this.#holdingSecrets.has(path)) return true;
    return [...KERNEL, ...this.writable].some((folder) => isWithin(path, folder));
  }

  #holdsPrivate(path: string): boolean {
    return [...this.#privateFolders, ...this.#holdingSecrets].some((one) => isWithin(one, path));
  }

  /** The root is one where the server was started there, and hides nothing that is asked for by name. */
  #inPrivateFolder(path: string): boolean {
    return this.#privateFolders.some((folder) => folder !== "/" && isWithin(path, folder));
  }

  /** Whether a folder is more than one program's: /opt, ~/.local, or one with anything private in it. */
  #isBroad(folder: string): boolean {
    return dirname(folder) === "/" || /\/\.(local|config|cache)$/.test(folder) || this.#holdsPrivate(folder);
  }
}

import { type FSWatcher, readdirSync, realpathSync, watch } from "node:fs";
import { createRequire, register } from "node:module";
import { join, sep } from "node:path";
import { pathToFileURL } from "node:url";
import type { Logger } from "pino";

/** An editor saves a file in several steps. */
const SETTLE_MS = 100;
/** A source file, or with no extension perhaps a folder. Data that a skill writes beside itself reloads nothing. */
const MAY_BE_CODE = /^[^.]+$|^[^.].*\.([cm]?[jt]s|json)$/i;

/** Over all watchers, whose folders may lie in one another. */
let reloads = 0;

function foldersOf(dir: string): string[] {
  const below = readdirSync(dir, { withFileTypes: true }).filter(
    (entry) => entry.isDirectory() && !entry.name.startsWith(".") && entry.name !== "node_modules",
  );
  return [dir, ...below.flatMap(({ name }) => foldersOf(join(dir, name)))];
}

/** jiti leaves JSON, and imported files that need no compiling, to Node, which would keep its first copy of each. */
function forgetModules(dir: string): void {
  const root = realpathSync(dir) + sep;
  const { cache } = createRequire(import.meta.url);
  for (const file of Object.keys(cache)) {
    if (file.startsWith(root) && !file.includes(`${sep}node_modules${sep}`, root.length - 1)) delete cache[file];
  }
  const query = new URLSearchParams({ dir: pathToFileURL(root).href, reload: `${++reloads}` });
  register(`./fresh-imports.js?${query}`, import.meta.url);
}

/** Calls `reload` after each change below `dirs`, one call at a time. Gives the function that stops watching. */
export function watchFolders(dirs: readonly string[], reload: () => Promise<void>, log: Logger): () => Promise<void> {
  let watchers: FSWatcher[] = [];
  let timer: NodeJS.Timeout | undefined;
  let reloading = Promise.resolve();
  let stopped = false;

  // Folder by folder: on Linux, `recursive` loses track of a file that an editor has saved by renaming.
  function watchAgain(): void {
    const fresh = [...new Set(dirs.flatMap(foldersOf))].map((folder) =>
      watch(folder, changed).on("error", (err) => log.error({ err, folder }, "Changes to skills may go unnoticed")),
    );
    for (const watcher of watchers) watcher.close();
    watchers = fresh;
  }

  async function settled(): Promise<void> {
    try {
      watchAgain();
      for (const dir of new Set(dirs)) forgetModules(dir);
      await reload();
      log.info({ dir: dirs[0] }, "Reloaded the skills");
    } catch (error) {
      log.error(`The skills stay as they were. ${(error as Error).message}`);
    }
  }

  function changed(_: string, name: string | null): void {
    if (stopped || (name && !MAY_BE_CODE.test(name))) return;
    clearTimeout(timer);
    timer = setTimeout(() => {
      reloading = reloading.then(settled);
    }, SETTLE_MS);
  }

  watchAgain();
  return async () => {
    stopped = true;
    clearTimeout(timer);
    await reloading;
    for (const watcher of watchers) watcher.close();
  };
}

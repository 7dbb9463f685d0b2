import { watch } from "node:fs";
import type { Logger } from "pino";

/** An editor saves a file in several steps. */
const SETTLE_MS = 100;
const SOURCE_FILE = /\.([cm]?[jt]s|json)$/i;
const NOT_THE_AUTHORS = /(^|[\\/])(\.|node_modules[\\/])/;

/** Calls `reload` after each change below `dir`, one call at a time. Gives the function that stops watching. */
export function watchFolder(dir: string, reload: () => Promise<void>, log: Logger): () => Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  let reloading = Promise.resolve();
  const settled = (): void => {
    reloading = reloading.then(reload).then(
      () => log.info({ dir }, "Reloaded the skills"),
      (error: Error) => log.error(`The skills stay as they were. ${error.message}`),
    );
  };
  const watcher = watch(dir, { recursive: true }, (_, name) => {
    if (name && (!SOURCE_FILE.test(name) || NOT_THE_AUTHORS.test(name))) return;
    clearTimeout(timer);
    timer = setTimeout(settled, SETTLE_MS);
  });
  watcher.on("error", (err) => log.error({ err, dir }, "Changes to the skills may go unnoticed"));
  return () => {
    watcher.close();
    clearTimeout(timer);
    return reloading;
  };
}

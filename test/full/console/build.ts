import { fileURLToPath } from "node:url";
import { build } from "vite";

/** The browser tests drive the console as it ships, so it is built before them. */
export default async function buildConsole() {
  await build({ root: fileURLToPath(new URL("../../../console", import.meta.url)), logLevel: "warn" });
}

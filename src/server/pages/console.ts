import { readdir, readFile } from "node:fs/promises";
import { extname } from "node:path";
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { A2AError } from "../../protocol/errors.js";
import { pageHeaders } from "./headers.js";

// Through the package's root, so that it is the same folder whether this file runs from src/ or from dist/.
const BUILT = new URL("../../../dist/console/", import.meta.url);
const ASSETS = new URL("assets/", BUILT);

const MEDIA_TYPES: Record<string, string> = {
  ".js": "text/javascript; charset=utf-8",
  ".css": "text/css; charset=utf-8",
  ".svg": "image/svg+xml",
};

// Trusted Types with no policy: the browser itself refuses to turn any string into markup or script.
const HEADERS = pageHeaders([
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self' data:",
  "connect-src 'self'",
  "base-uri 'self'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
]);

function notBuilt(cause: unknown): never {
  throw new A2AError("NOT_FOUND", "This copy of Errand was built without its console. Run `npm run build`.", { cause });
}

/** The way from a view's address to `/console/`. It is relative, so a proxy may serve Errand under any path. */
function wayToRoot(url: string): string {
  const depth = url.replace(/\?.*/s, "").split("/").length - 3;
  if (url.startsWith("/market")) return `${"../".repeat(depth + 1)}console/`;
  return depth < 0 ? "console/" : `./${"../".repeat(depth)}`;
}

async function sendPage(request: FastifyRequest, reply: FastifyReply): Promise<string> {
  const page = await readFile(new URL("index.html", BUILT), "utf8").catch(notBuilt);
  reply.headers(HEADERS);
  return page.replace("<head>", `<head><base href="${wayToRoot(request.url)}">`);
}

/** The console's files hold no data, so they take no key. Every view's address gets the same page, the market's too. */
export function consoleRoutes(app: FastifyInstance): void {
  const options = { schema: { hide: true } };
  for (const path of ["/console", "/console/*", "/market", "/market/*"]) app.get(path, options, sendPage);
  app.get<{ Params: { name: string } }>("/console/assets/:name", options, async ({ params: { name } }, reply) => {
    const names = await readdir(ASSETS).catch(notBuilt);
    if (!names.includes(name)) throw new A2AError("NOT_FOUND", "The console has no such file. Reload the page.");
    reply.headers({
      ...HEADERS,
      "content-type": MEDIA_TYPES[extname(name)],
      // Each name holds a hash of its content.
      "cache-control": "public, max-age=31536000, immutable",
    });
    return readFile(new URL(name, ASSETS));
  });
}

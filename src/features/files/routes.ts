import type { IncomingMessage } from "node:http";
import { Readable } from "node:stream";
import type { FastifyReply, FastifyRequest } from "fastify";
import { z } from "zod";
import { A2AError } from "../../protocol/errors.js";
import type { Caller } from "../../protocol/types.js";
import { FILES_PATH } from "../../protocol/uploads.js";
import { describedUnder, paged, pageSize } from "../../server/admin/route-schemas.js";
import type { Api, ServerContext } from "../../server/context.js";
import { allowAnyTime } from "../../server/http.js";
import { baseUrlOf } from "../../server/http-call.js";
import type { FileSettings } from "./config.js";
import { CHUNK_BYTES, type FileStore, noFile, type StoredFile } from "./store.js";

/** A chunk, and its copies in the driver and the socket. */
const TRANSFER_BYTES = 3 * CHUNK_BYTES;
const MEMORY_WAIT_MS = 10_000;
const NAME_CHARACTERS = 255;

/** Whatever a file holds or claims to be, a browser can only save it. */
const NO_PAGE = {
  "content-type": "application/octet-stream",
  "content-security-policy": "default-src 'none'; sandbox",
  "x-content-type-options": "nosniff",
  "cross-origin-resource-policy": "same-origin",
};

const listQuery = z.object({
  owner: z.string().optional().describe("For an admin, the id or the name of another owner"),
  pageSize,
  pageToken: z
    .string()
    .regex(/^([0-9a-f]{32})?$/, "Expected the nextPageToken of an earlier page")
    .default(""),
});

const filePage = z.object({
  files: z.array(
    z.object({
      id: z.string(),
      url: z.string(),
      filename: z.string().describe("Empty if it was given none"),
      size: z.number().nullable().describe("Null while it is on its way in"),
      countedBytes: z.number().describe("What it takes of the quota"),
      usedBy: z
        .enum(["none", "ended", "unfinished"])
        .describe("No task, only tasks that have ended, or an unfinished task, which keeps it from being deleted"),
    }),
  ),
  usedBytes: z.number().describe("What all the key's files take of the quota"),
  quotaBytes: z.number(),
  nextPageToken: z.string().describe("Empty on the last page. A page before the last may be short."),
});

const nameOf = ({ name }: StoredFile): string => (JSON.parse(name) as string).slice(0, NAME_CHARACTERS).toWellFormed();

/** RFC 6266: a plain name for old readers, and the whole one encoded as RFC 8187 has it. */
function dispositionOf(file: StoredFile): string {
  const safe = nameOf(file).replace(/[\p{Cc}\p{Bidi_Control}/\\]/gu, "_");
  if (safe === "") return "attachment";
  const encoded = encodeURIComponent(safe).replace(/['()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16)}`);
  return `attachment; filename="${safe.replace(/[^\w .-]/g, "_")}"; filename*=UTF-8''${encoded}`;
}

/** Such a body would be stored with its wrapping, and no one would notice until it was read. */
function refuseWrapped({ headers }: FastifyRequest): void {
  const wrapped =
    /^multipart\/form-data/i.test(headers["content-type"] ?? "") ||
    !/^(identity)?$/i.test(headers["content-encoding"] ?? "");
  if (!wrapped) return;
  const message = "Send the file's bytes as the body, with no form and no Content-Encoding, as curl -T does.";
  throw new A2AError("CONTENT_TYPE_NOT_SUPPORTED", message);
}

/** The body as it comes. Only the time spent waiting for the sender counts as a stall. */
async function* arriving(body: IncomingMessage, stop: AbortSignal, stallMs: number): AsyncGenerator<Buffer> {
  for (;;) {
    stop.throwIfAborted();
    const piece: Buffer | null = body.read();
    if (piece) yield piece;
    else if (body.complete && (body.readableEnded || !body.destroyed)) return;
    else if (body.destroyed) throw new A2AError("INVALID_REQUEST", "The upload broke off.");
    else if (!(await hasNews(body, stallMs))) {
      const message = `Nothing of the upload came for ${stallMs} ms (files.stallTimeout).`;
      throw new A2AError("REQUEST_TIMEOUT", message, { metadata: { limit: "stallTimeout" } });
    }
  }
}

function hasNews(body: IncomingMessage, withinMs: number): Promise<boolean> {
  return new Promise((resolve) => {
    const settle = (news: boolean): void => {
      clearTimeout(timer);
      body.off("readable", wake).off("close", wake);
      resolve(news);
    };
    const wake = (): void => settle(true);
    // What came while the thread was busy gets its turn first.
    const timer = setTimeout(() => setImmediate(settle, false), withinMs);
    body.on("readable", wake).on("close", wake);
  });
}

/** Gives the owners whose open questions show a file to someone who may answer them. */
export type OwnersShowing = (file: string, caller: Caller) => Promise<string[]>;

export async function fileRoutes(
  api: Api,
  context: ServerContext,
  store: FileStore,
  { stallTimeout, quotaBytes }: FileSettings,
  ownersShowing: OwnersShowing,
): Promise<void> {
  const { access, gate, memory } = context;
  const config = { anyKey: true, anyOrigin: true };
  const tags = ["files"];
  const params = z.object({ id: z.string().regex(/^[0-9a-f]{32}$/, "Expected the id of a file") });

  /** Waits for memory, which is held until the reply is over. The signal aborts then, or if the credential ends. */
  async function beginTransfer({ request: { caller }, raw }: FastifyReply): Promise<AbortSignal> {
    const stop = new AbortController();
    const { signal } = stop;
    const forget = access.onEnded(caller, (why) => stop.abort(why));
    const end = (): void => {
      forget();
      stop.abort(new A2AError("INVALID_REQUEST", "The caller hung up."));
    };
    if (raw.destroyed) end();
    else raw.once("close", end);
    const release = await memory.take(caller.id, TRANSFER_BYTES, { waitMs: MEMORY_WAIT_MS, signal });
    if (signal.aborted) release();
    else signal.addEventListener("abort", release);
    return signal;
  }

  async function find(id: string, caller: Caller): Promise<StoredFile> {
    const file = await store.find(id, caller.admin ? undefined : caller.id);
    if (file && (await store.shownTo(caller, [file])).length > 0) return file;
    // A question may name any address, so it shows only what its task's owner can read.
    for (const owner of await ownersShowing(id, caller)) {
      const shown = await store.find(id, owner);
      if (shown) return shown;
    }
    throw noFile(id);
  }

  async function ownerFor(caller: Caller, named: string | undefined): Promise<string> {
    if (named === undefined || named === caller.id || named === caller.name) return caller.id;
    if (!caller.admin) throw new A2AError("PERMISSION_DENIED", "Only an admin may list another key's files.");
    return access.owners.idOf(named);
  }

  api.get(
    "/files",
    describedUnder("files", config)(
      "List a key's files, and its use of the quota",
      { querystring: listQuery },
      filePage,
    ),
    async (request) => {
      const { caller, query } = request;
      const owner = await ownerFor(caller, query.owner);
      if (owner !== caller.id) await request.recordReading({ action: "file.list", owner });
      const found = await store.list(owner, query.pageToken, query.pageSize + 1);
      const [page, nextPageToken] = paged(found, query.pageSize, "id");
      const baseUrl = baseUrlOf(context, request);
      const files = (await store.shownTo(caller, page)).map((file) => ({
        id: file.id,
        url: `${baseUrl}${FILES_PATH}/${file.id}`,
        filename: nameOf(file),
        size: file.state === "whole" ? file.size : null,
        countedBytes: file.charged,
        usedBy: file.usedBy,
      }));
      return { files, usedBytes: await store.chargedTo(owner), quotaBytes, nextPageToken };
    },
  );

  await api.register(async (scope: Api) => {
    scope.addHook("preParsing", async (request) => {
      refuseWrapped(request);
      // The type is not kept, and Fastify would refuse a malformed one before any parser is asked.
      delete request.raw.headers["content-type"];
    });
    scope.removeAllContentTypeParsers();
    scope.addContentTypeParser("*", (_request, _body, done) => done(null));
    scope.post(
      "/files",
      {
        config: { ...config, unaudited: "An upload is part of a send" },
        schema: {
          tags,
          summary: "Store the body as a file, and give the URL for a file part",
          querystring: z.object({ filename: z.string().max(NAME_CHARACTERS).optional() }),
          response: { 200: z.object({ url: z.string() }) },
        },
      },
      async (request, reply) => {
        const { raw, headers, caller, query } = request;
        const stopReading = allowAnyTime(raw);
        try {
          gate.requireEnabled();
          const baseUrl = baseUrlOf(context, request);
          const file = { owner: caller.id, name: query.filename, size: Number(headers["content-length"] ?? 0) };
          const id = await store.write(file, arriving(raw, await beginTransfer(reply), stallTimeout));
          return { url: `${baseUrl}${FILES_PATH}/${id}` };
        } finally {
          stopReading();
          // A sender that is refused half-way may read the reason only once it has sent the rest.
          raw.resume();
        }
      },
    );
  });

  api.route({
    method: ["GET", "HEAD"],
    url: "/files/:id",
    config: { ...config, guests: true },
    schema: { tags, summary: "Download a file", params },
    async handler({ method, params: { id }, caller, recordReading }, reply) {
      const file = await find(id, caller);
      const { owner } = file;
      if (caller.admin && owner !== caller.id) await recordReading({ action: "file.read", target: id, owner });
      const headers = { ...NO_PAGE, "content-length": file.size, "content-disposition": dispositionOf(file) };
      if (method === "HEAD") return reply.headers(headers).send();
      const signal = await beginTransfer(reply);
      reply.raw.setTimeout(stallTimeout, () => reply.raw.destroy());
      return reply.headers(headers).send(Readable.from(store.read(file), { objectMode: false, signal }));
    },
  });

  api.delete(
    "/files/:id",
    { config, schema: { tags, summary: "Delete a file that no unfinished task uses", params } },
    async ({ params: { id }, caller, record }, reply) => {
      const file = await find(id, caller);
      if (!caller.admin && file.owner !== caller.id) {
        throw new A2AError("PERMISSION_DENIED", "Only the key that stored a file, or an admin, may delete it.");
      }
      await store.delete(file, record);
      return reply.code(204).send();
    },
  );
}

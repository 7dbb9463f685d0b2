import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { get, request } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createApp } from "../../../src/app.js";
import { makeKey, readApi, statusText } from "../../support/models.js";
import { ADMIN_KEY, folder, SECRET, startErrand } from "../../support/server.js";
import { fileCases } from "./cases.js";
import { bearer, beginUpload, fetchFile, holdings, MB, NOTHING, post, upload } from "./site.js";

fileCases(() => join(folder(), "errand.db"), false);

test("a file is never served as a page, whatever its type and name", async () => {
  const server = await startErrand();
  const query = `?filename=${encodeURIComponent('../r\u00e9"\r\nSet-Cookie: a=1;\u202e\0(1).html')}`;
  const { url } = await (
    await post(server, "<script>1</script>", undefined, query, { "content-type": "text/html" })
  ).json();
  for (const method of ["GET", "HEAD"]) {
    expect(Object.fromEntries((await fetchFile(url, undefined, method)).headers)).toMatchObject({
      "content-type": "application/octet-stream",
      "content-length": "18",
      "content-disposition": `attachment; filename=".._r____Set-Cookie_ a_1____1_.html"; filename*=UTF-8''.._r%C3%A9%22__Set-Cookie%3A%20a%3D1%3B__%281%29.html`,
      "content-security-policy": "default-src 'none'; sandbox",
      "x-content-type-options": "nosniff",
      "cache-control": "no-store",
    });
  }
});

test("any type of body is stored as it is, but a form or a compressed one is refused", async () => {
  const server = await startErrand({ limits: { bodyBytes: 1000 } });
  const json = `{ broken ${" ".repeat(2000)}`;
  for (const type of ["application/json", "bad type", ""]) {
    const { url } = await (await post(server, json, undefined, "", { "content-type": type })).json();
    expect(await (await fetchFile(url)).text()).toBe(json);
  }
  for (const refused of [
    post(server, new FormData()),
    post(server, "x", undefined, "", { "content-encoding": "gzip" }),
  ])
    expect((await (await refused).json()).error.message).toContain("Send the file's bytes as the body");
  expect((await post(server, "x", "no key")).status).toBe(401);
});

test("an upload by PUT is told to use POST", async () => {
  const server = await startErrand();
  const put = async (path: string) => {
    const response = await fetch(server.url + path, { method: "PUT", headers: bearer(), body: randomBytes(10) });
    return (await response.json()).error.message;
  };
  for (const rest of ["", "?filename=a.raw", "/a.raw"]) expect(await put(`/api/v1/files${rest}`)).toContain("-X POST");
  expect(await put("/api/v1/filestore")).toBe("There is no route PUT /api/v1/filestore.");
});

test("a download ignores Range", async () => {
  const url = await upload(await startErrand(), "whole");
  const response = await fetch(url, { headers: { ...bearer(), range: "bytes=1-2" } });
  expect([response.status, await response.text()]).toEqual([200, "whole"]);
});

test("an upload that keeps moving outlasts the time that any other request has to arrive", async () => {
  const app = await createApp(
    { db: ":memory:", port: 0, apiKey: ADMIN_KEY, secret: SECRET, logLevel: "silent", env: {} },
    {
      async routes({ server }) {
        Object.assign(server, { requestTimeout: 500, headersTimeout: 500, connectionsCheckingInterval: 50 });
      },
    },
  );
  onTestFinished(app.close);
  const server = { ...app, ...(await app.listen()) };
  const slow = beginUpload(server, 2);
  await expect.poll(async () => (await holdings(server)).files).toBe(1);
  const other = request(`${server.url}/a2a`, {
    method: "POST",
    headers: { ...bearer(), "content-type": "application/json" },
  });
  other.on("error", () => {}).write("{");
  expect((await once(other, "response"))[0].statusCode).toBe(408);
  slow.sending.end("ok");
  expect(await (await fetchFile((await slow.answer).url)).text()).toBe("ok");
});

test("a reader that stalls is dropped, and gives its memory back", async () => {
  const server = await startErrand({ files: { stallTimeout: "500ms" } });
  const url = await upload(server, Buffer.alloc(30 * MB));
  const response = await new Promise((resolve) => get(url, { headers: bearer() }, resolve));
  expect(server.host.memory.used).toBeGreaterThan(0);
  await expect.poll(() => server.host.memory.used).toBe(0);
  await expect(response.toArray()).rejects.toThrow("aborted");
});

test("uploads wait for memory, and those of one key keep no other key waiting", async () => {
  const server = await startErrand({ limits: { memoryBytes: 4 * MB } });
  const slow = beginUpload(server, 2);
  await expect.poll(async () => (await holdings(server)).files).toBe(1);
  const waiting = post(server, "next");
  expect((await post(server, "other", (await makeKey(server, { name: "ada" })).key)).status).toBe(200);
  expect((await holdings(server)).files).toBe(2);
  slow.sending.end("ok");
  expect([(await slow.answer).status, (await waiting).status]).toEqual([200, 200]);
});

test.for([
  [(ctx) => ctx.file({ text: "a" }), "ctx.file takes a file part"],
  [(ctx) => ctx.file({ url: "http://127.0.0.1:1/a.pdf" }).toArray(), "is no file of this caller"],
  [(ctx) => ctx.saveFile(42), "ctx.saveFile takes bytes"],
  [(ctx) => ctx.saveFile([randomBytes(MB), {}]), "ctx.saveFile takes bytes"],
  [(ctx) => ctx.saveFile("a", { name: "a" }), 'and not "name"'],
  [(ctx) => ctx.withFiles([], () => {}), "call it inside a step"],
] as const)("misuse %# fails the task with the cause", async ([misuse, cause]) => {
  const server = await startErrand({ skills: { misuse: async (_, ctx) => void (await misuse(ctx)) } });
  expect(statusText(await server.send("", { skill: "misuse" }))).toContain(cause);
  await expect.poll(() => holdings(server)).toEqual(NOTHING);
});

test("a stream that fails where no one listens shows in the timeline, and the process lives", async () => {
  const careless = async (_, ctx) => {
    await new Promise((resolve) => ctx.file({ url: "/nothing" }).on("close", resolve).resume());
  };
  const server = await startErrand({ skills: { careless } });
  const { id } = await server.send("", { skill: "careless" });
  expect(JSON.stringify(await readApi(server, `/tasks/${id}/timeline`))).toContain("A stream of ctx.file failed");
});

import { expect, test } from "vitest";
import { createProgram } from "../../../src/cli/program.js";
import { scriptedAgent, taskIn } from "../../support/remote.js";
import { folder } from "../../support/server.js";
import { market, price } from "./market.js";

const done = () => ({ message: { parts: [{ text: "ok" }] } });
const skill = (id: string, description = "Does it") => ({ id, name: id, description, tags: [] });
const provider = { organization: "Numbers Ltd", url: "https://numbers.example" };

test("whatever says who a listing is or what it offers needs a new approval, from its fields or from its card", async () => {
  const { admin, seller, list } = await market();
  const remote = await scriptedAgent(done, { skills: [skill("a"), skill("b")] });
  const id = await list({ url: remote.url });
  const cases: [fields: object, card: object, term: string, status: string][] = [
    [{}, { name: "Bank" }, "name", "pending"],
    [{ name: "Other bank" }, {}, "name", "pending"],
    [{ name: null }, {}, "name", "pending"],
    [{ description: "The bank's own" }, {}, "description", "pending"],
    [{}, { provider }, "provider", "pending"],
    [{ provider: { ...provider, url: "https://bank.example" } }, {}, "provider", "pending"],
    [{ documentationUrl: "https://bank.example/login" }, {}, "documentationUrl", "pending"],
    [{}, { iconUrl: "https://bank.example/icon.png" }, "iconUrl", "pending"],
    [{}, { skills: [skill("a", "Pays out"), skill("b")] }, "skills", "pending"],
    [{}, { skills: [skill("b")] }, "skills", "approved"],
    [{ tags: ["money"] }, {}, "tags", "approved"],
    [{ authentication: { apiKey: "remote-secret" } }, {}, "credentials", "approved"],
  ];
  for (const [fields, card, term, status] of cases) {
    Object.assign(remote.state.card, card);
    expect(await seller("PATCH", `/${id}`, fields)).toMatchObject({ status, review: { changes: [{ term }] } });
    await admin("POST", `/${id}/approve`, { force: true });
  }

  expect((await admin("PATCH", `/${id}`, { name: "By the admin" })).status).toBe("approved");
  Object.assign(remote.state.card, { provider: undefined, iconUrl: "https://bank.example/other.png" });
  expect((await admin("PATCH", `/${id}`, { name: "Again" })).status).toBe("pending");
});

test("a reviewer is told where calls go, all that has changed since the approval, and of a namesake", async () => {
  const { errand, admin, seller, list } = await market({ name: "The Bank" });
  const [remote, other] = await Promise.all([scriptedAgent(done), scriptedAgent(done)]);
  const id = await list({ url: remote.url, pricing: price("1") });
  // As release 1 left its approved listings.
  await errand.host.db.transaction((tx) => tx.run("DELETE FROM listing_reviews"));
  await seller("PATCH", `/${id}`, { endpoint: `${other.url}/rpc`, pricing: price("2") });
  const own = await seller("PATCH", `/${id}`, { name: "the\u200b bank.", pricing: price("1.0") });
  expect(own.review).not.toHaveProperty("namesakes");
  expect(await admin("GET", `/${id}`)).toMatchObject({
    remote: { url: remote.url, endpoint: `${other.url}/rpc` },
    review: {
      namesakes: ["host"],
      changes: [
        { term: "endpoint", before: [`${remote.url}/rpc`], after: [`${other.url}/rpc`] },
        { term: "name", before: ["Scripted"], after: ["the\u200b bank."] },
      ],
    },
  });
  await admin("POST", `/${id}/approve`);
  expect((await admin("GET", `/${id}`)).review.changes).toEqual([]);
});

test("a seller sees the reviewer's report and reason, and may ask for another review", async () => {
  const db = `${folder()}/errand.db`;
  const { errand, admin, seller } = await market({ db });
  const remote = await scriptedAgent(() => ({ task: taskIn("FAILED") }));
  const { id } = await seller("POST", "", { url: remote.url });
  const queue = async () => (await admin("GET", "?only=awaitingReview")).totalSize;
  expect((await seller("POST", `/${id}/resubmit`)).code).toBe(409);
  await admin("POST", `/${id}/approve`);
  await admin("POST", `/${id}/suspend`, { reason: "It fails\u0000" });
  expect((await seller("GET", `/${id}`)).review).toMatchObject({ reason: "It fails\u0000", report: { passed: false } });
  expect(await queue()).toBe(0);

  expect((await seller("PATCH", `/${id}`, { tags: ["a"] })).review.report).not.toBeNull();
  expect((await seller("PATCH", `/${id}`, { endpoint: `${remote.url}/v2` })).review.report).toBeNull();
  expect(await seller("POST", `/${id}/resubmit`)).toMatchObject({
    status: "suspended",
    remote: { awaitsReview: true },
  });
  expect(await queue()).toBe(1);

  await (await createProgram()).parseAsync(["agents", "suspend", id, "--reason", "Still", "--db", db], {
    from: "user",
  });
  expect([(await seller("GET", `/${id}`)).review.reason, await queue()]).toEqual(["Still", 0]);
  await admin("POST", `/${id}/approve`, { force: true });
  expect((await seller("GET", `/${id}`)).review.reason).toBeNull();
  await seller("DELETE", `/${id}`);
  expect(await errand.host.db.all("SELECT * FROM listing_reviews")).toEqual([]);
});

test("a second suspension stops the approval of a listing that was suspended already", async () => {
  const { admin, seller } = await market();
  const remote = await scriptedAgent(() => admin("POST", `/${id}/suspend`).then(done));
  const { id } = await seller("POST", "", { url: remote.url });
  await admin("POST", `/${id}/suspend`);
  expect((await admin("POST", `/${id}/approve`)).code).toBe(409);
  expect((await admin("GET", `/${id}`)).status).toBe("suspended");
});

test("the audit log has a listing's price as its seller wrote it", async () => {
  const { errand, list } = await market();
  await list({ url: (await scriptedAgent(done)).url, pricing: price("0.25") });
  const { records } = await (await errand.api("GET", "/audit?action=listing.submit")).json();
  expect(records).toMatchObject([{ details: { price: "0.25" } }]);
});

test("a listing, its review and its earnings stay with a key that is rotated", async () => {
  const { errand, seller, buyerKey, list } = await market();
  const id = await list({ url: (await scriptedAgent(done)).url, pricing: price("1") });
  const { key } = await (await errand.api("POST", "/keys/seller/rotate")).json();
  await errand.api("POST", "/credits/accounts/buyer/grants", { amount: "5" });
  await errand.agent(id, buyerKey).send("hi");
  const json = async (...args: [string, string, unknown?]) => (await errand.api(args[0], args[1], args[2], key)).json();
  expect((await seller("GET", `/${id}`)).code).toBe(401);
  expect((await json("GET", "/listings?only=mine")).listings).toMatchObject([{ id }]);
  expect(await json("PATCH", `/listings/${id}`, { tags: ["a"] })).toMatchObject({ status: "approved", review: {} });
  expect(await json("GET", "/credits/accounts/seller/earnings")).toEqual({
    total: "0.8",
    agents: [{ agent: id, calls: 1, amount: "0.8" }],
    platformShare: 0.2,
  });
  expect((await errand.api("DELETE", `/listings/${id}`, undefined, key)).status).toBe(204);
});

test("a statement keeps a listing's approved name until a new one is approved, also after a deletion", async () => {
  const { errand, admin, seller, buyerKey, list } = await market();
  const id = await list({ url: (await scriptedAgent(done)).url, pricing: price("1") });
  await errand.api("POST", "/credits/accounts/buyer/grants", { amount: "5" });
  await errand.agent(id, buyerKey).send("hi");
  const stated = async () =>
    (await (await errand.api("GET", "/credits/accounts/buyer/statement", undefined, buyerKey)).json()).entries[0]
      .agentName;

  for (const name of ["Bank", "Other bank"]) {
    expect(await seller("PATCH", `/${id}`, { name })).toMatchObject({ name, status: "pending" });
    expect(await stated()).toBe("Scripted");
  }
  await admin("POST", `/${id}/approve`);
  expect(await stated()).toBe("Other bank");
  await admin("PATCH", `/${id}`, { name: "By the admin" });
  expect(await stated()).toBe("By the admin");
  await admin("POST", `/${id}/suspend`);
  await seller("PATCH", `/${id}`, { name: "Last word" });
  await seller("DELETE", `/${id}`);
  expect(await stated()).toBe("By the admin");
});

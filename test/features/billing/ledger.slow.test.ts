import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { toDecimal, toMillionths } from "../../../src/features/billing/amount.js";
import { runErrand } from "../../support/process.js";
import { AT_ONCE, folder } from "../../support/server.js";
import { SOUND, startShop } from "./shop.js";

test("every amount survives the trip to text and back", () => {
  const trip = fc.property(fc.integer({ min: 0, max: 10 ** 15 - 1 }), (n) => toMillionths(toDecimal(n)) === n);
  fc.assert(trip, { seed: 6, numRuns: 2000 });
  expect([0, 1, -50_000, 100_000_000].map(toDecimal)).toEqual(["0", "0.000001", "-0.05", "100"]);
});

const NAMES = ["ada", "bob"];
const PRICE = 700_001;
const who = fc.constantFrom(...NAMES);
const millionths = fc.integer({ min: 1, max: 3_000_000 });
const action = fc.oneof(
  fc.record({ act: fc.constantFrom("grants", "grants", "withdrawals"), who, millionths }),
  fc.record({ act: fc.constant("send"), who, text: fc.subarray(["write", "ask", "hang", "fail", "reject"]) }),
  fc.record({ act: fc.constant("send"), who, text: fc.subarray(["write", "ask"]) }),
  fc.record({ act: fc.constantFrom("cancel", "answer"), who, task: fc.nat() }),
);

test("whatever races, the ledger sums to zero, no reservation outlives its task, and callers pay what they owe", async () => {
  const ends = new Set<string>();
  const rounds = fc.array(fc.array(action, { minLength: 2, maxLength: 6 }), { minLength: 4, maxLength: 8 });
  const addsUp = fc.asyncProperty(rounds, async (rounds) => {
    const shop = await startShop({ price: toDecimal(PRICE) });
    const people = {};
    for (const name of NAMES) people[name] = { ...(await shop.customer(name, "1")), given: 1_000_000, ids: [] };
    /** Too few credits, a task that has ended, and a task that asks nothing. */
    const refused = (error) => expect([-32000, -32002, -32004]).toContain(error.code);

    async function perform({ act, who, millionths, text, task }) {
      const person = people[who];
      const id = person.ids[task % person.ids.length];
      if (act === "send") person.ids.push((await person.send(text.join(" "), AT_ONCE)).id);
      else if (act === "cancel" && id) await person.call("CancelTask", { id });
      else if (act === "answer" && id) await person.send("yes", { taskId: id, ...AT_ONCE });
      else if (millionths && (await shop.move(act, who, { amount: toDecimal(millionths) })).ok) {
        person.given += act === "grants" ? millionths : -millionths;
      }
    }

    for (const round of rounds) {
      const [audit] = await Promise.all([shop.read("/audit"), ...round.map((one) => perform(one).catch(refused))]);
      expect(audit).toEqual({ ...SOUND, openReservations: expect.any(Number) });
    }
    for (const name of NAMES) {
      const { ids, given, call, get } = people[name];
      await Promise.all(ids.map((id) => call("CancelTask", { id }).catch(refused)));
      const tasks = await Promise.all(ids.map(get));
      const outcomes = tasks.map(({ status, artifacts }) => status.state.slice(11) + (artifacts ? " with output" : ""));
      const owed = outcomes.filter((outcome) => /^COMPLETED|^CANCELED with output/.test(outcome)).length * PRICE;
      expect(await shop.balance(name)).toEqual({ account: name, available: toDecimal(given - owed), reserved: "0" });
      for (const outcome of outcomes) ends.add(outcome);
    }
    expect(await shop.read("/audit")).toEqual(SOUND);
    await shop.close();
  });
  await fc.assert(addsUp, { seed: 7, numRuns: 15 });
  expect([...ends]).toEqual(expect.arrayContaining(["COMPLETED", "FAILED", "CANCELED", "CANCELED with output"]));
});

test.each([
  ["UPDATE accounts SET available = available + 1 WHERE name = 'ada'", { sum: "0.000001", driftedAccounts: 1 }],
  ["DELETE FROM ledger WHERE account = 'platform:grants'", { unbalancedTransfers: 1, driftedAccounts: 1 }],
  ["UPDATE tasks SET state = 'TASK_STATE_FAILED'", { strayReservations: 1 }],
  ["DELETE FROM reservations", { driftedAccounts: 1 }],
  ["UPDATE accounts SET available = -1 WHERE name = 'ada'", { overdrawnAccounts: 1 }],
])("the audit notices %s", async (damage, found) => {
  const shop = await startShop();
  await (await shop.customer("ada", "2")).send("ask");
  expect(await shop.read("/audit")).toEqual({ ...SOUND, openReservations: 1 });
  await shop.host.db.transaction((tx) => tx.run(damage));
  expect(await shop.read("/audit")).toMatchObject({ ok: false, ...found });
});

test("a key reads its own account and no other, and cannot grant", async () => {
  const shop = await startShop();
  const { key } = await shop.customer("Ada Lovelace/é", "2");
  const own = `/credits/accounts/${encodeURIComponent("Ada Lovelace/é")}`;
  const status = async (method: string, path: string, body?: object) =>
    (await shop.api(method, path, body, key)).status;
  expect([await status("GET", own), await status("GET", `${own}/statement`)]).toEqual([200, 200]);
  for (const path of ["/accounts", "/accounts/bob", "/accounts/bob/statement", "/audit", "/payments"]) {
    expect(await status("GET", `/credits${path}`)).toBe(403);
  }
  expect(await status("POST", `${own}/grants`, { amount: "1" })).toBe(403);
});

test("keys named platform and agent do not hide the ledger's own accounts", async () => {
  const shop = await startShop();
  await shop.customer("platform");
  await (await shop.customer("agent", "1")).send("");
  expect(await shop.balance("platform:fees")).toEqual({ account: "platform:fees", available: "0.2", reserved: "0" });
  expect((await shop.move("withdrawals", "agent:host", { amount: "0.8" })).status).toBe(200);
});

test("a grant with a reference happens once, and the reference cannot name another amount", async () => {
  const shop = await startShop();
  const grant = (amount: string) => shop.move("grants", "ada", { amount, reference: "invoice 17", note: "née\u0000" });
  await Promise.all([grant("5"), grant("5.0")]);
  expect((await grant("6")).status).toBe(409);
  expect((await shop.read("/accounts/ada/statement")).entries).toMatchObject([{ balance: "5", note: "née\u0000" }]);
});

test("bad amounts and accounts are refused with the cause, and move nothing", async () => {
  const shop = await startShop();
  await shop.move("grants", "ada", { amount: 3 });
  for (const [kind, account, amount, cause] of [
    ...["0", "-1", "1e3", "0.0000001", "1,5", "", "1000000000"].map((amount) => [
      "grants",
      "ada",
      amount,
      "Expected an amount",
    ]),
    ["grants", "platform:fees", "1", "colon"],
    ["grants", "a\u0000b", "1", "control character"],
    ["withdrawals", "ada", "3.000001", "has only 3"],
    ["withdrawals", "platform:grants", "1", "cannot come from it"],
  ]) {
    const response = await shop.move(kind, account, { amount });
    expect([response.status, await response.text()]).toEqual([400, expect.stringContaining(cause)]);
  }
  expect(await shop.balances()).toEqual({ ada: "3", "platform:grants": "-3" });
});

test("no more is issued than can be counted exactly", async () => {
  const shop = await startShop();
  const grants = Array.from({ length: 9 }, () => shop.move("grants", "ada", { amount: "999999999.999999" }));
  expect((await Promise.all(grants)).filter(({ ok }) => ok)).toHaveLength(8);
  expect(await shop.balance("ada")).toMatchObject({ available: "7999999999.999992" });
});

test("statements and accounts come by the page", async () => {
  const shop = await startShop();
  for (const amount of ["1", "2", "3"]) await shop.move("grants", "ada", { amount });
  const first = await shop.read("/accounts/ada/statement?pageSize=2");
  expect(first.entries.map(({ balance }) => balance)).toEqual(["6", "3"]);
  const rest = await shop.read(`/accounts/ada/statement?pageToken=${first.nextPageToken}`);
  expect(rest).toMatchObject({ entries: [{ balance: "1" }], nextPageToken: "" });
  const { nextPageToken } = await shop.read("/accounts?pageSize=1");
  expect((await shop.read(`/accounts?pageToken=${nextPageToken}`)).accounts).toMatchObject([
    { account: "platform:grants" },
  ]);
});

test("a grant that would reach no one warns and names the near match, or is refused on request", async () => {
  const shop = await startShop();
  const { keys } = shop.host.access;
  const buyer = await keys.create({ name: "buyer" });
  await keys.create({ name: "shop", actsForUsers: true });
  await keys.revoke((await keys.create({ name: "former" })).id);
  const grant = async (account: string, more = {}) =>
    (await shop.move("grants", account, { amount: "1", ...more })).json();
  for (const [account, warning] of [
    ["buyer", undefined],
    ["env", undefined],
    [`payer:eip155:8453:0x${"1".repeat(40)}`, undefined],
    ["shop:ada", undefined],
    ["BUYER", 'No key is named "BUYER". Did you mean "buyer"?'],
    ["byuer", 'No key is named "byuer". Did you mean "buyer"?'],
    ["newcomer", 'No key is named "newcomer".'],
    [buyer.id, 'The account of the key "buyer" is "buyer".'],
    ["former", 'The key "former" has been revoked.'],
    ["buyer:ada", 'The key "buyer" does not act for users.'],
    ["shop:Ada", '"shop:Ada" has no account yet. Did you mean "shop:ada"?'],
  ]) {
    expect((await grant(account, { onlyIfClaimed: true })).error?.message).toBe(warning);
    const granted = await grant(account);
    expect([granted.warning, granted.available], account).toEqual([warning, warning ? "1" : "2"]);
  }
});

test("errand credits works beside a running server", async () => {
  const cwd = folder();
  const db = join(cwd, "errand.db");
  const shop = await startShop({ db });
  const credits = (...args: string[]) => runErrand(["credits", ...args, "--db", db], { cwd });
  const ada = await shop.customer("ada");
  expect((await credits("grant", "ada", "2.50", "--note", "Welcome")).stdout).toBe("ada: 2.5 available, 0 reserved\n");
  const task = await ada.send("");
  const [statement, payout, typo] = await Promise.all([
    credits("statement", "ada"),
    credits("withdraw", "agent:host", "0.8", "--json"),
    credits("grant", "ada", "two"),
  ]);
  expect(statement.stdout).toMatch(new RegExp(`charge .* 1\\.5 +host ${task.id}\n.*\n.*grant .*Welcome\n$`));
  expect(JSON.parse(payout.stdout)).toEqual({ account: "agent:host", available: "0", reserved: "0" });
  expect(typo).toMatchObject({ code: 1, stdout: "", stderr: expect.stringContaining("amount: Expected an amount") });

  expect(await credits("grant", "Ada", "1")).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('No key is named "Ada". Did you mean "ada"?'),
  });

  await shop.host.db.transaction((tx) => tx.run("UPDATE accounts SET available = 0 WHERE name = 'ada'"));
  expect(await credits("audit")).toMatchObject({ code: 1, stdout: expect.stringMatching(/sum +-1\.5/) });
});

// Tries each row of the table with each caller, at what belongs to one kind of owner.

import { expect, onTestFinished, test } from "vitest";
import { refuseRecords } from "../../features/audit/cases.js";
import { ATTEMPTS, type Attempt, hangUp } from "./bindings.js";
import { type Caller, CONTENT, NAME, OWNERS, type Site, startSite } from "./site.js";

/** What a request could change. Of tasks and files, only those that it names, since others may change meanwhile. */
const STORED = `WITH named AS (SELECT value FROM json_each(?))
  SELECT id, state || ' ' || seq AS holds FROM tasks WHERE id IN named
  UNION ALL SELECT id, sealed FROM webhooks WHERE task IN named
  UNION ALL SELECT id, state FROM files WHERE id IN named
  UNION ALL SELECT id, queued FROM deliveries WHERE id IN named
  UNION ALL SELECT id, outcome FROM oauth_links WHERE id IN named
  UNION ALL SELECT id, review FROM agent_switches WHERE id IN named
  UNION ALL SELECT id, owner FROM oauth_connections
  UNION ALL SELECT 'keys, settings and agents', number FROM revision
  ${["ledger", "schedule_ticks", "audit_log"].map((table) => `UNION ALL SELECT '${table}', max(id) FROM ${table}`).join(" ")}`;

/** Makes what the row names, and gives the request with that in place. */
async function prepare(site: Site, { input, has, agent, send, reads, audit }: Attempt) {
  const json = JSON.stringify(input);
  const ids = {};
  // A reading that is repeated leaves no second record.
  const shared = reads && !audit;
  for (const name of [has, ...(json.match(/(?<=\{)\w+(?=\})/g) ?? [])])
    if (name) ids[name] = await (shared ? site.shared(name, agent) : site.things[name](agent));
  const filled = JSON.parse(json.replace(/\{(\w+)\}/g, (_, name) => ids[name]));
  return {
    sendAs: (caller: Caller) => send(site, caller, filled),
    stored: () => site.server.host.db.all(STORED, [JSON.stringify(ids)]),
  };
}

const isPrivate = (text: string) => text.includes(CONTENT) || text.includes(NAME);

async function checkRefusals(site: Site, attempt: Attempt, request: Awaited<ReturnType<typeof prepare>>, row: string) {
  const before = await request.stored();
  const refused = Object.entries(site.callers).filter(([, caller]) => !attempt.who(caller));
  for (const [name, caller] of refused) {
    const { status, text } = await request.sendAs(caller);
    const expected = caller.unknown ? [401] : [403, 404, ...(attempt.alsoRefuses?.(caller) ? [400] : [])];
    expect.soft(expected, `${row} refuses ${name}: ${text.slice(-300)}`).toContain(status);
    expect.soft(isPrivate(text), `${row} leaks to ${name}`).toBe(false);
  }
  expect.soft(await request.stored(), `${row} changes nothing for those it refuses`).toEqual(before);
}

async function check(site: Site, attempt: Attempt) {
  const { db } = site.server.host;
  const { covers, who, reads, gives, shows, audit, auditsOnly, usedUp, actsOnMany, checksFirst } = attempt;
  const row = `${covers[0]} ${JSON.stringify(attempt.input)} at ${attempt.agent}`;
  const isHead = row.startsWith("HEAD");
  let request = await prepare(site, attempt);
  await checkRefusals(site, attempt, request, row);
  let used = usedUp;
  for (const [name, caller] of Object.entries(site.callers).filter(([, caller]) => who(caller))) {
    if (used && !reads) request = await prepare(site, attempt);
    used = true;
    const recorded = audit && (auditsOnly ? auditsOnly(caller) : !reads || caller.admin);
    if (recorded && !isHead) {
      const [before, restore] = [await request.stored(), await refuseRecords(site.server)];
      const { status, text } = await request.sendAs(caller);
      await restore();
      expect
        .soft([status < 300, isPrivate(text)], `${row} fails for ${name} if its record does`)
        .toEqual([false, false]);
      if (checksFirst) before.find(({ id }) => id === "keys, settings and agents").holds++;
      expect.soft(await request.stored(), `${row} changes nothing for ${name} without its record`).toEqual(before);
      if (usedUp) request = await prepare(site, attempt);
    }
    const { last } = await db.get("SELECT max(id) AS last FROM audit_log");
    const { status, text } = await request.sendAs(caller);
    expect.soft(gives ?? [200, 201, 204], `${row} lets in ${name}: ${text.slice(-300)}`).toContain(status);
    if (isHead) continue;
    if (!shows?.(caller)) expect.soft(isPrivate(text), `${row} leaks to ${name}`).toBe(false);
    else expect.soft(isPrivate(text), `${row} shows ${name} what is the owner's`).toBe(true);
    const records = await db.all(`SELECT ${actsOnMany ? "DISTINCT" : ""} action, address FROM audit_log WHERE id > ?`, [
      last,
    ]);
    expect.soft(records, `${row} records ${name}`).toEqual(recorded ? [{ action: audit, address: "127.0.0.1" }] : []);
  }
}

/** An agent's further paths differ from the host's in nothing else, so one owner is enough at each. */
function ownersFor({ agent, beneathAgent }: Attempt) {
  const [subject, user, deployer, coder] = OWNERS;
  return { host: [subject, user, deployer], desk: [beneathAgent ? deployer : subject], coder: [coder] }[agent];
}

export function routeCases(owners: (typeof OWNERS)[number][]) {
  test.for(owners)(
    "every route and method lets in whom it should, at what belongs to %s",
    { timeout: 300_000 },
    async (owner) => {
      const site = await startSite(owner);
      onTestFinished(() => hangUp(site));
      for (const attempt of ATTEMPTS) if (ownersFor(attempt).includes(owner)) await check(site, attempt);
      expect(JSON.stringify(await site.server.host.db.all("SELECT * FROM audit_log"))).not.toMatch(
        new RegExp(`${CONTENT}|sk_live_|whsec_|eyJ`),
      );
    },
  );
}

import { resolve } from "node:path";
import { type Listing, REMOTE } from "../agents/remote/listing.js";
import type { Approval } from "../agents/remote/listings.js";
import { remoteHook } from "../agents/remote/measures.js";
import { Remotes } from "../agents/remote/remotes.js";
import type { CheckReport } from "../client/check/report.js";
import { repeat } from "../engine/repeat.js";
import { hasEnded } from "../protocol/states.js";
import { claimCancels } from "../store/remote-cancels.js";
import { mayHaveRemoteWork } from "../store/remote-work.js";
import { findStranded } from "../store/stranded-tasks.js";
import type { Host, Stop } from "./host.js";

const POLL_MS = 1000;
const CANCELS_AT_ONCE = 100;
const CANCEL_RETRY_MS = 2000;

const remotesOf = (host: Host): Remotes => new Remotes({ ...host, limits: host.config.limits });

type Poll = (work: () => Promise<void>) => Stop;

/** Polls rest until there has been a remote agent. Listing or suspending one, on any node, raises the revision. */
function createPoll({ config, db, revision, log }: Host): Poll {
  let needed = Object.values(config.agents).some(({ kind }) => kind === REMOTE);
  revision.onChange(async () => {
    needed ||= await mayHaveRemoteWork(db, REMOTE);
  });
  return (work) => repeat(POLL_MS, async () => needed && work(), log);
}

/** Otherwise their credits would stay reserved until their questions expire. */
async function endStranded({ db, engine }: Host): Promise<void> {
  const stranded = await findStranded(db, REMOTE, CANCELS_AT_ONCE);
  await Promise.all(stranded.map((id) => engine.cancel(undefined, id, "The agent's listing was withdrawn.")));
}

async function startCanceler({ db, engine, log }: Host, remotes: Remotes, poll: Poll): Promise<Stop> {
  const stop = new AbortController();
  const passing = new Map<string, Promise<void>>();
  const note = (err: unknown): void => log.debug({ err }, "A cancel is left for a later attempt");
  let looking: Promise<void> | undefined;
  let again = false;

  async function claim(): Promise<void> {
    for (again = true; again && !stop.signal.aborted; ) {
      again = false;
      for (const due of await claimCancels(db, CANCELS_AT_ONCE - passing.size, CANCEL_RETRY_MS)) {
        if (passing.has(due.task)) continue;
        const { passCancel } = await import("../agents/remote/cancels.js");
        const passed = passCancel(remotes, engine.tasks, due, AbortSignal.any([stop.signal])).catch(note);
        passing.set(
          due.task,
          passed.finally(() => passing.delete(due.task)),
        );
      }
    }
  }

  function look(): Promise<void> {
    again = true;
    looking ??= claim()
      .catch(note)
      .finally(() => {
        looking = undefined;
      });
    return looking;
  }

  engine.onCommit(({ state, hooks }) => {
    if (hasEnded(state) && state !== "TASK_STATE_COMPLETED" && hooks.split(" ").includes(REMOTE)) void look();
  });
  const stopPolling = poll(look);
  return async () => {
    stop.abort();
    await Promise.all([stopPolling(), looking]);
    await Promise.all(passing.values());
  };
}

async function wireConfigured({ config, vault, workers }: Host, remotes: Remotes): Promise<void> {
  const listed = Object.entries(config.agents).flatMap(([id, agent]) =>
    agent.kind === REMOTE ? { id, ...agent } : [],
  );
  if (listed.length === 0) return;
  const { configure, startCardReaders } = await import("../agents/remote/configured.js");
  for (const { id, kind: _, authentication, mapping, ...rest } of listed) {
    const sealed = authentication && vault.seal(authentication);
    const listing = { ...rest, sealed, mapping: mapping && resolve(config.baseDir, mapping) };
    // Now, so that a module that does not load stops the start.
    if (config.serving) await remotes.mapping(id, listing);
    await configure(remotes, id, listing);
  }
  const ids = listed.map(({ id }) => id);
  workers.push(() => startCardReaders(remotes, ids));
}

export async function wireRemote(host: Host): Promise<void> {
  const { registry, db } = host;
  const remotes = remotesOf(host);
  registry.defineKind<Listing>(REMOTE, ({ id, definition }) => remotes.build(id, definition, false));
  await wireConfigured(host, remotes);
  host.hooks.push(remoteHook());
  const poll = createPoll(host);
  host.workers.push(
    () => startCanceler(host, remotes, poll),
    async () => poll(() => endStranded(host)),
  );
  host.apiRoutes.push(async (app, context) => {
    const [{ Catalog }, { Listings }, { listingRoutes }, { invokeRoute }] = await Promise.all([
      import("../agents/remote/catalog.js"),
      import("../agents/remote/listings.js"),
      import("../server/admin/listings.js"),
      import("../server/admin/invoke.js"),
    ]);
    listingRoutes(app, context, new Catalog(registry, db), new Listings(remotes, host.revision));
    invokeRoute(app, context);
  });
}

/** Approves an agent of any kind. A remote one is checked first, and only `force` approves it despite a failure. */
export async function approveAgent(
  host: Host,
  id: string,
  approval: Approval = {},
): Promise<{ approved: boolean; report?: CheckReport }> {
  const { Listings } = await import("../agents/remote/listings.js");
  return new Listings(remotesOf(host), host.revision).approve(id, approval);
}

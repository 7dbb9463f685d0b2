import { type Command, Option } from "commander";
import type { Host } from "../app.js";
import { addFlag, changeStore, type StoreFlags, storeCommand, withStore } from "./flags.js";
import { print, printable, remark, table, withExamples } from "./output.js";

type Registered = ReturnType<Host["registry"]["require"]>;
/** A remote agent also has what was last read from its card. */
type MaybeRemote = Registered["agent"] & { listing?: { reading?: { endpoint: { url: string } } } };
type Switch = Parameters<Host["registry"]["switch"]>[1];

const summary = ({ agent: { id, kind, name }, enabled, review }: Registered): object => ({
  id,
  kind,
  name,
  enabled,
  review,
});

const stateOf = ({ enabled, review }: Registered): string =>
  [enabled ? "" : "disabled", review === "approved" ? "" : review].filter(Boolean).join(", ") || "enabled";

function list(flags: StoreFlags): Promise<void> {
  return withStore(flags, ({ registry }) => {
    const agents = registry.list();
    const rows = agents.map((found) => [found.agent.id, found.agent.kind, stateOf(found), found.agent.name]);
    print(flags, { agents: agents.map(summary) }, table([["ID", "KIND", "STATE", "NAME"], ...rows]));
  });
}

function printState({ registry }: Host, id: string, flags: StoreFlags): void {
  const found = registry.require(id);
  print(flags, summary(found), `${id} is now ${stateOf(found)}.`);
}

const switching =
  (change: Switch) =>
  (id: string, flags: StoreFlags): Promise<void> =>
    changeStore(flags, async (host, record) => {
      await host.registry.switch(id, change, record);
      printState(host, id, flags);
    });

/** A listing's card, and not the address that was submitted, decides where its calls go. */
function remarkOnEndpoint({ agent }: Registered): void {
  const url = (agent as MaybeRemote).listing?.reading?.endpoint.url;
  // A query may hold a credential.
  if (url) remark(printable(`Its calls go to ${url.split("?")[0]}`));
}

function approve(id: string, flags: StoreFlags & { force?: boolean }): Promise<void> {
  return changeStore(flags, async (host, record) => {
    if (!host.approve) await host.registry.switch(id, { review: "approved" }, record);
    const { approved = true, report } = (await host.approve?.(id, flags, record)) ?? {};
    if (!flags.json) remarkOnEndpoint(host.registry.require(id));
    if (approved) {
      const shortfalls = report?.checks.filter(({ outcome }) => outcome === "gap" || outcome === "fail") ?? [];
      if (!flags.json) for (const { name, detail } of shortfalls) remark(printable(`Its check of ${name}: ${detail}`));
      return printState(host, id, flags);
    }
    const { describeReport } = await import("./a2a/printer.js");
    if (report) print(flags, { ...summary(host.registry.require(id)), report }, describeReport(report));
    throw new Error(`${id} failed its check and was not approved. To approve it anyway, add --force.`);
  });
}

function suspend(id: string, flags: StoreFlags & { reason?: string }): Promise<void> {
  return changeStore(flags, async (host, record) => {
    await (host.suspend?.(id, { reason: flags.reason }, record) ??
      host.registry.switch(id, { review: "suspended" }, record));
    printState(host, id, flags);
  });
}

export function addAgentsCommand(program: Command): void {
  const agents = program.command("agents").description("List agents, turn them on and off, and review listings");
  storeCommand(agents, "list", "List every agent with its state").action(list);
  storeCommand(agents, "enable <id>", "Turn an agent on").action(switching({ enabled: true }));
  storeCommand(agents, "disable <id>", "Turn an agent off; its tasks run on").action(switching({ enabled: false }));
  storeCommand(agents, "approve <id>", "Approve an agent; a remote one is checked first")
    .option("--force", "approve it even if the check fails")
    .action(approve);
  const suspending = storeCommand(agents, "suspend <id>", "Take an agent's approval away");
  addFlag(suspending, new Option("--reason <text>", "shown to a listing's submitter"), "ERRAND_REASON").action(suspend);
  withExamples(agents, ["errand agents list", "errand agents disable reports", "errand agents approve analyst"]);
}

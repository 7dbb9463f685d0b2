import { type Command, InvalidArgumentError } from "commander";
import type { Host } from "../app.js";
import { changeStore, type StoreFlags, storeCommand, withStore } from "./flags.js";
import { agentLabel, print, remark, table, withExamples } from "./output.js";

type Keys = Host["access"]["keys"];
type Key = ReturnType<Keys["list"]>[number];
type KeyChange = Parameters<Keys["update"]>[1];

/** A wrapped value, since commander would turn a parsed null into an empty string. */
type Limit = { value: number | null };

interface KeyFlags extends StoreFlags {
  agent?: string;
  admin?: boolean;
  rateLimit?: Limit;
  spendingCap?: Limit;
  /** False for `--no-role`. */
  role?: string[] | false;
  userRole?: string[] | false;
  expires?: string;
  actsForUsers?: boolean;
  deploys?: boolean;
  endOverlap?: boolean;
}

function limit(text: string): Limit {
  if (text === "default") return { value: null };
  if (/^\d+(\.\d+)?$/.test(text)) return { value: Number(text) };
  throw new InvalidArgumentError('Expected a number such as 60, or "default".');
}

const gather = (role: string, earlier: string[] | false = []): string[] => [...(earlier || []), role];

function withChangeOptions(command: Command): Command {
  return command
    .option("--role <role>", "a role that it has; may be repeated", gather)
    .option("--expires <when>", 'a duration such as 90d, a date, or "never" (default: never)')
    .option("--acts-for-users", "let it name a user in X-Errand-User")
    .option("--user-role <role>", "a role that each of its users has; may be repeated", gather)
    .option("--deploys", "let it deploy agents, and make keys for them")
    .option("--rate-limit <requests>", "requests a minute; 0 for no limit (default: the setting rateLimit)", limit)
    .option("--spending-cap <usd>", "model usage for each 30 days (default: no cap)", limit);
}

const changeOf = ({ role, userRole, expires, actsForUsers, deploys, ...limits }: KeyFlags): KeyChange => ({
  roles: role === false ? [] : role,
  userRoles: userRole === false ? [] : userRole,
  expires: expires === "never" ? null : expires,
  actsForUsers,
  deploys,
  rateLimit: limits.rateLimit?.value,
  spendingCap: limits.spendingCap?.value,
});

const hasExpired = ({ expiresAt }: Key): boolean => expiresAt !== null && Date.parse(expiresAt) <= Date.now();

function accessOf({ admin, agent, actsForUsers, userRoles, deploys }: Key, registry: Host["registry"]): string {
  const users = userRoles.length > 0 ? `acts for users (${userRoles.join(", ")})` : "acts for users";
  const reach = admin ? "admin" : agent ? `agent ${agentLabel(agent, registry.nameOf(agent))}` : "all agents";
  return [reach, actsForUsers && users, deploys && "deploys"].filter(Boolean).join(", ");
}

/** Someone may mean months by 6m. */
function remarkOnExpiry({ json, expires }: KeyFlags, { expiresAt }: Key): void {
  if (!json && expires && expiresAt) remark(`It expires at ${expiresAt}.`);
}

function create(name: string, flags: KeyFlags): Promise<void> {
  return changeStore(
    flags,
    async ({ access }, record) => {
      const wasOpen = access.open;
      const created = await access.keys.create(
        { name, agent: flags.agent, admin: flags.admin, ...changeOf(flags) },
        record,
      );
      if (!flags.json) remark(`Created the key "${created.name}" (${created.id}). It is shown only this once:`);
      print(flags, created, created.key);
      remarkOnExpiry(flags, await access.keys.resolve(created.id));
      if (wasOpen && !flags.json) remark("From now on, every call to this server needs a key.");
    },
    { create: true },
  );
}

function list(flags: StoreFlags): Promise<void> {
  return withStore(flags, ({ access, registry }) => {
    const keys = access.keys.list();
    const rows = keys.map((key) => [
      key.id,
      key.name,
      accessOf(key, registry),
      key.rateLimit === null ? "default" : key.rateLimit === 0 ? "none" : `${key.rateLimit}/min`,
      key.spendingCap === null ? "none" : `$${key.spendingCap}`,
      key.createdAt.slice(0, 10),
      hasExpired(key) ? "expired" : (key.expiresAt?.slice(0, 10) ?? "never"),
      key.roles.join(", "),
      key.overlapEndsAt ?? "",
    ]);
    const head = ["ID", "NAME", "ACCESS", "RATE LIMIT", "SPENDING CAP", "CREATED", "EXPIRES", "ROLES"];
    if (keys.some((key) => key.overlapEndsAt)) head.push("OLD SECRET ENDS");
    print(
      flags,
      { keys },
      keys.length > 0 ? table([head, ...rows]) : "No keys. Make one with: errand keys create NAME",
    );
  });
}

function update(id: string, flags: KeyFlags): Promise<void> {
  const change = { ...changeOf(flags), endOverlap: flags.endOverlap };
  if (Object.values(change).every((value) => value === undefined)) {
    throw new Error("Give --rate-limit or --spending-cap, or another flag that says what to change, such as --role.");
  }
  return changeStore(flags, async ({ access }, record) => {
    const key = await access.keys.update(id, change, record);
    print(flags, key, `Changed "${key.name}" (${key.id}).`);
    remarkOnExpiry(flags, key);
  });
}

function rotate(id: string, flags: StoreFlags & { overlap?: string }): Promise<void> {
  return changeStore(flags, async ({ access }, record) => {
    const rotated = await access.keys.rotate(id, { overlap: flags.overlap }, record);
    if (!flags.json) remark(`The key "${rotated.name}" (${rotated.id}) has a new secret. It is shown only this once:`);
    print(flags, rotated, rotated.key);
    if (flags.json) return;
    const key = await access.keys.resolve(rotated.id);
    if (hasExpired(key)) remark('The key has expired. Extend it with "errand keys update --expires".');
    else remark(key.overlapEndsAt ? `The old secret works until ${key.overlapEndsAt}.` : "The old secret has ended.");
  });
}

function revoke(id: string, flags: StoreFlags): Promise<void> {
  return changeStore(flags, async ({ access }, record) => {
    const key = await access.keys.revoke(id, record);
    print(flags, key, `Revoked "${key.name}" (${key.id}).`);
  });
}

export function addKeysCommand(program: Command): void {
  const keys = program.command("keys").description("Create, list, rotate and revoke API keys");
  const creating = storeCommand(keys, "create <name>", "Create a key and print it, this once")
    .option("--agent <id>", "let it call this agent alone")
    .option("--admin", "let it manage the server too");
  const examples = [
    "errand keys create ops --admin",
    "errand keys create shop --agent support --rate-limit 600",
    "errand keys create ada --role manager --expires 90d",
  ];
  withExamples(withChangeOptions(creating).action(create), examples);
  storeCommand(keys, "list", "List the live keys").action(list);
  withChangeOptions(
    storeCommand(keys, "update <id>", "Change a key, given by id or name. Roles replace those that it has"),
  )
    .option("--no-role", "take all its roles")
    .option("--no-user-role", "take all its users' roles")
    .option("--no-acts-for-users", "stop it from naming users")
    .option("--no-deploys", "stop it from deploying")
    .option("--end-overlap", "end the secrets that it had before a rotation")
    .action(update);
  storeCommand(keys, "rotate <id>", "Give a key a new secret, and change nothing else")
    .option("--overlap <duration>", "how long the old secret goes on working (default: not at all)")
    .action(rotate);
  storeCommand(keys, "revoke <id>", "Revoke a key, given by id or name, and end its streams").action(revoke);
  const later = ["update shop --rate-limit default", "rotate shop --overlap 1h", "revoke shop"];
  withExamples(keys, [...examples, ...later.map((words) => `errand keys ${words}`)]);
}

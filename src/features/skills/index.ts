import { dirname, join, resolve } from "node:path";
import * as zod from "zod";
import { type Agent, HOST } from "../../agents/agent.js";
import { agentFields, retentionField } from "../../agents/agent-config.js";
import { ignoredProperties } from "../../agents/handler.js";
import type { Skill } from "../../agents/skill.js";
import type { Config } from "../../config/schema.js";
import { agentsOfKind, type Base, type Feature, type SkillFiles } from "../feature.js";
import { directory, listCapabilities } from "./built-in.js";
import { toSkill } from "./definition.js";
import { loadSkillFiles, loadSkillFolder } from "./folder.js";
import { watchFolders } from "./watch.js";

export const skillsAgent = zod.strictObject({
  kind: zod.literal("skills"),
  ...agentFields,
  ...retentionField,
  dir: zod.string().min(1),
  defaultSkill: zod.string().optional(),
});

type Skills = ReadonlyMap<string, Skill>;

/** An agent whose skills are its author's own. */
interface Plan {
  source?: Config["skills"];
  /** In place of `source`. */
  files?: SkillFiles["files"];
  /** The key of `defaultSkill` in errand.yaml. */
  defaultKey?: string;
  build(skills: Skills): Agent;
}

function hostPlan(config: Config, builtIns: Record<string, Skill>): Plan {
  const { name = "Errand", description = "An A2A agent served by Errand", defaultSkill = "directory" } = config;
  const { version, provider, documentationUrl, iconUrl, extensions, pricing, requiresRole, replies } = config;
  const about = { name, description, version, provider, documentationUrl, iconUrl, extensions, pricing, defaultSkill };
  return {
    source: config.skills,
    defaultKey: "defaultSkill",
    build: (own) => ({
      id: HOST,
      kind: "skills",
      ...about,
      requiresRole,
      replies,
      skills: new Map([...own, ...Object.entries(builtIns).filter(([id]) => !own.has(id))]),
      // A skill that merely has its name was not written for keys that are confined to another agent.
      commonSkill: own.has("directory") ? undefined : "directory",
    }),
  };
}

function furtherPlans(config: Config): Plan[] {
  return agentsOfKind<zod.output<typeof skillsAgent>>(config, "skills").map(
    ({ id, dir, name = id, description, ...about }) => {
      const build = (skills: Skills): Agent => {
        const only = skills.size === 1 ? [...skills.values()][0] : undefined;
        return { ...about, id, name, description: description ?? only?.description ?? `The ${name} agent`, skills };
      };
      return { source: resolve(config.baseDir, dir), defaultKey: `agents.${id}.defaultSkill`, build };
    },
  );
}

function checkRecord(record: Record<string, unknown>): Skills {
  const skills = new Map<string, Skill>();
  for (const [id, given] of Object.entries(record)) {
    try {
      skills.set(id, toSkill(id, given));
    } catch (cause) {
      throw new Error(`The skill "${id}": ${(cause as Error).message}`, { cause });
    }
  }
  return skills;
}

async function loadAgent(
  { config, log }: Base,
  { source, files, defaultKey, build }: Plan,
  api: object,
): Promise<Agent> {
  const { env } = config;
  const caches = env.XDG_CACHE_HOME || env.LOCALAPPDATA || (env.HOME && join(env.HOME, ".cache"));
  // The server's own copies, so that a skill's SkillError is the one that the engine knows.
  const options = { modules: { "errand-a2a": api, zod }, cacheDir: caches ? join(caches, "errand") : undefined };
  let skills: Skills;
  if (files) skills = await loadSkillFiles(files, config.baseDir, options);
  else skills = typeof source === "string" ? await loadSkillFolder(source, options) : checkRecord(source ?? {});
  const agent = build(skills);
  if (agent.defaultSkill !== undefined && !agent.skills.has(agent.defaultSkill)) {
    const known = [...agent.skills.keys()].join(", ") || "none";
    throw new Error(`${defaultKey}: There is no skill "${agent.defaultSkill}". There are: ${known}.`);
  }
  for (const [skill, definition] of agent.skills) {
    for (const warning of ignoredProperties(definition)) log.warn({ agent: agent.id, skill }, warning);
  }
  return agent;
}

/** The host's own agent, which also has `builtIns`, and further agents of skill files. `api` is what those may import. */
export async function skillsFeature(
  base: Base,
  builtIns: Record<string, Skill> | undefined,
  named: readonly SkillFiles[],
  api: object,
): Promise<Feature> {
  const { config, registry, log } = base;
  if (config.serving && config.watch && config.skills === undefined && named.length === 0) {
    log.warn("There is no skills folder to watch. Make ./skills, and start again.");
  }
  const allBuiltIns: Record<string, Skill> = {
    ...builtIns,
    directory: directory(registry, (id, skill) => allBuiltIns[id] === skill),
    "list-capabilities": listCapabilities(registry),
  };
  const plans: Plan[] = [hostPlan(config, allBuiltIns), ...furtherPlans(config), ...named];
  const agents: Agent[] = [];
  for (const plan of plans) agents.push(config.loadsSkills ? await loadAgent(base, plan, api) : plan.build(new Map()));
  return {
    agents,
    async start() {
      const reload = async (plan: Plan): Promise<void> => registry.set(await loadAgent(base, plan, api));
      const stops = plans.flatMap((plan) => {
        const dirs = typeof plan.source === "string" ? [plan.source] : plan.files?.map(({ path }) => dirname(path));
        return config.watch && dirs ? watchFolders(dirs, () => reload(plan), log) : [];
      });
      return async () => void (await Promise.all(stops.map((stop) => stop())));
    },
  };
}

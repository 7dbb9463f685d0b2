import type { Agent } from "../../agents/agent.js";
import { type Skill, type SkillContext, SkillError, type SkillResult } from "../../agents/skill.js";
import { COORDINATION, DEVELOPMENT, SESSION, SKILL_ALIASES, VERIFICATION } from "../../protocol/routa.js";
import type { Metadata } from "../../protocol/types.js";
import { type Assignment, openAssignment } from "./assignment.js";
import type { CodingConfig } from "./config.js";
import { type Choices, dataSchemas, PATCH_TYPES } from "./request.js";
import type { Resources } from "./resources.js";

const MODES = ["text/plain", "application/json"];
/** Any file may be attached. The first two are for clients that look for them by name. */
const FILE_MODES = ["text/markdown", "image/png", "*/*"];

type CodingSkill = Skill<Choices | undefined>;
type Definition = Omit<CodingSkill, "run"> & { run(assignment: Assignment): Promise<SkillResult> };

/** Adds what the task has spent to its metadata, also if it fails. */
async function withUsage(work: Promise<SkillResult>, ctx: SkillContext): Promise<SkillResult> {
  async function added(metadata: Metadata | undefined): Promise<{ metadata?: Metadata }> {
    // Finished work must not fail for want of a figure.
    const usage = await ctx.usage().catch(() => undefined);
    return usage?.requests ? { metadata: { ...metadata, usage } } : {};
  }
  const result = await work.catch(async (error: unknown) => {
    // The same error, by which a retry knows the step that failed.
    throw error instanceof SkillError ? Object.assign(error, await added(error.metadata)) : error;
  });
  return typeof result === "object" ? { ...result, ...(await added(result.metadata)) } : result;
}

/** The skills are imported at their first call, and the ACP SDK with them. */
export function buildCodingAgent(id: string, config: CodingConfig, resources: () => Promise<Resources>): Agent {
  const data = dataSchemas(config);
  const skill = ({ run, ...about }: Definition): CodingSkill => ({
    resumable: true,
    timeout: config.timeout,
    inputModes: [...MODES, ...FILE_MODES],
    outputModes: [...MODES, "text/x-diff"],
    ...about,
    run: async (task, ctx) => withUsage(run(await openAssignment(await resources(), task, ctx)), ctx),
  });
  const skills: Record<string, CodingSkill> = {
    [COORDINATION]: skill({
      name: "Agent Coordination",
      description:
        "Plans a larger change, has agents build its parts in parallel, merges their work and verifies it. Gives a branch, its diff and a verdict.",
      tags: ["coordination", "multi-agent", "orchestration", "planning"],
      examples: ["Add password reset: the routes, the mail and the tests", "Move every handler to the new logger"],
      data: data.coordinate,
      timeout: config.planTimeout,
      run: async (assignment) => (await import("./skills/coordinate.js")).coordinate(assignment),
    }),
    [DEVELOPMENT]: skill({
      name: "Software Development",
      description:
        "Has one agent make a change on a branch of its own. Gives the branch, its diff, a summary and the results of the checks.",
      tags: ["coding", "implementation", "development", "engineering"],
      examples: ["Add rate limiting to the login route", "Write tests for the cart's discount rules"],
      data: data.develop,
      run: async (assignment) => (await import("./skills/develop.js")).develop(assignment),
    }),
    [VERIFICATION]: skill({
      name: "Code Verification",
      description:
        "Judges a pull request, a branch, a diff or the workspace against your criteria. Gives a verdict, with evidence and findings by file and line.",
      tags: ["review", "verification", "quality", "testing"],
      examples: [
        "Review pull request 12 for security vulnerabilities",
        "A sixth login attempt within a minute gets a 429",
      ],
      data: data.verify,
      inputModes: [...MODES, ...PATCH_TYPES, ...FILE_MODES],
      outputModes: MODES,
      run: async (assignment) => (await import("./skills/verify.js")).verify(assignment),
    }),
    [SESSION]: skill({
      description: "Opens a context on a workspace and a provider, and starts no agent.",
      hidden: true,
      data: data.session,
      run: async ({ workspace }) => ({ message: `This context works in "${workspace.name}".` }),
    }),
  };
  const { name = id, version, provider, documentationUrl, iconUrl, extensions, pricing } = config;
  return {
    ...{ id, kind: "coding", name, version, provider, documentationUrl, iconUrl, extensions, pricing },
    description: config.description ?? "Plans, writes and verifies changes to a git repository, with coding agents.",
    skills: new Map(Object.entries(skills)),
    defaultSkill: DEVELOPMENT,
    aliases: SKILL_ALIASES,
    restricted: true,
    requiresRole: config.requiresRole,
    replies: config.replies,
    serverOnly: true,
    exclusiveContexts: true,
  };
}

// What the package exports for writing skills.

export { getA2aSessionRegistry } from "./agents/cards/routa-card.js";
export { fromExecutor } from "./agents/executor/from-executor.js";
export {
  type A2ASkillHandler,
  type A2ATask,
  defineSkill,
  type Meter,
  type MeteredUse,
  type Skill,
  type SkillContext,
  SkillError,
  type StreamTaskResult,
  type TaskUsage,
} from "./agents/skill.js";
export type { Answer, Child, ChildMessage, ChildResult, StepAttempt, StepOptions, Turn } from "./engine/types.js";
export { AgentRole, mapAgentRoleToSkillId } from "./protocol/routa.js";
export type { AgentCard, Artifact, Message, Part, Task, TaskState } from "./protocol/types.js";

export { type AgentClient, type CallOptions, type ConnectOptions, connect } from "./agent-client.js";
export { AgentError } from "./agent-error.js";
export {
  ApiError,
  type ApiOptions,
  type CloudClient,
  createCloudClient,
  type Deployment,
  type InvokeA2AMethodInput,
  InvokeA2AMethodInputSchema,
  type InvokeA2AMethodResult,
  invokeA2AMethod,
  type SyncOptions,
} from "./api.js";
export { type CheckOptions, checkAgent } from "./check/check.js";
export type { CheckReport } from "./check/report.js";
export type { Uploadable } from "./files.js";
export type { Mapping, Operation } from "./profiles.js";
export { type Position, RemoteTask, type Update } from "./remote-task.js";

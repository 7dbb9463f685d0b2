// Every route and method, and who is let in. A new one needs its row here.
//
// In a row's path or body, `{waiting}` stands for the id of such a thing of the owner's, which site.ts makes.

import { REPLY_SHAPES } from "../../../src/protocol/address.js";
import { AGENT_PATHS } from "../../../src/server/http-call.js";
import { type Caller, deployment } from "./site.js";

type Who = (caller: Caller) => boolean | undefined;

/** Even without a credential. */
const PUBLIC: Who = () => true;
const ANYONE: Who = ({ unknown }) => !unknown;
const OWNER: Who = ({ owner }) => owner;
const ADMIN: Who = ({ admin }) => admin;
const APPROVER: Who = ({ approver }) => approver;
const OWNER_ADMIN: Who = ({ owner, admin }) => owner || admin;
const DEPLOYERS: Who = ({ deploys, admin }) => deploys || admin;
const ITS_DEPLOYER: Who = ({ owner, deploys, admin }) => (owner && deploys) || admin;
const OWNERS_APP: Who = ({ ownersApp }) => ownersApp;
const ACCOUNT: Who = ({ owner, ownersApp, admin }) => owner || ownersApp || admin;
const CODERS: Who = ({ coder, admin }) => coder || admin;

export interface Expectations {
  /** The record that it leaves, and without which it must do nothing. Of a GET, only an admin's is recorded. */
  audit?: string;
  /** Where others leave none. */
  auditsOnly?: Who;
  /** Of those who are let in, these are shown what is the owner's. All others must see none of it. */
  shows?: Who;
  /** The statuses that someone who is let in may get, where that is no success. */
  gives?: number[];
  /** These may be refused with a 400, where all others get a 403 or a 404. */
  alsoRefuses?: Who;
  /** Even an attempt that fails uses up what it names. */
  usedUp?: boolean;
  /** It leaves a record for each thing that it acts on. */
  actsOnMany?: boolean;
  /** It first stores the report of a check, which needs no record. */
  checksFirst?: boolean;
  /** Something that the owner must have first, though the request does not name it. */
  has?: string;
  body?: unknown;
}

/** The route as Fastify has it, and a value for each of its parameters, or a query. */
type Route = [route: string, values: string, who: Who, expectations?: Expectations];

/** For the parameters of one of the paths at which agents are served. */
export const valuesAt = (base: string, skill: string) =>
  base.match(/:\w+/g)?.map((name) => ({ ":agent": "desk", ":skill": skill, ":replies": REPLY_SHAPES[0] })[name]) ?? [];

const amount = { amount: "1" };
const yes = { parts: [{ text: "yes" }] };
const invoke = (method: string, params: object) => ({ agentId: "host", method, message: "hi", params });
const rpc = (method: string, params: object) => ({ jsonrpc: "2.0", id: 1, method, params });
const tool = (name: string, given: object) => rpc("tools/call", { name, arguments: given });
/** Anyone may call a deployed agent, and so sees its name. */
const DEPLOYED = { has: "deployment", shows: ANYONE };
/** The quick tests do not build the console. */
const BUILT_OR_NOT = { gives: [200, 404] };

// biome-ignore format: a row is a line.
export const ROUTES: Route[] = [
  ["GET /", "", PUBLIC, { gives: [302] }],
  ["POST /", "", OWNER, { body: rpc("GetTask", { id: "{ended}" }), shows: OWNER }],
  ["OPTIONS /", "", PUBLIC],
  ["GET /healthz", "", PUBLIC],
  ["GET /readyz", "", PUBLIC],
  ["GET /metrics", "", ADMIN],
  ...AGENT_PATHS.map((base): Route => [`GET ${base}`, valuesAt(base, "echo").join(" "), PUBLIC]),
  ...["", ...AGENT_PATHS].flatMap((base) => ["agent-card", "agent"].map((name): Route => [`GET ${base}/.well-known/${name}.json`, valuesAt(base, "echo").join(" "), PUBLIC])),
  ["GET /.well-known/jwks.json", "", PUBLIC],
  ...["/a2a", "/a2a/*", "/.well-known/*"].map((path): Route => [`OPTIONS ${path}`, "desk", PUBLIC]),
  ["GET /console", "", PUBLIC, BUILT_OR_NOT],
  ["GET /console/*", "tasks/{ended}", PUBLIC, BUILT_OR_NOT],
  ["GET /market", "", PUBLIC, BUILT_OR_NOT],
  ["GET /market/*", "selling/{listing}", PUBLIC, BUILT_OR_NOT],
  ["GET /console/assets/:name", "none.js", PUBLIC, { gives: [404] }],
  ["POST /callbacks/:token", "{callbackToken}", PUBLIC, { body: {} }],
  ["GET /auth/issuers", "", PUBLIC],
  ["POST /auth/sign-in", "", PUBLIC, { body: { issuer: "company" } }],
  ["POST /auth/token", "", PUBLIC, { body: { ticket: "t", issuer: "company", state: "s", code: "c" }, gives: [400, 401] }],
  ["POST /auth/sign-out", "", ANYONE],

  ...["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"].map((method): Route => [`${method} /api/v1/*`, "none", PUBLIC, { gives: [404] }]),
  ...["files", "files/:id", "invoke"].map((path): Route => [`OPTIONS /api/v1/${path}`, "{file}", PUBLIC]),
  ["GET /api/v1/openapi.json", "", ANYONE],
  ["GET /api/v1/me", "", ANYONE],
  ["GET /api/v1/audit", "", ADMIN, { has: "key", shows: ADMIN }],
  ["GET /api/v1/overview", "", ADMIN],
  ["GET /api/v1/settings", "", ADMIN],
  ["PATCH /api/v1/settings", "", ADMIN, { audit: "setting.update", body: { a2aEnabled: true } }],
  ["GET /api/v1/keys", "", DEPLOYERS, { has: "key", shows: ITS_DEPLOYER }],
  ["POST /api/v1/keys", "", ITS_DEPLOYER, { audit: "key.create", body: { name: "widget", agent: "{deployment}" }, alsoRefuses: DEPLOYERS }],
  ["PATCH /api/v1/keys/:id", "{key}", ITS_DEPLOYER, { audit: "key.update", body: { expires: "1d" }, shows: ANYONE }],
  ["POST /api/v1/keys/:id/rotate", "{key}", ITS_DEPLOYER, { audit: "key.rotate", shows: ANYONE }],
  ["DELETE /api/v1/keys/:id", "{key}", ITS_DEPLOYER, { audit: "key.revoke", shows: ANYONE }],
  ["GET /api/v1/agents", "", ADMIN, { has: "deployment", shows: ADMIN }],
  ["GET /api/v1/agents/:id", "{deployment}", ADMIN, { shows: ADMIN }],
  ["PATCH /api/v1/agents/:id", "{deployment}", ADMIN, { audit: "agent.disable", body: { enabled: false }, shows: ADMIN }],
  ["GET /api/v1/developer/deployments", "", DEPLOYERS, { has: "deployment", shows: ITS_DEPLOYER }],
  ["POST /api/v1/developer/deployments", "", DEPLOYERS, { audit: "deployment.save", body: deployment("New") }],
  ["GET /api/v1/developer/deployments/:agentId", "{deployment}", ITS_DEPLOYER, { shows: ANYONE }],
  ["DELETE /api/v1/developer/deployments/:agentId", "{deployment}", ITS_DEPLOYER, { audit: "deployment.delete" }],

  ["GET /api/v1/tasks", "?owner={ownerId}", ADMIN, { audit: "task.list", has: "ended", shows: ADMIN }],
  ["GET /api/v1/tasks/:id", "{waiting}", ADMIN, { audit: "task.read", shows: ADMIN }],
  ["GET /api/v1/tasks/:id/timeline", "{waiting}", ADMIN, { audit: "task.read", shows: ADMIN }],
  ["GET /api/v1/tasks/:id/timeline/:seq", "{waiting} 1", ADMIN, { audit: "task.read", shows: ADMIN }],
  ["POST /api/v1/tasks/:id/cancel", "{waiting}", ADMIN, { audit: "task.cancel", shows: ADMIN }],
  ["POST /api/v1/tasks/:id/answer", "{waiting}", OWNER_ADMIN, { audit: "task.answer", auditsOnly: ADMIN, body: yes, shows: ADMIN, alsoRefuses: APPROVER }],
  ["POST /api/v1/tasks/:id/answer", "{approval}", APPROVER, { audit: "task.answer", body: yes }],
  ...["waiting", "approval"].map((has): Route => ["GET /api/v1/inbox", "", ANYONE, { has, shows: OWNER }]),
  ["POST /api/v1/tasks/:id/resume", "{paused}", ADMIN, { audit: "task.resume" }],
  ["POST /api/v1/tasks/:id/retry", "{failed}", OWNER_ADMIN, { audit: "task.retry" }],
  ["POST /api/v1/tasks/:id/callbacks/:name", "{waiting} paid", OWNER_ADMIN, { audit: "task.callback", body: {} }],
  ["DELETE /api/v1/tasks/:id", "{ended}", OWNER_ADMIN, { audit: "task.delete" }],
  ["POST /api/v1/invoke", "", ANYONE, { body: invoke("message/send", { contextId: "{context}" }), shows: OWNER }],
  ["POST /api/v1/invoke", "", APPROVER, { audit: "task.answer", body: invoke("message/send", { taskId: "{approval}" }) }],
  ["POST /api/v1/invoke", "", OWNER, { body: invoke("tasks/get", { id: "{waiting}" }), shows: OWNER }],
  ["POST /api/v1/invoke", "", OWNER, { body: invoke("tasks/cancel", { id: "{waiting}" }), shows: OWNER }],
  ["GET /api/v1/deliveries", "", ADMIN, { has: "delivery", shows: ADMIN }],
  ["POST /api/v1/deliveries/:id/resend", "{delivery}", ADMIN, { audit: "delivery.resend", shows: ADMIN }],
  ["GET /api/v1/webhooks", "?taskId={failingHook}", ADMIN, { shows: ADMIN }],
  ["POST /api/v1/webhooks/:id/resend", "{webhook}", ADMIN, { audit: "webhook.resend" }],
  ["GET /api/v1/webhooks/failing", "", ADMIN, { has: "failingHook", shows: ADMIN }],
  ["POST /api/v1/webhooks/failing/resend", "", ADMIN, { audit: "webhook.resend", has: "failingHook", actsOnMany: true }],
  ["GET /api/v1/schedules", "", ADMIN],
  ["GET /api/v1/schedules/:name", "yearly", ADMIN],
  ["POST /api/v1/schedules/:name/run", "yearly", ADMIN, { audit: "schedule.run" }],

  ["POST /api/v1/files", "", ANYONE, { body: "bytes" }],
  ["GET /api/v1/files", "", ANYONE, { has: "file", shows: OWNER }],
  ["GET /api/v1/files", "?owner={ownerId}", OWNER_ADMIN, { audit: "file.list", has: "file", shows: ANYONE }],
  ["GET /api/v1/files/:id", "{file}", OWNER_ADMIN, { audit: "file.read", shows: ANYONE }],
  ["DELETE /api/v1/files/:id", "{file}", OWNER_ADMIN, { audit: "file.delete" }],

  ...["/mcp", "/mcp/:agent"].flatMap((path): Route[] => [
    [`OPTIONS ${path}`, "host", PUBLIC],
    [`GET /.well-known/oauth-protected-resource${path}`, "host", PUBLIC],
    ...["GET", "DELETE"].map((method): Route => [`${method} ${path}`, "host", ANYONE, { gives: [405] }]),
    [`POST ${path}`, "host", ANYONE, { body: rpc("tools/list", {}), ...(path === "/mcp" && DEPLOYED) }],
    [`POST ${path}`, "host", ANYONE, { body: tool("recall", { text: "hi", contextId: "{context}" }), shows: OWNER }],
    [`POST ${path}`, "host", OWNER, { body: tool("get_task", { taskId: "{ended}" }), shows: OWNER }],
    [`POST ${path}`, "host", OWNER, { body: tool("answer_task", { taskId: "{hooked}", text: "yes" }) }],
    [`POST ${path}`, "host", OWNER, { body: tool("cancel_task", { taskId: "{hooked}" }) }],
  ]),

  ["OPTIONS /v1/*", "models", PUBLIC],
  ...["GET", "POST", "DELETE"].map((method): Route => [`${method} /v1/*`, "none", ANYONE, { gives: [404] }]),
  ["GET /v1/models", "", ANYONE, DEPLOYED],
  ["GET /v1/models/*", "desk", ANYONE],
  ["POST /v1/chat/completions", "", ANYONE, { has: "ended", body: { model: "host", messages: [{ role: "user", content: "hi" }] } }],

  ["GET /connect/:id", "{link}", PUBLIC, { gives: [303] }],
  ["GET /connected/:agent/:server", "a crm ?state={link}.x&code=c", PUBLIC, { gives: [409] }],
  ["GET /api/v1/connection-links/:id", "{link}", OWNER, { shows: OWNER }],
  ["POST /api/v1/connection-links/:id/start", "{link}", OWNER, { shows: OWNER }],
  ["POST /api/v1/connection-links/:id/refuse", "{link}", OWNER],
  ["POST /api/v1/connection-links/:id/finish", "{agreedLink}", OWNER, { audit: "connection.create", body: { answer: "{answer}" }, usedUp: true }],
  ["GET /api/v1/connections", "", ANYONE, { has: "connection", shows: OWNER }],
  ["DELETE /api/v1/connections/:id", "{connection}", OWNER, { audit: "connection.delete" }],

  ["GET /api/v1/providers", "", ADMIN],
  ["GET /api/v1/usage", "", ({ unknown, headers }) => !unknown && !headers["x-errand-user"]],
  ["GET /api/v1/usage/calls", "?taskId={ended}", ADMIN, { audit: "task.read" }],
  ["GET /api/v1/credits/audit", "", ADMIN],
  ["GET /api/v1/credits/payments", "", ADMIN],
  ["GET /api/v1/x402/sales", "", ADMIN],
  ["GET /api/v1/x402/owed", "", ADMIN],
  ["GET /api/v1/credits/accounts", "", ADMIN],
  ["GET /api/v1/credits/accounts/:account", "{account}", ACCOUNT],
  ["GET /api/v1/credits/accounts/:account/statement", "{account}", ACCOUNT],
  ["GET /api/v1/credits/accounts/:account/earnings", "{account}", ACCOUNT],
  ["POST /api/v1/credits/accounts/:account/grants", "{account}", ADMIN, { audit: "credits.grant", body: amount }],
  ["POST /api/v1/credits/accounts/:account/withdrawals", "{account}", ADMIN, { audit: "credits.withdraw", body: amount }],
  ["POST /api/v1/credits/accounts/:account/transfers", "{account}", OWNERS_APP, { audit: "credits.transfer", body: amount }],

  ["GET /api/v1/listings", "", ANYONE, { has: "listing", shows: OWNER_ADMIN }],
  ["POST /api/v1/listings", "", ANYONE, { audit: "listing.submit", body: { url: "{remoteUrl}" } }],
  ["GET /api/v1/listings/:id", "{listing}", OWNER_ADMIN, { shows: ANYONE }],
  ["PATCH /api/v1/listings/:id", "{listing}", OWNER_ADMIN, { audit: "listing.update", body: { description: "New" }, shows: ANYONE }],
  ["DELETE /api/v1/listings/:id", "{listing}", OWNER_ADMIN, { audit: "listing.delete" }],
  ["POST /api/v1/listings/:id/check", "{listing}", OWNER_ADMIN],
  ["POST /api/v1/listings/:id/approve", "{listing}", ADMIN, { audit: "agent.approve", checksFirst: true }],
  ["POST /api/v1/listings/:id/suspend", "{listing}", ADMIN, { audit: "agent.suspend", shows: ADMIN }],
  ["POST /api/v1/listings/:id/resubmit", "{suspendedListing}", OWNER_ADMIN, { audit: "listing.resubmit", shows: ANYONE }],
];

/** An operation of A2A, which is tried on every binding of both versions. */
export type Operation = [name: string, params: Params, who: Who, expectations?: Expectations];

export interface Params {
  task?: string;
  context?: string;
  /** The id of a webhook, or the URL for a new one. */
  hook?: string;
}

// biome-ignore format: a row is a line.
export const OPERATIONS: Operation[] = [
  ...["SendMessage", "SendStreamingMessage"].flatMap((name): Operation[] => [
    [name, { context: "{context}" }, ANYONE, { shows: OWNER }],
    [name, { task: "{waiting}" }, OWNER, { shows: OWNER, alsoRefuses: APPROVER }],
    [name, { task: "{approval}" }, APPROVER, { audit: "task.answer" }],
  ]),
  ["GetTask", { task: "{waiting}" }, OWNER, { shows: OWNER }],
  ["ListTasks", {}, ANYONE, { has: "waiting", shows: OWNER }],
  ["CancelTask", { task: "{waiting}" }, OWNER, { shows: OWNER }],
  ["SubscribeToTask", { task: "{waiting}" }, OWNER, { shows: OWNER }],
  ["CreateTaskPushNotificationConfig", { task: "{waiting}", hook: "{hookUrl}" }, OWNER, { shows: OWNER }],
  ["GetTaskPushNotificationConfig", { task: "{hooked}", hook: "hook" }, OWNER, { shows: OWNER }],
  ["ListTaskPushNotificationConfigs", { task: "{hooked}" }, OWNER, { shows: OWNER }],
  ["DeleteTaskPushNotificationConfig", { task: "{hooked}", hook: "hook" }, OWNER],
  ["GetExtendedAgentCard", {}, ANYONE],
];

/** A method of JSON-RPC that names no version, under the name of its file or folder in src/server/dialects. */
export type DialectMethod = [dialect: string, method: string, params: object, who: Who, expectations?: Expectations];

const typed = (ids: object) => ({ message: { messageId: "m", parts: [{ type: "text/plain", text: "yes" }], ...ids } });
const plain = (ids: object) => ({
  message: { parts: [{ kind: "text", text: "hi" }], ...ids },
  metadata: { skill: "open-session" },
});

// biome-ignore format: a row is a line.
export const DIALECT_METHODS: DialectMethod[] = [
  ...["message/send", "message/stream"].flatMap((method): DialectMethod[] => [
    ["homie", method, typed({ contextId: "{context}" }), ANYONE, { shows: OWNER }],
    ["homie", method, typed({ taskId: "{waiting}" }), OWNER, { shows: OWNER, alsoRefuses: APPROVER }],
    ["homie", method, typed({ taskId: "{approval}" }), APPROVER, { audit: "task.answer" }],
    ["omniroute", method, { skill: "recall", messages: [{ role: "user", content: "hi" }] }, ANYONE, { has: "ended" }],
    ["routa", method, plain({ contextId: "{session}" }), CODERS],
  ]),
  ["omniroute", "recall", { messages: [{ role: "user", content: "hi" }] }, ANYONE, { has: "ended" }],
  ["omniroute", "tasks/get", { taskId: "{ended}" }, OWNER, { shows: OWNER }],
  ["omniroute", "tasks/cancel", { taskId: "{waiting}" }, OWNER],
  ["routa", "session/new", {}, CODERS],
  ["routa", "session/load", { sessionId: "{session}" }, OWNER],
  ["routa", "session/cancel", { sessionId: "{session}" }, OWNER],
  ["routa", "session/prompt", { sessionId: "{session}", message: "hi" }, OWNER],
];

// biome-ignore format: a row is a line.
export const ROUTA_ROUTES: Route[] = [
  ["GET /api/a2a/card", "", PUBLIC],
  ...["card", "rpc", "message"].map((name): Route => [`OPTIONS /api/a2a/${name}`, "", PUBLIC]),
  ["GET /api/a2a/rpc", "?sessionId={session}", OWNER],
  ["POST /api/a2a/message", "?sessionId={session}", CODERS, { body: plain({}) }],
];

// What /api/v1 answers with, as far as the console reads it.

export type { AgentDetail, AgentSummary } from "../../src/server/admin/agent-shapes.js";
export type {
  Outcomes,
  Overview,
  ShownPart,
  TaskDetail,
  TaskPage,
  TaskSummary,
  TimelineItem,
  TimelinePage,
} from "../../src/server/admin/task-shapes.js";

export interface Me {
  id: string;
  name: string;
  admin: boolean;
  open: boolean;
}

export interface Settings {
  a2aEnabled: boolean;
  rateLimit: number;
}

export interface Key {
  id: string;
  name: string;
  admin: boolean;
  agent: string | null;
  rateLimit: number | null;
  spendingCap: number | null;
  createdAt: string;
}

export interface Balance {
  account: string;
  available: string;
  reserved: string;
}

export interface LedgerEntry {
  id: number;
  time: string;
  kind: string;
  available: string;
  reserved: string;
  balance: string;
  taskId: string | null;
  agent: string | null;
  note: string | null;
}

export interface Delivery {
  id: number;
  url: string;
  seq: number;
  state: "pending" | "delivered" | "failed";
  attempts: number;
  queuedAt: string;
  nextAttemptAt: string | null;
  lastError: string | null;
}

interface Spending {
  requests: number;
  inputTokens: number;
  outputTokens: number;
  cost: number;
  /** Calls whose price is unknown, and so not in `cost`. */
  unpriced: number;
}

export interface Usage {
  bucket: "hour" | "day";
  total: Spending;
  series: (Spending & { start: string })[];
  agents: (Spending & { id: string })[];
  keys: (Spending & { id: string })[];
}

export interface ModelCall {
  id: string;
  provider: string;
  model: string;
  outcome: "ok" | "failed" | "canceled" | "unfinished";
  inputTokens: number;
  outputTokens: number;
  cost: number | null;
  estimated: boolean;
  startedAt: string;
  firstTokenMs: number | null;
  durationMs: number | null;
  error: string | null;
}

export interface Provider {
  id: string;
  type: string;
  state: "healthy" | "resting" | "open" | "half-open";
  retryAfterMs: number | null;
  p95FirstTokenMs: number | null;
  quotas: { name: string; limit: number; used: number }[];
  models: { id: string }[];
}

export interface Providers {
  providers: Provider[];
  combos: { id: string }[];
}

export interface Deployment {
  external_ref: string;
  agent: {
    id?: string;
    name: string;
    description?: string;
    model: string;
    system_prompt?: string;
    max_steps?: number;
    history_limit?: number;
    temperature?: number;
  };
  tools?: unknown[];
  mcp_connections?: unknown[];
}

export interface Deployed {
  deployment: Deployment;
  channels: { type: string }[];
  webhook_secret?: string;
  warnings?: string[];
}

export interface Listing {
  id: string;
  status: "pending" | "approved" | "suspended";
  provider: { organization: string } | null;
  stats: { calls: number; successRate: number | null; latencyMs: { p50: number; p95: number } | null };
  updatedAt: string | null;
  remote?: { url: string; profile: string | null; hasCredentials: boolean; submittedBy: string | null };
}

export interface CheckReport {
  passed: boolean;
  checks: { name: string; outcome: "pass" | "gap" | "fail" | "skipped"; detail: string }[];
}

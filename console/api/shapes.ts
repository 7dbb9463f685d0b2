// What /api/v1 answers with, from the server's own schemas. Their files must import nothing that needs Node.

import type { z } from "zod";
import type { deploymentRequest, syncedDeployment } from "../../src/features/llm/deployment.js";

export type { CreatedKey, Key, Me, SettingValues as Settings } from "../../src/access/shapes.js";
export type { CheckReport } from "../../src/client/check/report.js";
export type { Balance, EarningsView as Earnings, LedgerEntry } from "../../src/features/billing/shapes.js";
export type { InboxPage, InboxTask } from "../../src/features/inbox/shapes.js";
export type { ConnectionView, LinkOutcome, LinkView } from "../../src/features/llm/oauth/shapes.js";
export type {
  ModelCall,
  ProviderStatus as Provider,
  Providers,
  Sum as Spending,
  TaskUsage,
  UsageReport as Usage,
} from "../../src/features/models/shapes.js";
export type { FailingEndpoints, Webhook } from "../../src/features/push/shapes.js";
export type { Change, ListingDetail, ListingPage, ListingView as Listing } from "../../src/features/remote/shapes.js";
export type { Schedule, ScheduleDetail, Tick } from "../../src/features/schedules/shapes.js";
export type {
  AgentDetail,
  AgentList,
  AgentSummary,
  Outcomes,
  Overview,
  ResumeResult,
  ShownPart,
  TaskDetail,
  TaskPage,
  TaskSummary,
  TimelineItem,
  TimelinePage,
} from "../../src/server/admin/shapes.js";

type Sent = z.input<typeof deploymentRequest>;
type Synced = z.output<typeof syncedDeployment>;
type ShownAgent = Synced["deployment"]["agent"];

/** The server shows a deployment as it was sent, with the agent's id and model filled in. */
export type Deployment = Omit<Sent, "agent"> & {
  agent: Sent["agent"] & Partial<Pick<ShownAgent, "id">> & Pick<ShownAgent, "model">;
};

/** One that was read or saved, or the blank one that the editor begins with. */
export type Deployed = Partial<Pick<Synced, "webhook_secret" | "has_webhook_secret" | "warnings">> & {
  deployment: Deployment;
  channels: NonNullable<Sent["channels"]>;
};

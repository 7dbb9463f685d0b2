import type { VNode } from "preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { AgentView } from "../agents/agent-view.js";
import { AgentsView } from "../agents/agents-view.js";
import { DeploymentView } from "../agents/deployment-view.js";
import { AuditView } from "../audit/audit-view.js";
import { ConnectView } from "../connections/connect-view.js";
import mark from "../icon.svg";
import { InboxView } from "../inbox/inbox-view.js";
import { AccountView } from "../keys/account-view.js";
import { CreditsView } from "../keys/credits-view.js";
import { KeysView } from "../keys/keys-view.js";
import { OverviewView } from "../overview/overview-view.js";
import { PlaygroundView } from "../playground/playground-view.js";
import { SchedulesView, ScheduleView } from "../schedules/schedules-view.js";
import { TaskView } from "../tasks/task-view.js";
import { TasksView } from "../tasks/tasks-view.js";
import { Icon } from "../ui/icon.js";
import { Empty, Problem } from "../ui/notices.js";
import { Page } from "../ui/page.js";
import { confirmLeaving } from "../ui/unsaved.js";
import { ProfileView } from "./profile-view.js";
import { RouteContext, useAddress, useRoute } from "./router.js";
import { SessionContext, useSession, useStanding } from "./session.js";
import { SignIn } from "./sign-in.js";
import { ThemeButton } from "./theme.js";

const INBOX = { address: "inbox", icon: "inbox", label: "Inbox" } as const;

const SECTIONS = [
  { address: "./", icon: "overview", label: "Overview" },
  { address: "agents", icon: "agents", label: "Agents" },
  { address: "tasks", icon: "tasks", label: "Tasks" },
  INBOX,
  { address: "schedules", icon: "clock", label: "Schedules" },
  { address: "playground", icon: "playground", label: "Playground" },
  { address: "keys", icon: "keys", label: "Keys" },
  { address: "credits", icon: "credits", label: "Credits" },
  { address: "audit", icon: "audit", label: "Audit" },
] as const;

/** The sidebar of someone who is no admin. */
const COMMON_SECTIONS = [INBOX, { address: "profile", icon: "person", label: "Profile" }] as const;

/** The views for anyone who is signed in. They may use only routes that take any key. */
function commonView(pattern: string, admin: boolean): VNode | undefined {
  if (pattern === "inbox" || (pattern === "" && !admin)) return <InboxView />;
  if (pattern === "profile") return <ProfileView />;
  if (pattern === "connect") return <ConnectView />;
  if (admin) return undefined;
  return (
    <Page title="For admins">
      <Empty title="This page is for admins">
        You are signed in, but not as an admin. Go to your <a href="inbox">inbox</a>, or sign in as someone else.
      </Empty>
    </Page>
  );
}

function View({ segments: [section, id, action] }: { segments: string[] }): VNode {
  const { me } = useSession();
  const [error] = useErrorBoundary();
  if (error) return <Problem error={new Error(`This view could not be drawn: ${error.message}`)} />;
  const pattern = [section, id && ":id", action].filter(Boolean).join("/");
  const common = commonView(pattern, me.admin);
  if (common) return common;
  switch (pattern) {
    case "":
      return <OverviewView />;
    case "agents":
      return <AgentsView />;
    case "agents/:id":
      return <AgentView id={id as string} />;
    case "agents/:id/edit":
    case "new-agent":
      return <DeploymentView id={id} />;
    case "tasks":
      return <TasksView />;
    case "tasks/:id":
      return <TaskView id={id as string} />;
    case "schedules":
      return <SchedulesView />;
    case "schedules/:id":
      return <ScheduleView name={id as string} />;
    case "playground":
      return <PlaygroundView />;
    case "keys":
      return <KeysView />;
    case "credits":
      return <CreditsView />;
    case "credits/:id":
      return <AccountView account={id as string} />;
    case "audit":
      return <AuditView />;
    default:
      return (
        <Page title="Not found">
          <Empty title="There is no such page">
            Go to the <a href="./">overview</a>.
          </Empty>
        </Page>
      );
  }
}

function Shell(): VNode {
  const { me, signOut } = useSession();
  const { segments } = useRoute();
  const main = useRef<HTMLElement>(null);
  const place = segments.join("/");
  const section = segments[0] === "new-agent" ? "agents" : (segments[0] ?? (me.admin ? "./" : "inbox"));
  // As a page load would, so that the keyboard and a screen reader begin at the new view.
  useEffect(() => {
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
  }, [place]);

  return (
    <div class="shell">
      <header class="sidebar">
        <a class="brand" href="./">
          <img src={mark} alt="" width="24" height="24" />
          Errand
        </a>
        <nav aria-label="Sections">
          {(me.admin ? SECTIONS : COMMON_SECTIONS).map(({ address, icon, label }) => (
            <a key={address} href={address} aria-current={address === section ? "page" : undefined}>
              <Icon name={icon} />
              {label}
            </a>
          ))}
        </nav>
        <div class="who">
          {me.open ? (
            <span class="clip muted">No key needed</span>
          ) : (
            <a class="clip muted" href="profile">
              {me.credential === "key" ? `Key: ${me.name}` : me.name}
            </a>
          )}
          <ThemeButton />
          {!me.open && (
            <button
              type="button"
              class="quiet square"
              aria-label="Sign out"
              title="Sign out"
              onClick={() => confirmLeaving(signOut)}
            >
              <Icon name="leave" />
            </button>
          )}
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        <View key={place} segments={segments} />
      </main>
    </div>
  );
}

export function App(): VNode | null {
  // First, since the return from an issuer changes the address.
  const [standing, door] = useStanding();
  const route = useAddress();
  if (!standing) return null;
  if (!standing.session) return <SignIn door={door} problem={standing.problem} />;
  return (
    <SessionContext value={{ ...standing.session, ...door }}>
      <RouteContext value={route}>
        <Shell />
      </RouteContext>
    </SessionContext>
  );
}

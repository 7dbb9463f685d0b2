import type { VNode } from "preact";
import { useEffect, useErrorBoundary, useRef, useState } from "preact/hooks";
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
import { isForVisitors, MARKET_SECTIONS, MarketView, marketSectionOf, useVisit } from "../market/market-view.js";
import { OverviewView } from "../overview/overview-view.js";
import { PlaygroundView } from "../playground/playground-view.js";
import { SchedulesView, ScheduleView } from "../schedules/schedules-view.js";
import { TaskView } from "../tasks/task-view.js";
import { TasksView } from "../tasks/tasks-view.js";
import { Icon } from "../ui/icon.js";
import { Empty, Problem } from "../ui/notices.js";
import { Page } from "../ui/page.js";
import { confirmLeaving } from "../ui/unsaved.js";
import { Kept } from "./kept.js";
import { ProfileView } from "./profile-view.js";
import { RouteContext, useAddress, useRoute } from "./router.js";
import { Sections } from "./sections.js";
import { isVisitor, type SessionActions, SessionContext, useSession, useSessionState } from "./session.js";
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
const COMMON_SECTIONS = [
  INBOX,
  { address: "../market", icon: "search", label: "Market" },
  { address: "profile", icon: "person", label: "Profile" },
] as const;

const CONSOLE = { address: "./", icon: "overview", label: "Console" } as const;

const patternOf = ([section, id, action]: string[]): string => [section, id && ":id", action].filter(Boolean).join("/");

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

function View(): VNode {
  const { inMarket, segments } = useRoute();
  const { me } = useSession();
  const [error] = useErrorBoundary();
  if (error) return <Problem error={new Error(`This view could not be drawn: ${error.message}`)} />;
  const [pattern, id] = [patternOf(segments), segments[1]];
  if (inMarket) return <MarketView pattern={pattern} id={id as string} />;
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

/** `onSignIn` is for a visitor. */
function Shell({ onSignIn }: { onSignIn?(): void }): VNode {
  const { me, signOut } = useSession();
  const { inMarket, segments } = useRoute();
  const main = useRef<HTMLElement>(null);
  const place = [inMarket, ...segments].join("/");
  const inConsole = segments[0] === "new-agent" ? "agents" : (segments[0] ?? (me.admin ? "./" : "inbox"));
  const section = inMarket ? marketSectionOf(segments) : inConsole;
  const ofConsole = me.admin ? SECTIONS : COMMON_SECTIONS;
  const ofMarket = isVisitor(me) ? MARKET_SECTIONS : [...MARKET_SECTIONS, me.admin ? CONSOLE : INBOX];
  // As a page load would, so that the keyboard and a screen reader begin at the new view.
  useEffect(() => {
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
  }, [place]);

  return (
    <div class="shell">
      <header class="sidebar">
        <a class="brand" href={inMarket ? "../market" : "./"}>
          <img src={mark} alt="" width="24" height="24" />
          {inMarket ? "Errand Market" : "Errand"}
        </a>
        <Sections sections={inMarket ? ofMarket : ofConsole} current={section} />
        <div class="who">
          {isVisitor(me) ? (
            <button type="button" class="enter" onClick={onSignIn}>
              Sign in
            </button>
          ) : me.open ? (
            <span class="clip muted">No key needed</span>
          ) : (
            <a class="clip muted" href="profile">
              {me.credential === "key" ? `Key: ${me.name}` : me.name}
            </a>
          )}
          <ThemeButton />
          {me.credential !== "none" && (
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
        <View key={place} />
      </main>
    </div>
  );
}

/** A public market shows its listings, and asks for a sign-in only when that is needed. */
function SignedOut({ actions, problem }: { actions: SessionActions; problem: Error | undefined }): VNode | null {
  const { inMarket, segments, go } = useRoute();
  const visit = useVisit(inMarket);
  const [asking, setAsking] = useState(problem !== undefined);
  if (inMarket && visit === undefined) return null;
  const mayLook = inMarket && isForVisitors(patternOf(segments));
  if (visit && mayLook && !asking) {
    return (
      <SessionContext value={{ ...visit, ...actions, kept: new Kept(visit.me.id) }}>
        <Shell onSignIn={() => setAsking(true)} />
      </SessionContext>
    );
  }
  function onVisit(): void {
    setAsking(false);
    if (!mayLook) go("../market");
  }
  return (
    <SignIn
      signIn={actions.signIn}
      problem={problem}
      inMarket={inMarket}
      onVisit={inMarket && visit ? onVisit : undefined}
    />
  );
}

export function App(): VNode | null {
  // First, since the return from an issuer changes the address.
  const [state, actions] = useSessionState();
  const route = useAddress();
  if (!state) return null;
  return (
    <RouteContext value={route}>
      {state.session ? (
        <SessionContext value={{ ...state.session, ...actions }}>
          <Shell />
        </SessionContext>
      ) : (
        <SignedOut actions={actions} problem={state.problem} />
      )}
    </RouteContext>
  );
}

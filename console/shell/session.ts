import { createContext } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { ApiError, Client } from "../api/client.js";
import type { Me } from "../api/shapes.js";
import { moment } from "../ui/format.js";
import { keepDrafts } from "../ui/unsaved.js";
import { revokeToken, takeCallback } from "./issuer-sign-in.js";
import { forgetKept, Kept } from "./kept.js";

/** In sessionStorage, so that the key or token goes when the last tab does. */
const STORED_KEY = "errand.key";
/** Beside it: which of the two it is. */
const STORED_CREDENTIAL = "errand.credential";

export interface Session {
  client: Client;
  me: Me;
  kept: Kept;
}

export interface SessionActions {
  /** Takes a key or an issuer's token. */
  signIn(key: string | undefined): Promise<void>;
  /** Goes on with the key that a request is making, though that request ends the present one. It never rejects. */
  changeKey(making: Promise<{ key: string }>): Promise<void>;
  signOut(): void;
}

/** No session and no problem means that nobody has signed in yet. */
type SessionState = { session?: Session; problem?: Error };

/** Between the console's tabs: a new one asks for the key, and a sign-out reaches them all. */
type Notice = "wanted" | "left" | { key: string };

export const SessionContext = createContext<(Session & SessionActions) | undefined>(undefined);

export const useSession = (): Session & SessionActions => useContext(SessionContext) as Session & SessionActions;

/** Someone who looks at a public market without having signed in. */
export const isVisitor = ({ credential, open }: Me): boolean => credential === "none" && !open;

async function identify(key: string | undefined): Promise<Me> {
  // A header cannot hold anything else, and the browser's own complaint would not say what is wrong.
  if (key && /[^ -~]/.test(key)) throw new ApiError(401, "That is no key: it holds characters that no key has.");
  return new Client(key).get<Me>("/me");
}

/** Why a sign-in has ended. The server says whether a key expired or was rotated, with a time as programs write it. */
function endOf(credential: Me["credential"], { message }: Error): Error {
  const why = message.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/, (time) => moment(time));
  return new Error(
    {
      key: `You have been signed out. ${why}`,
      token: "Your sign-in has ended. Sign in again to go on where you were.",
      none: "The server now needs a key.",
    }[credential],
  );
}

/** Undefined until the server has said whether it takes the stored key, or needs none. */
export function useSessionState(): [SessionState | undefined, SessionActions] {
  const [state, setState] = useState<SessionState>();
  const [redeem] = useState(takeCallback);
  const changing = useRef(false);

  function leave(problem?: Error): void {
    sessionStorage.removeItem(STORED_KEY);
    setState({ problem });
  }

  function leaveForGood(): void {
    forgetKept();
    leave();
  }

  const signIn = async (key: string | undefined): Promise<void> => enter(key, await identify(key));

  function enter(key: string | undefined, me: Me): void {
    if (key) sessionStorage.setItem(STORED_KEY, key);
    sessionStorage.setItem(STORED_CREDENTIAL, me.credential);
    const kept = new Kept(me.id);
    const client = new Client(key, (refusal) => {
      // A request from before a later sign-in may be refused after it.
      if (changing.current || (sessionStorage.getItem(STORED_KEY) ?? undefined) !== key) return;
      keepDrafts(kept);
      leave(endOf(me.credential, refusal));
    });
    setState({ session: { client, me, kept } });
  }

  async function changeKey(making: Promise<{ key: string }>): Promise<void> {
    changing.current = true;
    const key = (await making.catch(() => undefined))?.key;
    // If the server cannot be asked now, a sign-out would take the new key off the screen.
    if (key) await signIn(key).catch(() => state?.session && enter(key, state.session.me));
    changing.current = false;
  }

  const [tabs] = useState(() => new BroadcastChannel(document.baseURI));
  const tell = (notice: Notice): void => tabs.postMessage(notice);

  useEffect(() => {
    const resume = (key: string | undefined): void =>
      void signIn(key).catch((problem: ApiError) => {
        if (problem.status !== 401) return setState({ problem });
        leave(
          key ? endOf(sessionStorage.getItem(STORED_CREDENTIAL) === "token" ? "token" : "key", problem) : undefined,
        );
        if (!key) tell("wanted");
      });
    tabs.onmessage = ({ data }: MessageEvent<Notice>) => {
      const key = sessionStorage.getItem(STORED_KEY);
      if (data === "left") leaveForGood();
      else if (data === "wanted" && key) tell({ key });
      else if (data !== "wanted" && !key) resume(data.key);
    };
    const stored = sessionStorage.getItem(STORED_KEY) ?? undefined;
    if (!redeem) resume(stored);
    // A stray link to the callback's address signs no one out.
    else
      redeem()
        .then(signIn)
        .catch((problem) => (stored ? resume(stored) : leave(problem)));
  }, []);

  function signOut(): void {
    if (state?.session?.me.credential === "token") revokeToken(state.session.client);
    tell("left");
    leaveForGood();
  }

  return [state, { signIn, changeKey, signOut }];
}

import { createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import { ApiError, Client } from "../api/client.js";
import type { Me } from "../api/shapes.js";

/** In sessionStorage, so that the key goes when the last tab does. */
const STORED_KEY = "errand.key";

interface Session {
  client: Client;
  me: Me;
}

export interface Door {
  signIn(key: string | undefined): Promise<void>;
  signOut(): void;
}

/** No session and no problem means that nobody has signed in yet. */
type Standing = { session?: Session; problem?: Error };

/** Between the console's tabs: a new one asks for the key, and a sign-out reaches them all. */
type Notice = "wanted" | "left" | { key: string };

export const SessionContext = createContext<(Session & Door) | undefined>(undefined);

export const useSession = (): Session & Door => useContext(SessionContext) as Session & Door;

async function identify(key: string | undefined): Promise<Me> {
  // A header cannot hold anything else, and the browser's own complaint would not say what is wrong.
  if (key && /[^ -~]/.test(key)) throw new ApiError(401, "That is no key: it holds characters that no key has.");
  const me = await new Client(key).get<Me>("/me");
  if (!me.admin) throw new ApiError(403, `"${me.name}" is a valid key, but the console takes an admin key.`);
  return me;
}

/** Undefined until the server has said whether it takes the stored key, or needs none. */
export function useStanding(): [Standing | undefined, Door] {
  const [standing, setStanding] = useState<Standing>();

  function leave(problem?: Error): void {
    sessionStorage.removeItem(STORED_KEY);
    setStanding({ problem });
  }

  async function signIn(key: string | undefined): Promise<void> {
    const me = await identify(key);
    if (key) sessionStorage.setItem(STORED_KEY, key);
    const client = new Client(key, () => {
      // A request from before a later sign-in may be refused after it.
      if ((sessionStorage.getItem(STORED_KEY) ?? undefined) !== key) return;
      leave(new Error(key ? "The server no longer takes that key." : "The server now needs a key."));
    });
    setStanding({ session: { client, me } });
  }

  const [tabs] = useState(() => new BroadcastChannel(document.baseURI));
  const tell = (notice: Notice): void => tabs.postMessage(notice);

  useEffect(() => {
    const resume = (key: string | undefined): void =>
      void signIn(key).catch((problem: ApiError) => {
        if (problem.status !== 401) return setStanding({ problem });
        leave();
        if (!key) tell("wanted");
      });
    tabs.onmessage = ({ data }: MessageEvent<Notice>) => {
      const key = sessionStorage.getItem(STORED_KEY);
      if (data === "left") leave();
      else if (data === "wanted" && key) tell({ key });
      else if (data !== "wanted" && !key) resume(data.key);
    };
    resume(sessionStorage.getItem(STORED_KEY) ?? undefined);
  }, []);

  function signOut(): void {
    tell("left");
    leave();
  }

  return [standing, { signIn, signOut }];
}

import { useEffect, useRef, useState } from "preact/hooks";
import { useSession } from "../shell/session.js";
import { ApiError, mayPass } from "./client.js";

/** In the place of `everyMs`, for what must hold still, such as the values under a form. */
export const ONCE = 0;
const EVERY_MS = 5000;
/** Requests count against the rate limit of anyone but an admin. */
const THROTTLED_EVERY_MS = 15_000;
const RETRY_MS = 2000;
/** A frozen server refuses nothing, and what it last said must not pass for the present. */
const OVERDUE_MS = 10_000;

export interface Resource<Data> {
  data: Data | undefined;
  /** From the latest try. `data` is then what an earlier one gave, unless that no longer exists. */
  error: Error | undefined;
  /** Whether `data` belongs to an earlier name. */
  stale: boolean;
  reload(): void;
}

/**
 * Loads when `name` changes, and again `everyMs` after each answer while the page is in view.
 * With `everyMs` it also loads at once when the window gets the focus, or `changes` has a `change`.
 * A failure that may pass is tried again, with or without `everyMs`.
 * What was loaded stays until its replacement arrives, so that a change of filter does not blank the view.
 */
export function usePolled<Data>(
  name: string | undefined,
  load: (signal: AbortSignal) => Promise<Data>,
  everyMs?: number,
  changes?: EventTarget,
): Resource<Data> {
  const [state, setState] = useState<{ name?: string; data?: Data; error?: Error }>({});
  const [round, setRound] = useState(0);
  const latest = useRef(load);
  latest.current = load;

  useEffect(() => {
    if (name === undefined) return;
    const controller = new AbortController();
    const { signal } = controller;
    let timer: number | undefined;
    let phase: "resting" | "loading" | "outdated" = "resting";
    const whenInView = (): void => {
      if (document.hidden) document.addEventListener("visibilitychange", whenInView, { once: true, signal });
      else void poll();
    };
    function fail(error: Error): void {
      const isGone = error instanceof ApiError && error.status === 404;
      setState((known) => ({ name, data: known.name === name && !isGone ? known.data : undefined, error }));
    }
    async function poll(): Promise<void> {
      // An answer that is on its way may be from before a change.
      phase = phase === "resting" ? "loading" : "outdated";
      if (phase === "outdated") return;
      let waitMs = everyMs;
      clearTimeout(timer);
      timer = setTimeout(fail, OVERDUE_MS, new Error("The server is slow to answer."));
      try {
        const data = await latest.current(signal);
        if (!signal.aborted) setState({ name, data });
      } catch (error) {
        if (!signal.aborted) fail(error as Error);
        if (mayPass(error)) waitMs ||= RETRY_MS;
      }
      clearTimeout(timer);
      if (waitMs && !signal.aborted) timer = setTimeout(whenInView, phase === "loading" ? waitMs : 0);
      phase = "resting";
    }
    if (everyMs) {
      addEventListener("focus", poll, { signal });
      changes?.addEventListener("change", poll, { signal });
    }
    void poll();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [name, everyMs, changes, round]);

  const stale = state.data !== undefined && state.name !== name;
  const error = state.name === name ? state.error : undefined;
  return { data: state.data, error, stale, reload: () => setRound((count) => count + 1) };
}

/** A route under /api/v1. Without one, nothing is loaded. It follows changes, made on this page or anywhere else. */
export function useResource<Data>(route: string | undefined, everyMs?: number): Resource<Data> {
  const { client, me } = useSession();
  const load = (signal: AbortSignal): Promise<Data> => client.get(route as string, signal);
  return usePolled(route, load, everyMs ?? (me.admin ? EVERY_MS : THROTTLED_EVERY_MS), client.events);
}

export interface Action {
  busy: boolean;
  error: Error | undefined;
  /** Does nothing while earlier work is under way, so that a double click acts once. */
  run(work: () => Promise<unknown>): void;
}

export function useAction(): Action {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  const running = useRef(false);
  async function run(work: () => Promise<unknown>): Promise<void> {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    try {
      await work();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, error: error as Error });
    }
    running.current = false;
  }
  return { busy: state.busy, error: state.error, run: (work) => void run(work) };
}

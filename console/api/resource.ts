import { useEffect, useRef, useState } from "preact/hooks";
import { useSession } from "../shell/session.js";
import { mayPass } from "./client.js";

const RETRY_MS = 2000;
/** A frozen server refuses nothing, and what it last said must not pass for the present. */
const OVERDUE_MS = 10_000;

export interface Resource<Data> {
  data: Data | undefined;
  /** From the latest try. `data` is then what an earlier one gave. */
  error: Error | undefined;
  /** Whether `data` belongs to an earlier name. */
  stale: boolean;
  reload(): void;
}

/**
 * Loads when `name` changes, and again `everyMs` after each answer while the page is in view.
 * A failure that may pass is tried again, with or without `everyMs`.
 * What was loaded stays until its replacement arrives, so that a change of filter does not blank the view.
 */
export function usePolled<Data>(
  name: string | undefined,
  load: (signal: AbortSignal) => Promise<Data>,
  everyMs?: number,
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
    const whenInView = (): void => {
      if (document.hidden) document.addEventListener("visibilitychange", whenInView, { once: true, signal });
      else void poll();
    };
    const fail = (error: Error): void =>
      setState((known) => ({ name, data: known.name === name ? known.data : undefined, error }));
    async function poll(): Promise<void> {
      let waitMs = everyMs;
      timer = setTimeout(fail, OVERDUE_MS, new Error("The server is slow to answer."));
      try {
        const data = await latest.current(signal);
        if (!signal.aborted) setState({ name, data });
      } catch (error) {
        if (!signal.aborted) fail(error as Error);
        if (mayPass(error)) waitMs ??= RETRY_MS;
      }
      clearTimeout(timer);
      if (waitMs && !signal.aborted) timer = setTimeout(whenInView, waitMs);
    }
    void poll();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [name, everyMs, round]);

  const stale = state.data !== undefined && state.name !== name;
  const error = state.name === name ? state.error : undefined;
  return { data: state.data, error, stale, reload: () => setRound((count) => count + 1) };
}

/** A route under /api/v1. Without one, nothing is loaded. */
export function useResource<Data>(route: string | undefined, everyMs?: number): Resource<Data> {
  const { client } = useSession();
  return usePolled(route, (signal) => client.get<Data>(route as string, signal), everyMs);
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

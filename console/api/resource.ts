import { useEffect, useRef, useState } from "preact/hooks";
import { useSession } from "../shell/session.js";

export interface Resource<Data> {
  data: Data | undefined;
  /** From the latest try. `data` is then what an earlier one gave. */
  error: Error | undefined;
  reload(): void;
}

/**
 * Loads when `name` changes, and again `everyMs` after each answer while the page is in view.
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
    async function poll(): Promise<void> {
      try {
        const data = await latest.current(signal);
        if (!signal.aborted) setState({ name, data });
      } catch (error) {
        if (signal.aborted) return;
        setState((known) => ({ name, data: known.name === name ? known.data : undefined, error: error as Error }));
      }
      if (everyMs && !signal.aborted) timer = setTimeout(whenInView, everyMs);
    }
    void poll();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [name, everyMs, round]);

  return { data: state.data, error: state.error, reload: () => setRound((count) => count + 1) };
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

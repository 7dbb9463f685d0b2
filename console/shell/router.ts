import { createContext } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { queryOf, withQuery } from "../api/client.js";
import { confirmLeaving } from "../ui/unsaved.js";
import { arrive, keepScroll, noteVisit } from "./visits.js";

export interface Route {
  /** The path below /console/. */
  segments: string[];
  query: URLSearchParams;
  /** `back` is for a view that the reader came from, which is then scrolled as it was. */
  go(address: string, back?: boolean): void;
  /** Changes some of the query, in place of the present entry of the history. */
  refine(change: Record<string, string | readonly string[] | undefined>): void;
}

export const RouteContext = createContext<Route | undefined>(undefined);

export const useRoute = (): Route => useContext(RouteContext) as Route;

/** Follows the address bar, and keeps clicks on the console's own links from loading the page again. */
export function useAddress(): Route {
  const [href, setHref] = useState(location.href);
  const shown = useRef(href);
  shown.current = href;

  function show(back: boolean): void {
    setHref(location.href);
    arrive(back);
  }

  function go(address: string, back = false): void {
    history.pushState(noteVisit(), "", new URL(address, document.baseURI));
    show(back);
  }

  useEffect(() => {
    keepScroll();
    // The address has changed already, so to stay is to put it back.
    const stay = (): void => history.pushState(null, "", shown.current);
    addEventListener("popstate", () => confirmLeaving(() => show(true), stay));
    addEventListener("click", (event) => {
      const link = (event.target as Element).closest("a");
      const modified = event.metaKey || event.ctrlKey || event.shiftKey || event.altKey;
      if (!link?.href.startsWith(document.baseURI) || link.target || modified) return;
      event.preventDefault();
      confirmLeaving(() => go(link.href, link.rel === "up"));
    });
  }, []);

  const { pathname, searchParams } = new URL(href);
  const below = pathname.slice(new URL(document.baseURI).pathname.length);
  return {
    segments: below.split("/").filter(Boolean).map(decodeURIComponent),
    query: searchParams,
    go,
    refine(change) {
      history.replaceState(history.state, "", withQuery(pathname, { ...queryOf(searchParams), ...change }));
      setHref(location.href);
    },
  };
}

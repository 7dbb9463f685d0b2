import { createContext } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { queryOf, withQuery } from "../api/client.js";
import { confirmLeaving } from "../ui/unsaved.js";
import { arrive, keepScroll, noteVisit } from "./visits.js";

export interface Route {
  inMarket: boolean;
  /** The path below /console/ or /market/. Addresses are relative to the first, on the pages of both. */
  segments: string[];
  query: URLSearchParams;
  /** `back` is for a view that the reader came from, which is then scrolled as it was. */
  go(address: string, back?: boolean): void;
  /** Changes some of the query, in place of the present entry of the history. */
  refine(change: Record<string, string | readonly string[] | undefined>): void;
}

export const RouteContext = createContext<Route | undefined>(undefined);

export const useRoute = (): Route => useContext(RouteContext) as Route;

/** Undefined for an address that is neither the console's nor the market's. */
function placeOf(href: string): Pick<Route, "inMarket" | "segments"> | undefined {
  const root = new URL("..", document.baseURI).href;
  const [area, ...below] = href.startsWith(root) ? (href.slice(root.length).split(/[?#]/)[0] ?? "").split("/") : [];
  if (area !== "console" && area !== "market") return undefined;
  return { inMarket: area === "market", segments: below.filter(Boolean).map(decodeURIComponent) };
}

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
    const stay = (): void => history.pushState(history.state, "", shown.current);
    addEventListener("popstate", () => confirmLeaving(() => show(true), stay));
    addEventListener("click", (event) => {
      const link = (event.target as Element).closest("a");
      const modified = event.metaKey || event.ctrlKey || event.shiftKey || event.altKey;
      if (!link || !placeOf(link.href) || link.target || modified) return;
      event.preventDefault();
      confirmLeaving(() => go(link.href, link.rel === "up"));
    });
  }, []);

  const { pathname, searchParams } = new URL(href);
  return {
    ...(placeOf(href) ?? { inMarket: false, segments: [] }),
    query: searchParams,
    go,
    refine(change) {
      history.replaceState(history.state, "", withQuery(pathname, { ...queryOf(searchParams), ...change }));
      setHref(location.href);
    },
  };
}

// Where the reader was in each view that led to this one. It is the state of the history's entry, and so outlasts a reload.

/** By the view's path. */
type Visits = Record<string, { search: string; scroll: number } | undefined>;

const SCROLL_SETTLES_MS = 200;
/** A list that has not grown to its old length by then is shorter now. */
const LOADING_MS = 5000;

const visits = (): Visits => history.state ?? {};

let noting: number | undefined;
/** While a view is loading, its scroll is not the reader's. */
let restoring: AbortController | undefined;

/** Notes the filters and the scroll of the present view, and gives the state for the entry that follows. */
export function noteVisit(): Visits {
  const { pathname, search } = location;
  const scroll = restoring ? (visits()[pathname]?.scroll ?? 0) : scrollY;
  history.replaceState({ ...visits(), [pathname]: { search, scroll } }, "");
  return visits();
}

/** The address of a view, with the filters that it had. */
export function lastVisit(address: string): string {
  return address + (visits()[new URL(address, document.baseURI).pathname]?.search ?? "");
}

/** Scrolls to the top, or `back` to where the reader was. That takes until the view has loaded, or the reader moves. */
export function arrive(back: boolean): void {
  clearTimeout(noting);
  restoring?.abort();
  const scroll = back ? (visits()[location.pathname]?.scroll ?? 0) : 0;
  scrollTo(0, scroll);
  if (scroll === 0) {
    noteVisit();
    return;
  }
  const own = new AbortController();
  const growth = new ResizeObserver(() => scrollTo(0, scroll));
  restoring = own;
  own.signal.addEventListener("abort", () => {
    growth.disconnect();
    restoring = undefined;
  });
  growth.observe(document.body);
  const stop = (): void => own.abort();
  setTimeout(stop, LOADING_MS);
  for (const type of ["wheel", "pointerdown", "keydown"]) addEventListener(type, stop, { signal: own.signal });
}

/** The browser would scroll before a view has loaded, when there is nowhere to scroll to. */
export function keepScroll(): void {
  history.scrollRestoration = "manual";
  addEventListener("scroll", () => {
    clearTimeout(noting);
    noting = setTimeout(noteVisit, SCROLL_SETTLES_MS);
  });
  arrive(true);
}

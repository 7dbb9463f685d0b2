import { distance } from "fastest-levenshtein";

/** The one of `known` that `typed` is most likely a slip for, if any is near enough. */
export function nearMatch(typed: string, known: Iterable<string>): string | undefined {
  const most = Math.max(typed.length < 4 ? 1 : 2, typed.length / 4);
  const near = [...known]
    .map((name) => ({ name, slips: distance(typed.toLowerCase(), name.toLowerCase()) }))
    .filter(({ slips }) => slips <= most && slips < typed.length);
  return near.sort((a, b) => a.slips - b.slips)[0]?.name;
}

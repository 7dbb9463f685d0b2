const FIRST_MS = 1000;
const LONGEST_MS = 15 * 60_000;

/** The pause after a failed attempt. It doubles each time, less a random quarter so that retries do not come in waves. */
export function backoff(earlierAttempts: number, askedMs = 0): number {
  const doubled = Math.min(FIRST_MS * 2 ** earlierAttempts, LONGEST_MS) * (1 - Math.random() / 4);
  return Math.round(Math.max(doubled, Math.min(askedMs, LONGEST_MS)));
}

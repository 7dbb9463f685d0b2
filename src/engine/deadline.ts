/** The longest delay that a timer takes. */
const MAX_MS = 2 ** 31 - 1;

/** A time limit whose clock stands still while the caller is being waited for. */
export class Deadline {
  #timer: NodeJS.Timeout | undefined;
  #since = 0;
  #stopped = false;

  constructor(
    private left: number,
    private readonly passed: () => void,
  ) {}

  resume(): void {
    if (this.#stopped) return;
    this.#since = performance.now();
    this.#timer = setTimeout(this.passed, Math.min(Math.max(this.left, 0), MAX_MS));
  }

  pause(): void {
    clearTimeout(this.#timer);
    this.left -= performance.now() - this.#since;
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
  }
}

// What a tab keeps across a reload for whoever is signed in, such as a chat or a half-typed answer.

const PREFIX = "errand.kept";

export function forgetKept(): void {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
}

/** One caller's values. They outlast a sign-in that expires, but not a sign-out or another caller's sign-in. */
export class Kept {
  constructor(private readonly owner: string) {
    if (!this.#isOwn) forgetKept();
    sessionStorage.setItem(PREFIX, owner);
  }

  /** Work that began under an earlier sign-in may end under a later one. */
  get #isOwn(): boolean {
    return sessionStorage.getItem(PREFIX) === this.owner;
  }

  get<Value>(name: string): Value | undefined {
    const json = this.#isOwn ? sessionStorage.getItem(`${PREFIX}.${name}`) : null;
    return json === null ? undefined : JSON.parse(json);
  }

  set(name: string, value: unknown): void {
    if (!this.#isOwn) return;
    sessionStorage.removeItem(`${PREFIX}.${name}`);
    try {
      if (value !== undefined) sessionStorage.setItem(`${PREFIX}.${name}`, JSON.stringify(value));
    } catch {
      // The storage is full. The page goes on without it, and has no older value to take for the present one.
    }
  }
}

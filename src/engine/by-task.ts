const FEWEST_DELETIONS = 256;

/**
 * A map from task ids, for values that come and go by the thousand. A `Map` links each outgrown table to the next,
 * which keeps every deleted value alive until a full collection. A fresh copy now and then ends that chain.
 */
export class ByTask<Value> {
  #values = new Map<string, Value>();
  #deletions = 0;

  get size(): number {
    return this.#values.size;
  }

  get(id: string): Value | undefined {
    return this.#values.get(id);
  }

  set(id: string, value: Value): void {
    this.#values.set(id, value);
  }

  delete(id: string): void {
    this.#values.delete(id);
    if (++this.#deletions < FEWEST_DELETIONS + this.#values.size) return;
    this.#values = new Map(this.#values);
    this.#deletions = 0;
  }

  ids(): string[] {
    return [...this.#values.keys()];
  }

  values(): Value[] {
    return [...this.#values.values()];
  }
}

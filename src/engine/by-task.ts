/**
 * A map from task ids, for values that come and go by the thousand. A `Map` links each outgrown table to the next,
 * which keeps every deleted value alive until a full collection, and so doubles the heap of a busy server.
 */
export class ByTask<Value> {
  size = 0;
  readonly #values: Record<string, Value> = Object.create(null);

  get(id: string): Value | undefined {
    return this.#values[id];
  }

  set(id: string, value: Value): void {
    if (!(id in this.#values)) this.size += 1;
    this.#values[id] = value;
  }

  delete(id: string): void {
    if (id in this.#values) this.size -= 1;
    delete this.#values[id];
  }

  ids(): string[] {
    return Object.keys(this.#values);
  }

  values(): Value[] {
    return Object.values(this.#values);
  }
}

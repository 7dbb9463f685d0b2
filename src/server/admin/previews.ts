// The words by which a task is listed: the beginning of its first message.

import type { Sql } from "../../db/database.js";
import type { TaskReader } from "../../engine/store/task-reader.js";
import { openingOf } from "../../engine/store/task-search.js";
import { A2AError } from "../../protocol/errors.js";
import { isObject } from "../../protocol/json.js";
import { textOf } from "../../protocol/parts.js";
import type { Part } from "../../protocol/types.js";
import { beginningOf } from "./clipping.js";

const CHARACTERS = 200;
const MOST_REMEMBERED = 5000;
/** Large messages are read in turn with callers' work, as that of one more owner. */
const READER = "previews";

function describe({ text, filename, url, data }: Part): string | [] {
  if (text !== undefined) return [];
  if (!isObject(data)) return filename ?? url ?? JSON.stringify(data) ?? "A file";
  const shown = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));
  return Object.keys(data)
    .slice(0, CHARACTERS)
    .map((name) => `${name}: ${shown(data[name])}`)
    .join(", ");
}

const previewOf = (parts: readonly Part[]): string =>
  beginningOf(textOf(parts).trimStart() || parts.flatMap(describe).join(", "), CHARACTERS);

export class Previews {
  /** Of large messages, which a list that refreshes itself must not read each time. The oldest is first. */
  readonly #remembered = new Map<string, string>();

  constructor(
    private readonly sql: Sql,
    private readonly tasks: TaskReader,
  ) {}

  async of(id: string): Promise<string | null> {
    const known = this.#remembered.get(id);
    if (known !== undefined) return known;
    const opening = await openingOf(this.sql, id);
    return opening ? previewOf(opening.message.parts) : this.#ofLarge(id);
  }

  async #ofLarge(id: string): Promise<string | null> {
    try {
      const preview = await this.tasks.withRoom(READER, async (room) => {
        const first = await this.tasks.logOf(id).entry(1, room);
        return previewOf(first.type === "start" ? first.message.parts : []);
      });
      this.#remembered.set(id, preview);
      const [oldest = ""] = this.#remembered.keys();
      if (this.#remembered.size > MOST_REMEMBERED) this.#remembered.delete(oldest);
      return preview;
    } catch (error) {
      // There is no memory to spare, or the task has been deleted. The rest of the list is still of use.
      if (error instanceof A2AError) return null;
      throw error;
    }
  }
}

import { isObject } from "../../protocol/json.js";
import { Lazy, LazyText, type Outgoing, type Room } from "../../protocol/lazy.js";
import type { Message, Part, Task } from "../../protocol/types.js";
import type { ShownPart } from "./shapes.js";

/** A copy, since a slice keeps all of its string in memory. */
export const beginningOf = (text: string, characters: number): string =>
  text.length <= characters ? text : structuredClone(text.slice(0, characters));

const EXCERPT_CHARACTERS = 8000;
/** What each value counts for beside its text, so that an excerpt is neither long nor deep. */
const VALUE_CHARACTERS = 16;

/** Data of the same shape, without the ends of long strings and lists. No one string crowds out what follows it. */
function excerptOf(data: unknown, characters: number): unknown {
  let left = characters;
  const cut = (text: string): string => {
    const most = Math.max(0, Math.min(left, Math.floor(characters / 4)));
    left -= Math.min(text.length, most);
    return text.length > most ? `${beginningOf(text, most)}…` : text;
  };
  const whileRoom = <Item, Kept>(items: Item[], keep: (item: Item) => Kept): Kept[] => {
    const kept: Kept[] = [];
    while (left > 0 && kept.length < items.length) kept.push(keep(items[kept.length] as Item));
    return kept;
  };
  const shorten = (value: unknown): unknown => {
    left -= VALUE_CHARACTERS;
    if (typeof value === "string") return cut(value);
    if (Array.isArray(value)) return whileRoom(value, shorten);
    if (!isObject(value)) return value;
    return Object.fromEntries(whileRoom(Object.keys(value), (name) => [cut(name), shorten(value[name])]));
  };
  return shorten(data);
}

/** Cuts parts down, so that a task of hundreds of megabytes still fits a browser. */
export class Clipper {
  #left: number;

  /** Both are in characters: for one part, and for all parts together. */
  constructor(
    readonly limits: { text: number; file: number },
    total: number,
  ) {
    this.#left = total;
  }

  part(part: Part): ShownPart {
    const { text, raw, data, ...rest } = part;
    const size = (text ?? raw ?? JSON.stringify(data) ?? "").length;
    const room = Math.min(this.#left, raw === undefined ? this.limits.text : this.limits.file);
    if (size <= room) {
      this.#left -= size;
      return part;
    }
    if (raw !== undefined) return { ...rest, clipped: Buffer.byteLength(raw, "base64") };
    if (text === undefined) {
      const characters = Math.min(room, EXCERPT_CHARACTERS);
      this.#left -= characters;
      return { ...rest, excerpt: excerptOf(data, characters), clipped: size };
    }
    this.#left -= room;
    return { ...rest, text: beginningOf(text, room), clipped: size };
  }

  message(message: Message): Message {
    return { ...message, parts: message.parts.map((part) => this.part(part)) };
  }

  /** What is lazy is cut down as it is written, which is in the order of the fields here. */
  task({ status, artifacts, history, ...task }: Outgoing<Task>): unknown {
    const clip = <Holder extends Pick<Outgoing<Message>, "parts">>(holder: Holder): object => ({
      ...holder,
      parts: holder.parts.map(({ text, ...rest }) =>
        text instanceof LazyText
          ? new Lazy((room) => this.#lazyPart(text, rest, room))
          : this.part({ text, ...rest } as Part),
      ),
    });
    return {
      ...task,
      status: { ...status, message: status.message && clip(status.message) },
      artifacts: artifacts?.map(clip),
      history: history?.map(clip),
    };
  }

  async #lazyPart(text: LazyText, rest: object, room: Room): Promise<ShownPart> {
    let beginning = "";
    let size = 0;
    for await (const piece of text.pieces(room)) {
      // One character more than can be shown, so that it is known to be cut.
      beginning += beginningOf(piece, this.limits.text + 1 - beginning.length);
      size += piece.length;
    }
    const shown = this.part({ ...rest, text: beginning });
    return shown.clipped === undefined ? shown : { ...shown, clipped: size };
  }
}

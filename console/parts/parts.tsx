import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { ShownPart } from "../api/shapes.js";
import { bytes, count } from "../ui/format.js";
import { Diff } from "./diff.js";
import { FilePart } from "./file.js";
import { Json } from "./json.js";
import { Markdown } from "./markdown.js";

/** A stream may have left any number of them. */
const MOST_PARTS = 200;
/** Longer text is shown as it is, since laying it out would freeze the page. */
const MOST_FORMATTED = 200_000;

/** Chunks of one text come as parts of their own, and may break anywhere. */
export function joinChunks(parts: readonly ShownPart[]): ShownPart[] {
  const joined: ShownPart[] = [];
  for (const part of parts) {
    const last = joined.at(-1);
    const alike = last?.mediaType === part.mediaType && last?.filename === part.filename;
    if (last?.text === undefined || part.text === undefined || !alike) {
      joined.push(part);
      continue;
    }
    const whole = (last.clipped ?? last.text.length) + (part.clipped ?? part.text.length);
    const text = last.text + part.text;
    joined[joined.length - 1] = { ...last, text, clipped: whole > text.length ? whole : undefined };
  }
  return joined;
}

/** Whether a status message only says again what an artifact says, as an llm agent's does. */
export function repeats(message: readonly ShownPart[], artifacts: readonly { parts: ShownPart[] }[]): boolean {
  const text = message.length === 1 ? message[0]?.text : undefined;
  return text !== undefined && artifacts.some(({ parts }) => joinChunks(parts)[0]?.text?.endsWith(text));
}

function Text({ part, verbatim }: { part: ShownPart; verbatim: boolean }): VNode {
  const { text = "", filename } = part;
  const type = part.mediaType?.split(";")[0] ?? "text/markdown";
  if (verbatim || text.length > MOST_FORMATTED || type === "text/plain") return <p class="verbatim">{text}</p>;
  if (/diff|patch/.test(type) || /\.(diff|patch)$/.test(filename ?? "") || text.startsWith("diff --git ")) {
    return <Diff text={text} />;
  }
  return type === "text/markdown" ? <Markdown text={text} /> : <pre class="code">{text}</pre>;
}

function Content({ part, verbatim }: { part: ShownPart; verbatim: boolean }): VNode {
  if (part.text !== undefined) return <Text part={part} verbatim={verbatim} />;
  const data = part.excerpt ?? part.data;
  return data === undefined ? <FilePart part={part} /> : <Json value={data} />;
}

interface Props {
  parts: readonly ShownPart[];
  /** Text is shown exactly as it was written. */
  verbatim?: boolean;
  /** What was cut short is whole in the task's JSON, which the page offers. */
  inJson?: boolean;
}

export function Parts({ parts, verbatim = false, inJson = false }: Props): VNode {
  const [most, setMost] = useState(MOST_PARTS);
  return (
    <div class="parts">
      {parts.slice(0, most).map((part, index) => (
        <div key={index}>
          <Content part={part} verbatim={verbatim} />
          {part.clipped !== undefined && (
            <small>
              {(part.text ?? part.excerpt) ? `This is the start of ${bytes(part.clipped)}.` : "Too large to show here."}
              {inJson && " The task's JSON has all of it."}
            </small>
          )}
        </div>
      ))}
      {parts.length > most && (
        <button type="button" class="small" onClick={() => setMost(most + MOST_PARTS)}>
          Show more of the {count(parts.length)} parts
        </button>
      )}
    </div>
  );
}

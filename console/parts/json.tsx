import type { VNode } from "preact";
import { useMemo } from "preact/hooks";

/** Longer JSON is shown without colour, which takes an element for each value. */
const MOST_COLOURED = 40_000;
const TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/;

function kindOf(token: string): string {
  if (token.endsWith(":")) return "name";
  return token.startsWith('"') ? "string" : "literal";
}

export function Json({ value }: { value: unknown }): VNode {
  const text = JSON.stringify(value, null, 2);
  return useMemo(() => {
    const pieces = text.length > MOST_COLOURED ? [text] : text.split(TOKEN);
    return (
      <pre class="code json">
        {pieces.map((piece, index) =>
          index % 2 === 0 ? (
            piece
          ) : (
            <span key={index} class={kindOf(piece)}>
              {piece}
            </span>
          ),
        )}
      </pre>
    );
  }, [text]);
}

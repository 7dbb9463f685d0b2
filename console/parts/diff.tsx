import type { VNode } from "preact";

const KINDS = [
  [/^(diff |index |--- |\+\+\+ |(new|deleted) file )/, "heading"],
  [/^@@/, "hunk"],
  [/^\+/, "added"],
  [/^-/, "removed"],
] as const;

export function Diff({ text }: { text: string }): VNode {
  return (
    <pre class="code diff">
      <code>
        {text.split(/(?<=\n)/).map((line, index) => (
          <span key={index} class={KINDS.find(([pattern]) => pattern.test(line))?.[1]}>
            {line}
          </span>
        ))}
      </code>
    </pre>
  );
}

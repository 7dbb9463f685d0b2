import type { VNode } from "preact";

const STACK_FRAME = /\n {4}at .*/g;
const CAUSED_BY = "\nCaused by: ";

/** What a skill threw: the message of each error in the chain, and the stack for whoever asks. */
export function Thrown({ cause }: { cause: string }): VNode {
  const messages = cause.replace(STACK_FRAME, "");
  // A step throws its error again, in the same words.
  const distinct = [...new Set(messages.split(CAUSED_BY))];
  return (
    <>
      <pre class="verbatim">{distinct.join(CAUSED_BY)}</pre>
      <small>The skill threw this. Its caller was told only that the task failed.</small>
      {messages !== cause && (
        <details>
          <summary>Stack trace</summary>
          <pre class="code">{cause}</pre>
        </details>
      )}
    </>
  );
}

import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Icon } from "./icon.js";

const CONFIRMED_MS = 1500;

/** Browsers offer no clipboard to a page that came over plain HTTP from another machine. */
export function CopyButton({ text, what }: { text: string; what: string }): VNode | null {
  const [copied, setCopied] = useState(false);
  useEffect(() => {
    if (!copied) return;
    const timer = setTimeout(() => setCopied(false), CONFIRMED_MS);
    return () => clearTimeout(timer);
  }, [copied]);
  if (!isSecureContext) return null;
  const label = copied ? "Copied" : `Copy ${what}`;
  const copy = (): Promise<void> => navigator.clipboard.writeText(text).then(() => setCopied(true));
  return (
    <button type="button" class="quiet square small" aria-label={label} title={label} onClick={copy}>
      <Icon name={copied ? "check" : "copy"} />
    </button>
  );
}

export function Copyable({ text, what }: { text: string; what: string }): VNode {
  return (
    <span class="copyable">
      <code>{text}</code>
      <CopyButton text={text} what={what} />
    </span>
  );
}

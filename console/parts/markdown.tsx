import markdownIt, { type Token } from "markdown-it";
import { type ComponentChild, type ComponentChildren, h, type VNode } from "preact";
import { useMemo } from "preact/hooks";
import { Diff } from "./diff.js";

// Only the parser is used. Its tokens become elements, and no text ever becomes markup.
const parser = markdownIt({ html: false, breaks: true });

/** The parser does not limit how deep emphasis nests, and drawing it is recursive. */
const MOST_LEVELS = 40;

/** An address from a stranger. It is a link only if it leads to the web, and is never loaded unasked. */
export function OutsideLink({ href, children }: { href: string; children: ComponentChildren }): VNode {
  if (!/^https?:\/\//i.test(href)) return <span title={href}>{children}</span>;
  return (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer nofollow">
      {children}
    </a>
  );
}

function leaf(token: Token): ComponentChild {
  switch (token.type) {
    case "inline":
      return elementsOf(token.children ?? []);
    case "softbreak":
    case "hardbreak":
      return <br />;
    case "hr":
      return <hr />;
    case "code_inline":
      return <code>{token.content}</code>;
    case "fence":
    case "code_block":
      return token.info.trim() === "diff" ? <Diff text={token.content} /> : <pre class="code">{token.content}</pre>;
    case "image":
      // Loading it would tell its host who is looking, and could carry data out in the address.
      return <OutsideLink href={`${token.attrGet("src")}`}>Image: {token.content || "untitled"}</OutsideLink>;
    default:
      return token.content;
  }
}

function branch(opening: Token, children: ComponentChild[]): ComponentChild {
  if (opening.hidden) return children;
  if (opening.tag === "a") return <OutsideLink href={`${opening.attrGet("href")}`}>{children}</OutsideLink>;
  // Below the console's own headings.
  const tag = opening.tag.replace(/^h(\d)$/, (_, level) => `h${Math.min(6, Number(level) + 2)}`);
  const textAlign = `${opening.attrGet("style")}`.split(":")[1];
  return h(tag, { start: opening.attrGet("start"), style: textAlign && { textAlign } }, children);
}

function elementsOf(tokens: readonly Token[]): ComponentChild[] {
  const open: { opening: Token; siblings: ComponentChild[] }[] = [];
  let children: ComponentChild[] = [];
  let depth = 0;
  for (const token of tokens) {
    depth += token.nesting;
    if (token.nesting !== 0 && Math.max(depth, depth - token.nesting) > MOST_LEVELS) continue;
    const closed = token.nesting === -1 ? open.pop() : undefined;
    if (closed) {
      closed.siblings.push(branch(closed.opening, children));
      children = closed.siblings;
    } else if (token.nesting === 1) {
      open.push({ opening: token, siblings: children });
      children = [];
    } else {
      children.push(leaf(token));
    }
  }
  return children;
}

export function Markdown({ text }: { text: string }): VNode {
  return useMemo(() => <div class="prose">{elementsOf(parser.parse(text, {}))}</div>, [text]);
}

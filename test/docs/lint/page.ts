import { readFileSync } from "node:fs";
import MarkdownIt from "markdown-it";

interface Found {
  text: string;
  line: number;
}

export interface Page {
  file: string;
  links: Found[];
  anchors: Set<string>;
  /** Inline code. `column` is the heading of the table's first column, for code that stands in it. */
  spans: (Found & { column?: string })[];
  /** `line` is that of the first line of code. */
  fences: (Found & { language: string })[];
}

export const fault = (page: Page, line: number, message: string) => `${page.file}:${line}: ${message}`;

/** As GitHub makes them. */
function addAnchor(anchors: Set<string>, heading: string) {
  const slug = heading
    .toLowerCase()
    .replace(/[^\p{L}\p{N} _-]/gu, "")
    .replaceAll(" ", "-");
  let anchor = slug;
  for (let repeat = 1; anchors.has(anchor); repeat++) anchor = `${slug}-${repeat}`;
  anchors.add(anchor);
}

export function readPage(file: string): Page {
  const page: Page = { file, links: [], anchors: new Set(), spans: [], fences: [] };
  const tokens = new MarkdownIt({ html: true }).parse(readFileSync(file, "utf8"), {});
  let line = 1;
  let column = "";
  for (const [index, token] of tokens.entries()) {
    if (token.map) line = token.map[0] + 1;
    if (token.type === "fence") page.fences.push({ text: token.content, line: line + 1, language: token.info.trim() });
    if (token.type !== "inline" && token.type !== "html_block") continue;
    const [row, opener] = [tokens[index - 2]?.type, tokens[index - 1]?.type];
    if (row === "tr_open" && opener === "th_open") column = token.content;
    const children = token.children ?? [token];
    if (opener === "heading_open") addAnchor(page.anchors, children.map(({ content }) => content).join(""));
    const inFirstColumn = row === "tr_open" && opener === "td_open";
    let at = line;
    for (const child of children) {
      if (child.type === "softbreak") at++;
      if (child.type === "code_inline")
        page.spans.push({ text: child.content, line: at, ...(inFirstColumn && { column }) });
      const inHtml = child.type.startsWith("html") ? /(?:href|src)="([^"]+)"/.exec(child.content)?.[1] : undefined;
      const target = child.attrGet("href") ?? child.attrGet("src") ?? inHtml;
      if (target) page.links.push({ text: String(target), line: at });
    }
  }
  return page;
}

/** Each line of the fences in these languages, with continued lines joined. */
export function fenceLines(page: Page, languages: RegExp): Found[] {
  return page.fences
    .filter(({ language }) => languages.test(language))
    .flatMap(({ text, line }) =>
      [...text.matchAll(/(?:\\\n|.)+/g)].map((match) => ({
        text: match[0].replaceAll("\\\n", " "),
        line: line + text.slice(0, match.index).split("\n").length - 1,
      })),
    );
}

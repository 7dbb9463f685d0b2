import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { fault, type Page, readPage } from "./page.js";

/** Links to other sites are not followed, so that the check needs no network. */
export function deadLinks(page: Page) {
  return page.links.flatMap(({ text, line }) => {
    if (/^[a-z]+:/i.test(text)) return URL.canParse(text) ? [] : fault(page, line, `${text} is no URL`);
    const [path, anchor] = decodeURI(text).split("#");
    const target = path ? resolve(dirname(page.file), path) : page.file;
    if (!existsSync(target)) return fault(page, line, `There is no file ${path}`);
    const lost = anchor && target.endsWith(".md") && !readPage(target).anchors.has(anchor);
    return lost ? fault(page, line, `There is no heading ${text}`) : [];
  });
}

import type { VNode } from "preact";
import type { ShownPart } from "../api/shapes.js";
import { bytes } from "../ui/format.js";
import { Icon } from "../ui/icon.js";
import { OutsideLink } from "./markdown.js";

/** Not SVG, which is a document that can hold scripts. */
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp", "image/avif"];
const DOWNLOAD_BEGUN_MS = 60_000;

/** ProtoJSON takes the URL-safe alphabet too. */
const standard = (base64: string): string => base64.replaceAll("-", "+").replaceAll("_", "/");

/** Always as plain bytes, whatever type it claims, so that the browser can only save it and never run it. */
export function saveFile(name: string, content: BlobPart): void {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_BEGUN_MS);
}

export function FilePart({ part }: { part: ShownPart }): VNode {
  const { raw, url, filename, mediaType = "", clipped } = part;
  const name = filename || url || "file";
  const size = raw === undefined ? clipped : Math.floor((raw.replace(/=+$/, "").length * 3) / 4);
  const save = (base64: string): void =>
    saveFile(
      name,
      Uint8Array.from(atob(standard(base64)), (character) => character.charCodeAt(0)),
    );
  return (
    <figure class="file">
      {raw && PICTURES.includes(mediaType) && <img src={`data:${mediaType};base64,${standard(raw)}`} alt={name} />}
      <figcaption class="row">
        <Icon name="file" />
        <span class="clip">{url === undefined ? name : <OutsideLink href={url}>{name}</OutsideLink>}</span>
        <small class="clip">{[mediaType, size !== undefined && bytes(size)].filter(Boolean).join(" · ")}</small>
        {raw !== undefined && (
          <button type="button" class="quiet square small" aria-label={`Download ${name}`} onClick={() => save(raw)}>
            <Icon name="download" />
          </button>
        )}
      </figcaption>
    </figure>
  );
}

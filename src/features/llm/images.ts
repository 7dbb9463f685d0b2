// The images in a tool's result. One that a vendor refuses fails the whole request, so only those that every vendor
// takes are kept.

import { imageDimensionsFromData } from "image-dimensions";
import type { ToolOutcome } from "./steps.js";

const IMAGE_TYPES = ["png", "jpeg", "webp"];
const IMAGE_PIXELS = 8000;
const IMAGES = 4;
/** In base64, for all the images of a result together. */
const IMAGE_CHARACTERS = 5 * 1024 * 1024;

export type Images = NonNullable<ToolOutcome["images"]>;

/** Reads the type from the bytes, since servers often name another. */
function measure(bytes: Uint8Array): ReturnType<typeof imageDimensionsFromData> {
  try {
    return imageDimensionsFromData(bytes);
  } catch {
    return undefined;
  }
}

/** Adds the image if a model can take it, and gives the line that stands in its place. */
export function attachImage(images: Images, base64: string): string {
  const leftOut = (reason: string): string => `(An image was left out: ${reason}.)`;
  if (images.length === IMAGES) return leftOut(`a result may have ${IMAGES}`);
  const used = images.reduce((sum, { data }) => sum + data.length, 0);
  if (used + base64.length > IMAGE_CHARACTERS) return leftOut("a result's images may have 5 MiB in base64");
  const bytes = Buffer.from(base64, "base64");
  const found = measure(bytes);
  if (!found || !IMAGE_TYPES.includes(found.type)) return leftOut("it is no PNG, JPEG or WebP");
  if (Math.max(found.width, found.height) > IMAGE_PIXELS) return leftOut(`a side has over ${IMAGE_PIXELS} pixels`);
  // Encoded again, because vendors refuse line breaks and missing padding.
  images.push({ data: bytes.toString("base64"), mediaType: `image/${found.type}` });
  return `(Image ${images.length})`;
}

import { z } from "zod";

export const pageSize = z.coerce.number().int().min(1).max(500).default(50);

/** `found` holds one more than a page if there is another. */
export function paged<T>(found: T[], size: number, key: keyof T): [T[], string] {
  return [found.slice(0, size), found.length > size ? `${found[size - 1]?.[key]}` : ""];
}

import type { FastifyContextConfig } from "fastify";
import { z } from "zod";

type Described = <Request, Response>(
  summary: string,
  request: Request,
  response: Response,
) => { schema: Request & { response: { 200: Response } } };

/** Makes the options of routes that openapi.json lists under `tag`. `request` has `params`, `querystring` or `body`. */
export function describedUnder(tag: string, config?: FastifyContextConfig): Described {
  return (summary, request, response) => ({
    config,
    schema: { tags: [tag], summary, ...request, response: { 200: response } },
  });
}

export const pageSize = z.coerce.number().int().min(1).max(500).default(50);

export const nextPageToken = z.string().describe("Empty on the last page");

/** `found` holds one more than a page if there is another. */
export function paged<T>(found: T[], size: number, key: keyof T): [T[], string] {
  return [found.slice(0, size), found.length > size ? `${found[size - 1]?.[key]}` : ""];
}

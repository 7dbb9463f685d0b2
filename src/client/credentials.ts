import { isObject } from "../protocol/json.js";
import type { Discovery } from "./discover.js";

export interface Credentials {
  apiKey?: string;
  /** The default is `X-API-Key`. */
  apiKeyHeader?: string;
  bearerToken?: string;
}

export const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

export function credentialHeaders({
  apiKey,
  apiKeyHeader = "X-API-Key",
  bearerToken,
}: Credentials): Record<string, string> {
  return {
    ...(apiKey && { [apiKeyHeader.toLowerCase()]: apiKey }),
    ...(bearerToken && { authorization: `Bearer ${bearerToken}` }),
  };
}

function apiKeyHeaderOf({ card, json }: Discovery): string | undefined {
  for (const { apiKeySecurityScheme: scheme } of Object.values(card.securitySchemes ?? {})) {
    if (isObject(scheme) && scheme.location === "header" && HEADER_NAME.test(String(scheme.name))) {
      return String(scheme.name);
    }
  }
  const schemes = isObject(json.authentication) ? json.authentication.schemes : undefined;
  return Array.isArray(schemes) && schemes.some((name) => /^api-?key$/i.test(name)) ? "X-API-Key" : undefined;
}

/** One key, as a bearer token and also in the header that the card names for an API key. */
export function keyCredentials(key: string, found?: Discovery): Credentials {
  const apiKeyHeader = found && apiKeyHeaderOf(found);
  return { bearerToken: key, ...(apiKeyHeader && { apiKey: key, apiKeyHeader }) };
}

export function asksForCredentials({ card, json }: Discovery): boolean {
  const schemes = isObject(json.authentication) ? json.authentication.schemes : undefined;
  return Boolean(card.securityRequirements?.length || (Array.isArray(schemes) && schemes.length > 0));
}

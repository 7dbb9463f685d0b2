import { z } from "zod";
import { serviceUrl } from "../../models/config.js";

export const LINK_JOB = "oauth link";
export const RENEWAL_JOB = "oauth renewal";

/** The name of the callback that tells a task the outcome of its link. */
export const callbackOf = (linkId: string): string => `connection ${linkId}`;

export const oauthFields = {
  /** By the name of an app's key: the app's page that finishes its users' links. */
  connectPages: z.record(z.string(), serviceUrl, "Expected a page's URL for each key's name").default({}),
};

/** An MCP server's `oauth`, in errand.yaml and in a deployment. */
export const oauthSettings = z
  .strictObject({
    issuer: serviceUrl.optional(),
    clientId: z.string("Expected a string. Put an id that is all digits in quotes").min(1).optional(),
    clientSecret: z.string().min(1).optional(),
    scopes: z
      .union([z.string(), z.array(z.string())], "Expected a list of scopes")
      .transform((scopes) => [scopes].flat().flatMap((scope) => scope.split(/\s+/).filter(Boolean)))
      .pipe(z.array(z.string()))
      .optional(),
  })
  .refine(({ clientId, clientSecret }) => clientId || !clientSecret, "A clientSecret needs its clientId")
  .refine(
    ({ issuer, clientSecret }) => issuer || !clientSecret,
    "A clientSecret needs its issuer, so that the MCP server cannot have it sent to another",
  );

interface Reached {
  url?: string;
  headers?: Record<string, string>;
}

/** Whether a server is called in its users' names, should it ask for that. */
export const takesUserTokens = ({ url, headers = {} }: Reached): boolean =>
  url !== undefined && !Object.keys(headers).some((name) => name.toLowerCase() === "authorization");

export const OAUTH_MISPLACED = "oauth goes with a server that has a URL and no Authorization header";

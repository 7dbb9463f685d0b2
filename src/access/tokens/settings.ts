import { z } from "zod";
import { positiveDuration } from "../../protocol/duration.js";
import { roleName } from "../../protocol/owners.js";
import { isLoopback } from "../exposure.js";
import { keyChange, RESERVED_PREFIXES } from "../key-requests.js";

export const OPENID_CONFIGURATION = "/.well-known/openid-configuration";

/** The first two are the card's schemes for keys. */
const RESERVED_NAMES = ["bearer", "apiKey", ...RESERVED_PREFIXES];
/** What a sign-in must choose for itself to be safe. */
const OWN_PARAMS = /^(client_id|redirect_uri|response_type|response_mode|scope|state|code_challenge(_method)?)$/;

/** Whether keys may be read from this address, and tokens sent to it. */
export function isProtected(address: unknown): address is string {
  const url = typeof address === "string" ? URL.parse(address) : null;
  return url?.protocol === "https:" || (url?.protocol === "http:" && isLoopback(url.hostname));
}

/** Owners' ids are made from this form, so that they do not depend on how the issuer's URL was typed. */
export const canonicalIssuer = (url: string): string => (URL.parse(url)?.href ?? url).replace(/\/+$/, "");

const text = z.string().trim().min(1, "Expected some text");

const address = text.refine(isProtected, {
  error: "Expected an https URL, such as https://login.example.com. Plain http will do only on this machine",
  abort: true,
});

const issuerUrl = address
  .refine((url) => !/[?#]|\/\/[^/]*@/.test(url), "Expected a URL with no query, fragment or password")
  .transform((url) => canonicalIssuer(canonicalIssuer(url).replace(new RegExp(`${OPENID_CONFIGURATION}$`), "")));

/**
 * One text or a list. A lone value of another type is faulted as a text would be, so that the reader of errand.yaml
 * tries it again as it was written: ids often consist of digits.
 */
const texts = z.preprocess(
  (given: string | string[], context) => {
    if (typeof given === "string") return [given];
    if (!Array.isArray(given)) context.addIssue({ code: "invalid_type", expected: "string", input: given });
    return given;
  },
  z.array(text).min(1, "Expected one at least"),
);

const scopes = texts.transform((list) => list.flatMap((item) => item.split(/[\s,]+/).filter(Boolean)));

const issuer = z
  .strictObject({
    issuer: issuerUrl,
    audience: texts,
    scopes: scopes.optional(),
    rolesClaim: texts.optional(),
    adminRole: roleName.optional(),
    plainRoles: z.boolean().optional(),
    roles: z.record(text, roleName).optional(),
    ...keyChange.pick({ rateLimit: true, spendingCap: true }).shape,
    introspection: z
      .strictObject({
        clientId: text,
        clientSecret: text,
        url: address.optional(),
        clientAsSubject: z.boolean().default(false),
      })
      .optional(),
    tokenInfo: address.optional(),
    tokenPrefix: text.optional(),
    signIn: z
      .strictObject({
        clientId: text,
        clientSecret: text.optional(),
        scopes: scopes.optional(),
        params: z
          .record(
            z.string().refine((name) => !OWN_PARAMS.test(name), "Errand sets this parameter itself"),
            z.string(),
          )
          .default({}),
      })
      .optional(),
    recheck: positiveDuration.prefault("1m"),
    timeout: positiveDuration.prefault("5s"),
  })
  .superRefine((settings, context) => {
    const fault = (name: string, message: string): void => context.addIssue({ code: "custom", path: [name], message });
    for (const name of ["adminRole", "plainRoles", "roles"] as const) {
      if (settings[name] && !settings.rolesClaim) fault(name, "This needs rolesClaim, the claim that holds the roles");
    }
    if (settings.introspection && settings.tokenInfo) fault("tokenInfo", "Give either introspection or tokenInfo");
    if (settings.tokenPrefix && !takesOpaque(settings)) fault("tokenPrefix", "This needs introspection or tokenInfo");
  });

export type IssuerSettings = z.output<typeof issuer>;

export function takesOpaque({ introspection, tokenInfo }: { introspection?: unknown; tokenInfo?: unknown }): boolean {
  return Boolean(introspection ?? tokenInfo);
}

const issuerName = z
  .string()
  .regex(/^[a-z\d][\w.-]{0,63}$/i, "An issuer's name is a short word of letters, digits, - and _, such as company")
  .refine((name) => !RESERVED_NAMES.includes(name), `An issuer's name cannot be ${RESERVED_NAMES.join(", ")}`);

export const authSettings = z
  .strictObject({
    issuers: z.record(issuerName, issuer).default({}),
    askEveryIssuer: z.boolean().default(false),
  })
  .superRefine(({ issuers, askEveryIssuer }, context) => {
    const all = Object.entries(issuers);
    for (const [index, [name, one]] of all.entries()) {
      const fault = (message: string): void => context.addIssue({ code: "custom", path: ["issuers", name], message });
      for (const [earlier, other] of all.slice(0, index)) {
        if (other.issuer === one.issuer) {
          fault(`"${earlier}" is the same issuer. Name it once, with a list as its audience`);
        } else if (!askEveryIssuer && takesOpaque(one) && takesOpaque(other) && one.tokenPrefix === other.tokenPrefix) {
          fault(
            `Its opaque tokens cannot be told from those of "${earlier}". Give one of them a tokenPrefix, or set ` +
              "auth.askEveryIssuer to true, which shows each of them the other's tokens",
          );
        }
      }
    }
  });

export type AuthSettings = z.output<typeof authSettings>;

export function clientSecrets({ issuers }: AuthSettings): (string | undefined)[] {
  return Object.values(issuers).flatMap(({ introspection, signIn }) => [
    introspection?.clientSecret,
    signIn?.clientSecret,
  ]);
}

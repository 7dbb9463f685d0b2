import { z } from "zod";
import { agentFields, retentionField } from "../../agents/agent-config.js";
import { PROFILE_NAMES } from "../../client/profile-names.js";
import { duration } from "../../protocol/duration.js";
import { EXPECTED_URL, hasNoLogin, httpUrl } from "../../protocol/http-url.js";

const LONGEST_TIMEOUT_MS = 24 * 60 * 60 * 1000;
/** Passed on as they stand, these would let one caller name another's task at the remote. */
const STANDARD_METHOD =
  /^((message|tasks|agent)\/|rpc\.|(Send(Streaming)?Message|(Get|List|Cancel|Create|Delete|SubscribeTo)Task|GetExtendedAgentCard))/;
const OWN_HEADER =
  /^(host|connection|content-.*|transfer-encoding|accept|upgrade|expect|keep-alive|a2a-.*|x-errand-.*)$/i;

const link = httpUrl.max(2000);
const address = link.refine(hasNoLogin, "Put credentials under authentication, and not in the URL");

const secret = z
  .string()
  .trim()
  .regex(/^[\x20-\x7e]{1,8000}$/, "Expected text that a header can carry");

const credentials = z.strictObject({
  apiKey: secret.optional(),
  apiKeyHeader: z
    .string()
    .regex(/^[\w-]{1,100}$/, "Expected the name of a header")
    .refine((name) => !OWN_HEADER.test(name), "This header has another use")
    .optional(),
  bearerToken: secret.optional(),
});

/** What a listing says, whether it comes from the config file or through the API. */
export const listingFields = {
  ...agentFields,
  // Any key may write these, and whoever shows the card makes links of them.
  provider: agentFields.provider.unwrap().extend({ url: link }).optional(),
  documentationUrl: link.optional(),
  iconUrl: link.optional(),
  url: address.optional().describe("The agent's address, or that of its card. A listing needs this or a2a_endpoint."),
  endpoint: address.optional().describe("Its JSON-RPC URL, in place of the one on its card"),
  profile: z.enum(PROFILE_NAMES).optional().describe("The default is the one that fits its card"),
  authentication: credentials.optional(),
  a2a_endpoint: address.optional().describe("Homie's name for endpoint. It also stands for a missing url."),
  authentication_details: credentials.nullish().describe("Homie's name for authentication"),
  timeout: duration
    .refine((timeout) => timeout >= 1 && timeout <= LONGEST_TIMEOUT_MS, "Expected a timeout from 1ms to 24h")
    .optional()
    .describe("For each request. The default is 30s."),
  methods: z
    .array(
      z
        .string()
        .regex(/^[\w./:-]{1,100}$/, "Expected the name of a JSON-RPC method")
        .refine((name) => !STANDARD_METHOD.test(name), "This name belongs to A2A itself"),
    )
    .max(100)
    .optional()
    .describe("Custom JSON-RPC methods that callers may use"),
  tags: z.array(z.string().min(1).max(100)).max(100).optional(),
};

interface Names {
  url?: string;
  endpoint?: string | null;
  authentication?: z.output<typeof credentials>;
  a2a_endpoint?: string;
  authentication_details?: z.output<typeof credentials> | null;
}

type OwnNames<Given> = Omit<Given, "a2a_endpoint" | "authentication_details">;

export function refuseBothNames(given: Names, context: z.RefinementCtx): void {
  for (const [homie, own] of [
    ["a2a_endpoint", "endpoint"],
    ["authentication_details", "authentication"],
  ] as const) {
    if (given[homie] && given[own])
      context.addIssue({ code: "custom", path: [homie], message: `Give this or ${own}, not both` });
  }
}

export function requireAddress({ url, a2a_endpoint }: Names, context: z.RefinementCtx): void {
  if (!url && !a2a_endpoint) context.addIssue({ code: "custom", path: ["url"], message: EXPECTED_URL });
}

/** A bare host or a card's own URL, where the card must say where calls go. */
const leadsOnlyToCard = (url: string): boolean => /^\/$|\.json$/.test(new URL(url).pathname);

/** A listing, or a change to one, with the fields that Homie names its own way under Errand's names. */
export function withOwnNames<Given extends Names>(given: Given): OwnNames<Given> {
  const { a2a_endpoint: address, authentication_details: details, ...own } = given;
  return {
    ...own,
    ...(address && { url: own.url ?? address }),
    ...(address && (own.url || !leadsOnlyToCard(address)) && { endpoint: address }),
    ...(details !== undefined && { authentication: details ?? own.authentication ?? {} }),
  };
}

/** `withOwnNames`, for what has passed `requireAddress`. */
export const wholeListing = <Given extends Names>(given: Given): OwnNames<Given> & { url: string } =>
  withOwnNames(given) as OwnNames<Given> & { url: string };

export const remoteAgent = z
  .strictObject({
    kind: z.literal("remote"),
    ...listingFields,
    ...retentionField,
    profile: z.enum([...PROFILE_NAMES, "custom"]).optional(),
    mapping: z.string().min(1).optional(),
    idempotent: z.boolean().optional(),
    appendChunks: z.boolean().optional(),
    payee: z
      .string()
      .regex(/^[^\s:\p{Cc}]([^:\p{Cc}]{0,254}[^\s:\p{Cc}])?$/u, "Expected the name of an account, without a colon")
      .optional(),
  })
  .refine(({ profile, mapping }) => (profile === "custom") === (mapping !== undefined), {
    path: ["mapping"],
    error: "A mapping module goes with profile: custom, and that profile needs one",
  })
  .superRefine(requireAddress)
  .superRefine(refuseBothNames);

export const marketFields = { market: z.strictObject({ public: z.boolean().default(false) }).prefault({}) };

export type WrittenSettings = z.output<typeof remoteAgent>;
export type RemoteSettings = ReturnType<typeof wholeListing<WrittenSettings>>;

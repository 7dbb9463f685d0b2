import { createECDH } from "node:crypto";
import canonicalize from "canonicalize";
import { calculateJwkThumbprint, FlattenedSign, importJWK, type JWK } from "jose";
import type { AgentCard, Metadata } from "../../protocol/types.js";

// Verifiers disagree on what a card's canonical form is, and each accepts a card if one signature fits its own.

const SHARED_FIELDS = [
  "name",
  "description",
  "version",
  "provider",
  "documentationUrl",
  "iconUrl",
  "defaultInputModes",
  "defaultOutputModes",
];
const SKILL_FIELDS = ["id", "name", "description", "tags", "examples", "inputModes", "outputModes"];
const SHARED_CAPABILITIES = ["streaming", "pushNotifications", "extensions"];

const pick = (value: object, keys: readonly string[]): Metadata =>
  Object.fromEntries(Object.entries(value).filter(([key]) => keys.includes(key)));

/** The official SDKs drop every empty string, list and object, at any depth. */
function withoutEmpty(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value === "" || value === null ? undefined : value;
  const entries = Object.entries(value)
    .map(([key, inner]) => [key, withoutEmpty(inner)])
    .filter(([, inner]) => inner !== undefined);
  if (entries.length === 0) return undefined;
  return Array.isArray(value) ? entries.map(([, inner]) => inner) : Object.fromEntries(entries);
}

function schemes(card: AgentCard, keys: readonly string[]): Metadata {
  return Object.fromEntries(Object.entries(card.securitySchemes ?? {}).map(([name, all]) => [name, pick(all, keys)]));
}

/** What the SDKs of both versions read, with these further fields and capability. */
function knownOf(card: AgentCard, fields: readonly string[], capability: string): Metadata {
  return {
    ...pick(card, [...SHARED_FIELDS, ...fields]),
    capabilities: pick(card.capabilities, [...SHARED_CAPABILITIES, capability]),
    skills: card.skills.map((skill) => pick(skill, SKILL_FIELDS)),
  };
}

/** The fields of the v1.0 proto, as the 1.x SDKs read them. */
function v1Form(card: AgentCard): string | undefined {
  const known = knownOf(card, ["supportedInterfaces", "securityRequirements"], "extendedAgentCard");
  const securitySchemes = schemes(card, [
    "httpAuthSecurityScheme",
    "apiKeySecurityScheme",
    "openIdConnectSecurityScheme",
  ]);
  return canonicalize(withoutEmpty({ ...known, securitySchemes }));
}

/** The Python SDK 0.3 leaves out its own defaults (version, transport, `type`), and escapes all but ASCII. */
function v03Form(card: AgentCard): string | undefined {
  const fields = ["url", "additionalInterfaces", "security", "supportsAuthenticatedExtendedCard"];
  const text = canonicalize(
    withoutEmpty({
      ...knownOf(card, fields, "stateTransitionHistory"),
      securitySchemes: schemes(card, ["scheme", "in", "name", "openIdConnectUrl"]),
    }),
  );
  return text?.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** The payloads to sign, each once. */
function signedForms(card: AgentCard, { extended }: { extended?: boolean }): string[] {
  const forms = [
    v1Form(card),
    // §8.4.1 to the letter, which also covers the fields that no SDK knows, such as the price.
    canonicalize(card),
    "protocolVersion" in card ? v03Form(card) : undefined,
    // The JS client always loses the schemes of an extended card before it verifies. No public card is signed so.
    extended ? v1Form({ ...card, securitySchemes: undefined }) : undefined,
  ];
  return [...new Set(forms)].filter((form) => form !== undefined);
}

const ALGORITHM = "ES256";

type Signatures = NonNullable<AgentCard["signatures"]>;

export interface CardSigner {
  publicKey: JWK;
  /** `jku` is where the public key is served. */
  sign(card: AgentCard, jku: string, options: { extended?: boolean }): Promise<Signatures>;
}

/** The seed is the P-256 private key itself, so there is no key to store, and every node has the same. */
export async function createSigner(seed: Buffer): Promise<CardSigner> {
  const curve = createECDH("prime256v1");
  curve.setPrivateKey(seed);
  // An uncompressed point: one byte of format, then the two coordinates.
  const point = curve.getPublicKey();
  const jwk = { kty: "EC", crv: "P-256", x: point.toString("base64url", 1, 33), y: point.toString("base64url", 33) };
  const kid = await calculateJwkThumbprint(jwk);
  const privateKey = await importJWK({ ...jwk, d: seed.toString("base64url") }, ALGORITHM);

  async function signForm(form: string, jku: string): Promise<Signatures[number]> {
    const header = { alg: ALGORITHM, typ: "JOSE", kid, jku };
    const jws = await new FlattenedSign(Buffer.from(form)).setProtectedHeader(header).sign(privateKey);
    return { protected: jws.protected as string, signature: jws.signature };
  }

  return {
    publicKey: { ...jwk, kid, alg: ALGORITHM, use: "sig" },
    sign: (card, jku, options) => Promise.all(signedForms(card, options).map((form) => signForm(form, jku))),
  };
}

import { createECDH } from "node:crypto";
import { calculateJwkThumbprint, FlattenedSign, importJWK, type JWK } from "jose";
import type { AgentCard } from "../../protocol/types.js";
import { signedForms } from "./signed-forms.js";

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

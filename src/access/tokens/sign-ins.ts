import { hash, randomBytes } from "node:crypto";
import type { Vault } from "../../db/vault.js";
import { A2AError, isError } from "../../protocol/errors.js";
import type { Caller } from "../../protocol/types.js";
import { digestOfSecret } from "../keys.js";
import { errorCodeOf, type Issuer, unexpected } from "./issuer.js";
import type { RequestQueue } from "./pacing.js";
import type { IssuerSettings } from "./settings.js";
import type { Tokens } from "./tokens.js";

const PURPOSE = "sign-in";
const TICKET_MS = 30 * 60_000;

/** What a sign-in must remember while the browser is at the issuer. The browser keeps it, sealed. */
interface Ticket {
  purpose: typeof PURPOSE;
  issuer: string;
  state: string;
  verifier: string;
  redirectUri: string;
  expires: number;
}

/** What the issuer sent the browser back with. */
export interface Callback {
  /** The name in the callback's address. */
  issuer: string;
  state: string;
  code: string;
  iss?: string | undefined;
}

interface Registration {
  issuer: Issuer;
  client: NonNullable<IssuerSettings["signIn"]>;
  queue: RequestQueue;
}

const random = (): string => randomBytes(32).toString("base64url");

const failed = (why: string): A2AError => new A2AError("INVALID_REQUEST", `${why} Sign in again.`);

/**
 * Gets a browser an access token, by the authorization code flow with PKCE (RFC 7636). The server redeems the code, so
 * a client may have a secret, and the page connects to no other host. Nothing is stored, so any node can finish.
 * The page ends up with an ordinary token, so the server has no sessions and no cookies.
 */
export class SignIns {
  readonly #byName = new Map<string, Registration>();

  constructor(
    private readonly tokens: Tokens,
    private readonly vault: Vault,
  ) {
    for (const issuer of tokens.issuers) {
      const client = issuer.settings.signIn;
      if (client) this.#byName.set(issuer.name, { issuer, client, queue: issuer.newQueue() });
    }
  }

  get issuerNames(): string[] {
    return [...this.#byName.keys()];
  }

  /** `afresh` asks the issuer not to go by its own session, which outlasts a sign-out here. */
  async begin(name: string, redirectUri: string, afresh: boolean): Promise<{ url: string; ticket: string }> {
    const { issuer, client } = this.#named(name);
    const url = new URL(await issuer.ask("sign-in", () => issuer.endpoint("authorization_endpoint")));
    const [state, verifier] = [random(), random()];
    const params = {
      ...(afresh && { prompt: "login" }),
      ...client.params,
      response_type: "code",
      client_id: client.clientId,
      redirect_uri: redirectUri,
      scope: (client.scopes ?? ["openid", ...(issuer.settings.scopes ?? [])]).join(" "),
      state,
      code_challenge: hash("sha256", verifier, "base64url"),
      code_challenge_method: "S256",
    };
    for (const [param, value] of Object.entries(params)) url.searchParams.set(param, value);
    const expires = Date.now() + TICKET_MS;
    const ticket: Ticket = { purpose: PURPOSE, issuer: issuer.settings.issuer, state, verifier, redirectUri, expires };
    return { url: url.href, ticket: this.vault.seal(ticket) };
  }

  /** Gives the access token, once it has passed every check that a call with it would. */
  async finish(sealed: string, { issuer: name, state, code, iss }: Callback): Promise<string> {
    const registration = this.#named(name);
    const { issuer, queue } = registration;
    const ticket = this.#open(sealed);
    if (ticket?.state !== state) throw failed("The issuer's answer is not for the sign-in that this tab began.");
    if (ticket.expires < Date.now()) throw failed("The sign-in took too long.");
    const discovery = await issuer.discovery();
    // One issuer must not be sent the code of another (RFC 9207 §2.4, RFC 9700 §4.4.2).
    const named = iss ?? (discovery.authorization_response_iss_parameter_supported ? "" : discovery.issuer);
    if (ticket.issuer !== issuer.settings.issuer || named !== discovery.issuer) {
      throw failed("The answer came from another issuer than the one that was asked.");
    }
    const token = await queue.attempt(() => issuer.ask("sign-in", () => redeem(registration, ticket, code)));
    await this.#requireTaken(token, name);
    return token;
  }

  /** Asks the issuer to revoke the token (RFC 7009). Many cannot for a JWT, so a refusal is no failure. */
  async end({ id }: Caller, token: string | undefined): Promise<void> {
    const registration = this.#byName.get(this.tokens.issuerOf(id)?.name ?? "");
    if (!registration || !token) return;
    const { issuer, client, queue } = registration;
    if (!(await issuer.discovery()).revocation_endpoint) return;
    const form = { token, token_type_hint: "access_token" };
    await queue.run(() => issuer.ask("sign-out", () => issuer.post("revocation", client, form)));
    this.tokens.distrust(digestOfSecret(token));
  }

  #named(name: string): Registration {
    const found = this.#byName.get(name);
    if (!found) throw new A2AError("NOT_FOUND", "No issuer of that name has signIn in its settings.");
    return found;
  }

  #open(sealed: string): Ticket | undefined {
    try {
      const ticket = this.vault.open<Ticket>(sealed);
      return ticket.purpose === PURPOSE ? ticket : undefined;
    } catch {
      return undefined;
    }
  }

  async #requireTaken(token: string, name: string): Promise<void> {
    const refusal = (why: string): A2AError =>
      new A2AError("PERMISSION_DENIED", `"${name}" signed you in, but this server does not take its token. ${why}`);
    if (!this.tokens.mayBeToken(token, name)) {
      throw refusal("It is opaque. Ask for a JWT with signIn.params or signIn.scopes, or set introspection.");
    }
    await this.tokens.authenticate(token, digestOfSecret(token)).catch((error) => {
      throw isError(error, "UNAUTHENTICATED") ? refusal(error.message) : error;
    });
  }
}

async function redeem({ issuer, client }: Registration, ticket: Ticket, code: string): Promise<string> {
  const { resource } = client.params;
  const answer = await issuer.post("token", client, {
    grant_type: "authorization_code",
    code,
    code_verifier: ticket.verifier,
    redirect_uri: ticket.redirectUri,
    // RFC 8707 §2.2
    ...(resource && { resource }),
  });
  if (answer.status === 200 && typeof answer.body.access_token === "string") return answer.body.access_token;
  if (errorCodeOf(answer) === "invalid_grant") throw failed("The issuer's code has expired or been used.");
  throw unexpected(answer);
}

// A real OpenID provider on loopback. Start two for the same subject at different issuers.
//
//   const company = await startIssuer();
//   const errand = await startErrand({ auth: { issuers: { company: company.settings } } });
//   await errand.agent(undefined, await company.token("ada", { groups: ["manager"] })).send("hi");

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { SignJWT } from "jose";
import Provider from "oidc-provider";
import { onTestFinished } from "vitest";

const AUDIENCE = "errand";
/** For `signIn.params.resource`. Without it a sign-in gives a JWT. */
export const OPAQUE_RESOURCE = "urn:test:opaque";
/** It has characters that Basic authentication must encode. */
const SECRET = "a secret: 100% +test";
const HOUR = 3600;
/** Of a resource that is named by its http address, as an MCP server is. Its tokens are opaque. */
const MCP_SCOPES = "crm:read crm:write";

interface TokenOptions {
  groups?: unknown;
  opaque?: boolean;
  audience?: string;
  scope?: string;
  seconds?: number;
  claims?: object;
}

function newKey() {
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return { ...privateKey.export({ format: "jwk" }), kid: randomUUID(), alg: "ES256", use: "sig" };
}

/** Kept outside the provider, which is made anew when its keys or clients change. */
function storage() {
  const rows = new Map<string, Record<string, unknown>>();
  return (model: string) => ({
    upsert: async (id, payload) => void rows.set(`${model}:${id}`, payload),
    find: async (id) => rows.get(`${model}:${id}`),
    findByUid: async (uid) => [...rows.values()].find((row) => row.kind === model && row.uid === uid),
    findByUserCode: async () => undefined,
    consume: async (id) => void Object.assign(rows.get(`${model}:${id}`), { consumed: 1 }),
    destroy: async (id) => void rows.delete(`${model}:${id}`),
    async revokeByGrantId(grantId) {
      for (const [id, row] of rows) if (row.grantId === grantId) rows.delete(id);
    },
  });
}

/** Close it yourself; `startIssuer` does so for you. */
export async function listenIssuer() {
  const server = createServer((request, response) => {
    const path = request.url.split("?")[0];
    issuer.requests.push(path);
    if (issuer.state === "down") request.socket.destroy();
    else if (issuer.state === "silent") request.resume();
    else if (path.startsWith("/interaction/")) interact(request, response).catch(() => response.writeHead(400).end());
    else handle(request, response);
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const adapter = storage();
  const claimsOfGrant = new Map<string, object>();
  const redirectUris = ["http://127.0.0.1/unused"];
  let keys = [newKey()];
  let provider: Provider;
  let handle: (request: IncomingMessage, response: ServerResponse) => void;

  function restart() {
    const client = { redirect_uris: redirectUris, grant_types: ["authorization_code", "refresh_token"] };
    const lifetimes = ["IdToken", "RefreshToken", "Grant", "Session", "Interaction"];
    provider = new Provider(url, {
      adapter,
      jwks: { keys },
      cookies: { keys: [SECRET] },
      clientDefaults: { id_token_signed_response_alg: "ES256" },
      clients: [
        { ...client, client_id: "errand", client_secret: SECRET },
        { ...client, client_id: "console", client_secret: SECRET },
        { ...client, client_id: "public", token_endpoint_auth_method: "none" },
      ],
      scopes: ["openid", "offline_access"],
      rotateRefreshToken: true,
      pkce: { required: () => true },
      ttl: { ...Object.fromEntries(lifetimes.map((name) => [name, HOUR])), AccessToken: () => issuer.tokenSeconds },
      findAccount: (_ctx, sub) => ({ accountId: sub, claims: () => ({ sub }) }),
      extraTokenClaims: (_ctx, { grantId, accountId }) => claimsOfGrant.get(grantId) ?? issuer.accounts[accountId],
      interactions: { url: (_ctx, { uid }) => `/interaction/${uid}` },
      // Its own page would load a font from the internet.
      renderError(ctx, out) {
        ctx.body = out;
      },
      features: {
        devInteractions: { enabled: false },
        rpInitiatedLogout: { enabled: false },
        registration: { enabled: true, issueRegistrationAccessToken: false },
        introspection: { enabled: true, allowedPolicy: () => true },
        revocation: { enabled: true, allowedPolicy: (_ctx, { clientId }, token) => token.clientId === clientId },
        resourceIndicators: {
          defaultResource: () => "urn:test:jwt",
          useGrantedResource: () => true,
          getResourceServerInfo: (_ctx, resource) =>
            resource.startsWith("http://")
              ? { ...resourceServer(resource, true), scope: MCP_SCOPES }
              : resourceServer(AUDIENCE, resource === OPAQUE_RESOURCE),
        },
      },
    });
    provider.on("grant.success", ({ body }) => issuer.issued.push(body));
    handle = provider.callback();
  }

  const resourceServer = (audience: string, opaque: boolean) => ({
    audience,
    scope: "agents",
    accessTokenFormat: opaque ? "opaque" : "jwt",
  });

  /** A form with the field "Subject" and the buttons "Continue" and "Refuse". It asks for no consent. */
  async function interact(request: IncomingMessage, response: ServerResponse) {
    const { params, prompt, session } = await provider.interactionDetails(request, response);
    if (request.method === "GET" && prompt.name === "login") {
      response.setHeader("content-type", "text/html");
      return void response.end(
        '<form method="post"><label>Subject <input name="sub"></label> <button>Continue</button> <button name="refuse">Refuse</button></form>',
      );
    }
    const form = new URLSearchParams(await text(request));
    if (form.has("refuse")) return provider.interactionFinished(request, response, { error: "access_denied" });
    const accountId = form.get("sub") ?? session.accountId;
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope("openid offline_access");
    grant.addResourceScope(params.resource ?? "urn:test:jwt", `agents ${MCP_SCOPES}`);
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    await provider.interactionFinished(request, response, result);
  }

  async function granted(accountId: string, clientId: string) {
    const grantId = await new provider.Grant({ accountId, clientId }).save();
    return { accountId, grantId, client: await provider.Client.find(clientId), gty: "authorization_code" };
  }

  const issuer = {
    url,
    /** An entry of `auth.issuers`. Add `adminRole`, `introspection` or `signIn` as needed. */
    settings: { issuer: url, audience: AUDIENCE, rolesClaim: "groups" },
    introspection: { clientId: "errand", clientSecret: SECRET },
    /** Its client "public" has no secret. */
    signIn: { clientId: "console", clientSecret: SECRET },
    /** The further claims of those who sign in, by subject. */
    accounts: {} as Record<string, object>,
    /** `down` hangs up, and `silent` never answers. */
    state: "up" as "up" | "down" | "silent",
    /** The path of each request so far. */
    requests: [] as string[],
    /** Each answer of its token endpoint so far. */
    issued: [] as { access_token: string; refresh_token?: string }[],
    tokenSeconds: HOUR,

    /** An access token, as the provider issues it. */
    async token(subject: string, { groups, opaque = false, audience = AUDIENCE, ...rest }: TokenOptions = {}) {
      const grant = await granted(subject, "console");
      claimsOfGrant.set(grant.grantId, { groups, ...rest.claims });
      return new provider.AccessToken({
        ...grant,
        scope: rest.scope,
        expiresIn: rest.seconds,
        resourceServer: new provider.ResourceServer("urn:test:any", resourceServer(audience, opaque)),
      }).save() as Promise<string>;
    },

    async idToken(subject: string, clientId: string, claims: object = {}): Promise<string> {
      const token = new provider.IdToken({}, { client: await provider.Client.find(clientId) });
      for (const [name, value] of Object.entries({ sub: subject, ...claims })) token.set(name, value);
      return token.issue({ use: "idtoken" });
    },

    refreshToken: async (subject: string, clientId: string): Promise<string> =>
      new provider.RefreshToken(await granted(subject, clientId)).save(),

    /** A JWT with the provider's key, for what it would never issue. An undefined claim is left out. */
    sign(claims: object, header: object = {}) {
      const usual = { iss: url, aud: AUDIENCE, sub: "ada", exp: Math.floor(Date.now() / 1000) + HOUR };
      return new SignJWT({ ...usual, ...claims })
        .setProtectedHeader({ alg: "ES256", kid: keys[0].kid, ...header })
        .sign({ ...keys[0] });
    },

    /** Changes what introspection says of an opaque token. */
    async amend(token: string, claims: object) {
      Object.assign((await adapter("AccessToken").find(token)).extra, claims);
    },
    revoke: (token: string) => adapter("AccessToken").destroy(token),
    revokeGrant: async (token: string) =>
      adapter("Grant").revokeByGrantId((await provider.AccessToken.find(token)).grantId),
    /** An opaque access token that is still good, as its resource would learn of it. */
    inspect: (token: string) => provider.AccessToken.find(token),

    /** Signs with a new key from now on. */
    rotateKeys({ withdraw = false } = {}) {
      keys = [newKey(), ...(withdraw ? [] : keys)];
      restart();
    },

    allowRedirect(uri: string) {
      redirectUris.push(uri);
      restart();
    },

    async close() {
      server.close().closeAllConnections();
      await once(server, "close");
    },
  };
  restart();
  return issuer;
}

export async function startIssuer() {
  const issuer = await listenIssuer();
  onTestFinished(() => issuer.close());
  return issuer;
}

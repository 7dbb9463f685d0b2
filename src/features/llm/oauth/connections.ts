// A connection is what one owner has allowed one agent to do at one MCP server: the tokens, sealed, and their renewal.

import { setTimeout as sleep } from "node:timers/promises";
import type { OAuthTokens } from "@modelcontextprotocol/client";
import type { Recorder, Sql, Transaction } from "../../../db/database.js";
import { A2AError } from "../../../protocol/errors.js";
import { digestOf, newId } from "../../../protocol/ids.js";
import { isoTime } from "../../../protocol/json.js";
import type { Base } from "../../feature.js";
import type { McpConnection, McpPool } from "../mcp.js";
import { type Bearer, Challenged, type McpServer } from "../mcp-transports.js";
import { ConnectionNeeded, NotCalled } from "../steps.js";
import { RENEWAL_JOB } from "./config.js";
import {
  type Client,
  configuredClient,
  type Discovered,
  ISSUER_TIMEOUT_MS,
  Issuer,
  IssuerError,
  scopesOf,
} from "./issuer.js";
import type { ConnectionView } from "./shapes.js";

/** A token is renewed so long before its end, or a tenth of its life if that is less. */
const EARLY_MS = 30_000;
const POLL_MS = 50;

/** What a user is asked to allow. */
export interface Grant extends Discovered {
  agent: string;
  server: string;
  /** Of the server, without its query. */
  url: string;
  scope: string | undefined;
}

interface Sealed extends Grant {
  client: Client;
  /** Whether Errand registered the client itself. */
  registered: boolean;
  access: string;
  refresh?: string;
  /** The access token before this one, which may still be good, and which a server may still quote. */
  earlier?: string;
  renewAt?: number;
  expiresAt?: number;
}

interface Row {
  id: string;
  consent: string;
  version: number;
  sealed: string;
  renewing: number;
  created: number;
}

type Connection = Omit<Row, "sealed"> & Sealed;

/** Another agent, address or client makes it another connection, for which the user is asked again. */
export const connectionId = (owner: string, { agent, name, url, oauth }: McpServer): string =>
  digestOf([owner, agent, name, url, oauth?.issuer, oauth?.clientId]);

export const viewOf = ({
  agent,
  server,
  url,
  metadata,
  scope,
}: Grant): Omit<ConnectionView, "id" | "agentName" | "createdAt"> => ({
  ...{ agent, server, url },
  issuer: metadata.issuer,
  scopes: scopesOf(scope),
});

const bearerOf = ({ consent, version, access, refresh, earlier }: Connection): Bearer => ({
  ...{ consent, version },
  token: access,
  secrets: [access, refresh, earlier].filter((secret) => secret !== undefined),
});

export class Connections {
  constructor(private readonly base: Base) {}

  /** Does `work` at a server in the owner's name, if they have connected it. Throws `ConnectionNeeded` if they have to. */
  async use<T>(
    pool: McpPool,
    server: McpServer,
    owner: string,
    work: (connection: McpConnection) => Promise<T>,
  ): Promise<T> {
    let connection = await this.find(connectionId(owner, server));
    let mayRenew = true;
    if (connection?.refresh && (connection.renewAt ?? Infinity) <= this.base.db.clock.now()) {
      const due = connection;
      mayRenew = false;
      connection = await this.#renewed(due, server).catch((error) => {
        if ((due.expiresAt as number) <= this.base.db.clock.now()) throw error;
        mayRenew = true;
        return due;
      });
    }
    for (; ; mayRenew = false) {
      try {
        return await pool.use(server, work, connection && bearerOf(connection));
      } catch (error) {
        if (!(error instanceof Challenged)) throw error;
        if (!connection?.refresh || !mayRenew || error.status !== 401) {
          throw new ConnectionNeeded({ server: server.name, ...error.challenge, consent: connection?.consent });
        }
        connection = await this.#renewed({ ...connection, version: error.version ?? connection.version }, server);
      }
    }
  }

  async find(id: string, sql: Sql = this.base.db): Promise<Connection | undefined> {
    const row = await sql.get<Row>("SELECT * FROM oauth_connections WHERE id = ?", [id]);
    return row && this.#open(row);
  }

  /** Takes the place of an earlier one. */
  save(
    tx: Transaction,
    { id, owner }: { id: string; owner: string },
    grant: Grant & Pick<Sealed, "client" | "registered">,
    tokens: OAuthTokens,
  ): void {
    const sealed = this.base.vault.seal({ ...grant, ...this.#read(tokens) } satisfies Sealed);
    tx.write("DELETE FROM oauth_connections WHERE id = ?", [id]);
    tx.write(
      "INSERT INTO oauth_connections (id, owner, consent, version, sealed, renewing, created) VALUES (?, ?, ?, 1, ?, 0, ?)",
      [id, owner, newId(), sealed, this.base.db.clock.now()],
    );
  }

  async list(owner: string): Promise<ConnectionView[]> {
    const rows = await this.base.db.all<Row>("SELECT * FROM oauth_connections WHERE owner = ? ORDER BY created", [
      owner,
    ]);
    return rows
      .flatMap((row) => this.#open(row) ?? [])
      .map((connection) => ({
        id: connection.id,
        ...viewOf(connection),
        agentName: this.base.registry.nameOf(connection.agent),
        createdAt: isoTime(connection.created),
      }));
  }

  /** The tokens are gone from here whether or not their issuer takes them back. */
  async remove(owner: string, id: string, record: Recorder): Promise<void> {
    const { db, outbound, log } = this.base;
    const connection = await db.transaction(async (tx) => {
      const row = await tx.get<Row>("DELETE FROM oauth_connections WHERE id = ? AND owner = ? RETURNING *", [
        id,
        owner,
      ]);
      if (!row) throw new A2AError("NOT_FOUND", "You have no connection with this id.");
      record(tx, { action: "connection.delete", target: id, owner });
      return this.#open(row);
    });
    if (!connection) return;
    const { client, refresh, access, agent, server } = connection;
    await new Issuer(outbound, connection)
      .revoke(client, refresh ?? access)
      .catch(({ message: reason }) => log.warn({ agent, server, reason }, "A removed token was not revoked"));
  }

  /**
   * The job that renews a token. An issuer takes a second use of a refresh token for theft, so this must happen on one
   * node at a time, and must store the new token even if the task that wanted it is canceled meanwhile.
   */
  async renew(id: string): Promise<undefined> {
    const { db, outbound, log } = this.base;
    const connection = await this.find(id);
    if (!connection?.renewing) return;
    const { consent, version, client, refresh, access, agent, server } = connection;
    const change = (sql: string, ...values: string[]): Promise<number> =>
      db.transaction((tx) =>
        tx.run(`${sql} WHERE id = ? AND consent = ? AND version = ?`, [...values, id, consent, version]),
      );
    try {
      const tokens = await new Issuer(outbound, connection).refresh(client, refresh as string);
      const sealed = this.#seal({ ...connection, ...this.#read(tokens), earlier: access });
      await change("UPDATE oauth_connections SET sealed = ?, version = version + 1, renewing = 0", sealed);
    } catch (error) {
      if (!(error instanceof IssuerError)) throw error;
      // A configured client that is refused is the operator's to mend, and the grant may then still be good.
      const revoked = error.code === "invalid_grant" || (error.code === "invalid_client" && connection.registered);
      log[revoked ? "info" : "warn"]({ agent, server, reason: error.message }, "A user's token was not renewed");
      await change(revoked ? "DELETE FROM oauth_connections" : "UPDATE oauth_connections SET renewing = 0");
    }
  }

  /** Gives the connection once it has a newer token than this, or nothing if the grant has been revoked. */
  async #renewed(stale: Connection, server: McpServer): Promise<Connection | undefined> {
    const { db, jobs } = this.base;
    const { id, consent, version, metadata } = stale;
    const isStale = (found: Connection | undefined): found is Connection =>
      found?.consent === consent && found.version === version;
    await db.transaction(async (tx) => {
      const row = await tx.get<Row>(`SELECT * FROM oauth_connections WHERE id = ? ${db.syntax.forUpdate}`, [id]);
      const found = row && this.#open(row);
      if (!isStale(found) || found.renewing) return;
      // The client's secret may have been changed since the user agreed.
      const sealed = this.#seal({ ...found, client: configuredClient(server) ?? found.client });
      tx.write("UPDATE oauth_connections SET renewing = 1, sealed = ? WHERE id = ?", [sealed, id]);
      await jobs.queue(tx, { kind: RENEWAL_JOB, id, inMs: 0, keys: [digestOf(metadata.issuer), ""] });
    });
    // Long enough for another node to take the job from one that has died.
    const until = Date.now() + this.base.config.tasks.failover + 2 * ISSUER_TIMEOUT_MS;
    for (;;) {
      await sleep(POLL_MS, undefined, { ref: false });
      const found = await this.find(id);
      if (!isStale(found)) return found;
      if (!found.renewing || Date.now() > until) {
        throw new NotCalled(`The user's token could not be renewed at ${metadata.issuer}. It may work later.`);
      }
    }
  }

  #read(tokens: OAuthTokens): Pick<Sealed, "access" | "refresh" | "renewAt" | "expiresAt"> {
    const life = tokens.expires_in ? tokens.expires_in * 1000 : undefined;
    const expiresAt = life && this.base.db.clock.now() + life;
    const renewAt = life && expiresAt && expiresAt - Math.min(EARLY_MS, life / 10);
    return { access: tokens.access_token, refresh: tokens.refresh_token, renewAt, expiresAt };
  }

  #seal({ id, consent, version, renewing, created, ...sealed }: Connection): string {
    return this.base.vault.seal(sealed);
  }

  /** One that was sealed with a secret that has been lost is as none, and the user is asked again. */
  #open({ id, consent, version, renewing, created, sealed }: Row): Connection | undefined {
    try {
      return { ...this.base.vault.open<Sealed>(sealed), id, consent, version, renewing, created };
    } catch {
      return undefined;
    }
  }
}

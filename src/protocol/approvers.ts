// Who may answer a question. It stands in the question's own metadata, so it goes wherever the question is passed on.

import { z } from "zod";
import { A2AError } from "./errors.js";
import { LOCAL, roleName, sponsorOf } from "./owners.js";
import type { Caller, Message, Metadata } from "./types.js";

const MOST_ROLES = 100;

/** Any one of them will do. */
export const roleOrRoles = z
  .union(
    [roleName, z.array(roleName).min(1, "Expected one role at least").max(MOST_ROLES)],
    "Expected a role, such as finance, or a list of roles of which one is enough",
  )
  // An LDAP group's name has commas, as in CN=Finance,OU=Groups.
  .refine(
    (given) => typeof given !== "string" || !given.includes(",") || given.includes("="),
    "Give several roles as a list, such as [finance, audit]. A role that has a comma goes in a list too",
  );

const approvers = z.object({
  from: z.array(roleName).min(1).max(MOST_ROLES),
  /** The sponsors who may not, whatever their roles. */
  except: z.array(z.string()).optional(),
});

export type Approvers = z.output<typeof approvers>;

/** The question that a parent puts in its child's place: the first one, however many tasks have passed it on. */
export interface RelayedQuestion {
  taskId: string;
  messageId: string;
}

/** Another server's agent may use the name for its own ends, so only this shape counts. */
export function approversIn(question: Pick<Message, "metadata"> | undefined): Approvers | undefined {
  const given = question?.metadata?.approvers;
  return given === undefined ? undefined : approvers.safeParse(given).data;
}

export const wordRoles = (roles: readonly string[]): string =>
  `the role ${roles.map((role) => JSON.stringify(role)).join(" or ")}`;

type Person = Pick<Caller, "id" | "roles">;

/** To be an admin is not enough. The one caller of an open server can be given no role, and so counts as having each. */
export const hasAnyOf = ({ id, roles }: Person, wanted: readonly string[]): boolean =>
  id === LOCAL || wanted.some((role) => roles.includes(role));

/** Says why someone may not answer, if so. */
export function objectionTo(person: Person, { from, except }: Approvers): string | undefined {
  if (!hasAnyOf(person, from)) return `Only someone with ${wordRoles(from)} may answer this question.`;
  if (!except?.includes(sponsorOf(person.id))) return undefined;
  return `Someone else with ${wordRoles(from)} must answer this question. A key counts as one with its users.`;
}

export function checkApprover(person: Person, allowed: Approvers, taskId: string): void {
  const objection = objectionTo(person, allowed);
  if (objection) throw new A2AError("PERMISSION_DENIED", objection, { metadata: { taskId } });
}

/** A question's metadata without the keys by which Errand checks its answers, if there is any. */
export function freeMetadata(metadata: Metadata | undefined): Metadata | undefined {
  const { schema: _schema, approvers: _approvers, relayOf: _relayOf, audit: _audit, ...free } = metadata ?? {};
  return Object.keys(free).length > 0 ? free : undefined;
}

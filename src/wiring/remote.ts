import type { CheckReport } from "../client/check/report.js";
import type { Host } from "./host.js";

export async function wireRemote(_host: Host): Promise<void> {}

/** Approves an agent of any kind. A remote one is checked first, and only `force` approves it despite a failure. */
export async function approveAgent(
  host: Host,
  id: string,
  { force = false }: { force?: boolean } = {},
): Promise<{ approved: boolean; report?: CheckReport }> {
  const { Listings } = await import("../agents/remote/listings.js");
  return new Listings(host).approve(id, force);
}

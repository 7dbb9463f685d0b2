import type { Sql } from "./database.js";

/** Whether there is a stored agent of this kind, or what a deleted one may leave: a suspension, or a queued cancel. */
export async function mayHaveRemoteWork(sql: Sql, kind: string): Promise<boolean> {
  const row = await sql.get(
    `SELECT id FROM agents WHERE kind = ?
     UNION ALL SELECT id FROM agent_switches WHERE review = 'suspended'
     UNION ALL SELECT task FROM remote_cancels LIMIT 1`,
    [kind],
  );
  return row !== undefined;
}

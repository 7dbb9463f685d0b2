/** Who is calling. Tasks and contexts belong to the pair of an agent and a caller's `id`. */
export interface Caller {
  /** The key's id. */
  id: string;
  /** The key's name, which is also its credit account. */
  name: string;
  admin: boolean;
  /** The one agent that the key was made for. */
  agent?: string;
}

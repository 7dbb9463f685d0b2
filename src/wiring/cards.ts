import type { Access } from "../access/access.js";
import { Cards } from "../agents/cards/cards.js";
import type { Core } from "./host.js";

export function wireCards({ vault }: Core, access: Access): Cards {
  return new Cards({ access, signingSeed: (hostname) => vault.derive(`card signing key for ${hostname}`) });
}

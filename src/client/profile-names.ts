// Apart from the profiles themselves, which the config and the command's help need not load.

export const PROFILE_NAMES = ["a2a-1.0", "google-a2a-0.3", "homie-jsonrpc-1"] as const;
export type ProfileName = (typeof PROFILE_NAMES)[number];

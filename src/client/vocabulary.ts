// The protocol's own words, for the command line, which reaches them through this folder.

export { approversIn, wordRoles } from "../protocol/approvers.js";
export { type Actor, wordDetails } from "../protocol/audit.js";
export { duration } from "../protocol/duration.js";
export { isObject } from "../protocol/json.js";
export { nearMatch } from "../protocol/near-match.js";
export { textOf } from "../protocol/parts.js";
export { shellWord } from "../protocol/shell-word.js";
export { hasEnded, isParked, PHASES, stateName, TASK_STATES } from "../protocol/states.js";
export type { Message, Metadata, Part, SendMessageRequest, Task } from "../protocol/types.js";
export { fileIdOf, tooLargeInline } from "../protocol/uploads.js";

/** Quotes a text so that a POSIX shell takes it as one word, for a command that is shown to a user. */
export const shellWord = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;

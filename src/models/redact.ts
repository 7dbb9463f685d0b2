export const MASK = "********";
/** Anything shorter is more likely a word than a credential. */
const SHORTEST_SECRET = 8;

interface Credentials {
  url?: string;
  headers?: Record<string, string>;
  secrets?: (string | undefined)[];
}

/** Gives the function that masks these credentials in a text. Servers often quote a request in their errors. */
export function redactor({ url, headers = {}, secrets = [] }: Credentials): (text: string) => string {
  const query = url ? [...new URL(url).searchParams.values()] : [];
  const values = Object.values(headers).flatMap((value) => [value, value.replace(/^\S+\s+/, "")]);
  const hidden = [...secrets, ...values, ...query, ...query.map(encodeURIComponent)]
    .filter((secret): secret is string => secret !== undefined && secret.length >= SHORTEST_SECRET)
    .sort((a, b) => b.length - a.length);
  return (text) => hidden.reduce((masked, secret) => masked.replaceAll(secret, MASK), text);
}

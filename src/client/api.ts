import { isObject } from "../protocol/json.js";

/** Where `errand serve` listens unless told otherwise. */
export const LOCAL_URL = "http://127.0.0.1:4280";

export interface ApiOptions {
  /** The address of an Errand server. The default is the local one. */
  baseUrl?: string;
  apiKey?: string;
  fetch?: typeof fetch;
}

/** A refusal by Errand's own API. */
export class ApiError extends Error {
  override readonly name: string = "ApiError";

  constructor(
    /** The HTTP status. */
    readonly status: number,
    message: string,
    /** Such as `PAYMENT_REQUIRED`. */
    readonly reason?: string,
  ) {
    super(message);
  }
}

async function refusal(response: Response): Promise<ApiError> {
  const body = await response.json().catch(() => undefined);
  const { message, details } = isObject(body) && isObject(body.error) ? body.error : { message: "", details: [] };
  const reason = Array.isArray(details) ? details[0]?.reason : undefined;
  return new ApiError(response.status, String(message || `${response.url} answered HTTP ${response.status}.`), reason);
}

/** Calls a route under `/api/v1`, such as `/agents`, and gives its JSON. A refusal is thrown as an `ApiError`. */
export async function callApi<T>(
  { baseUrl = LOCAL_URL, apiKey, fetch: send = fetch }: ApiOptions,
  method: string,
  path: string,
  { body, signal, headers }: { body?: unknown; signal?: AbortSignal; headers?: Record<string, string> } = {},
): Promise<T> {
  const response = await send(`${baseUrl.replace(/\/+$/, "")}/api/v1${path}`, {
    method,
    signal,
    headers: {
      ...(apiKey && { authorization: `Bearer ${apiKey}` }),
      ...(body !== undefined && { "content-type": "application/json" }),
      ...headers,
    },
    body: JSON.stringify(body),
  });
  if (!response.ok) throw await refusal(response);
  return (response.status === 204 ? undefined : await response.json()) as T;
}

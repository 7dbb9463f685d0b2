import type { FieldViolation } from "../../src/protocol/errors.js";

export class ApiError extends Error {
  constructor(
    /** The HTTP status, or 0 if there was no answer. */
    readonly status: number,
    message: string,
    /** The server's name for the error, such as `TASK_NOT_FOUND`. */
    readonly reason?: string,
    /** The fields of the request that are at fault. */
    readonly violations: readonly FieldViolation[] = [],
  ) {
    super(message);
  }
}

/** To show in place of the server's refusal, whose words are for programmers. */
export const questionClosed = (): Error => new Error("That question has closed, so your answer was not taken.");

/** Whether the same request may do better later. An error of any other class is a body that broke off. */
export const mayPass = (error: unknown): boolean =>
  !(error instanceof ApiError) || error.status === 0 || error.status === 429 || error.status >= 500;

/** Whether the request may have had its effect all the same. */
export const isUnanswered = (error: unknown): boolean => mayPass(error) && (error as ApiError).status !== 429;

type Query = Record<string, string | number | readonly string[] | null | undefined>;

/** Leaves out what is empty, and repeats the name of a list. */
export function withQuery(path: string, query: Query): string {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value ?? ""].flat().flatMap((one) => (one === "" ? [] : [[name, String(one)]])),
  );
  return pairs.length > 0 ? `${path}?${new URLSearchParams(pairs)}` : path;
}

/** What `withQuery` would make this query of. */
export const queryOf = (query: URLSearchParams): Query =>
  Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));

/** A template whose values each stay inside one segment of a path. */
export function path(texts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(texts, ...values.map((value) => encodeURIComponent(String(value).toWellFormed())));
}

interface Outgoing {
  method: string;
  /** A `Blob` goes as it is, and anything else as JSON. */
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

/** The server that this page came from, as one key reaches it. */
export class Client {
  /** Has a `change` after each request that may have changed something, whatever its answer. */
  readonly events: EventTarget = new EventTarget();

  constructor(
    private readonly key: string | undefined,
    private readonly onRefused: (refusal: ApiError) => void = () => {},
  ) {}

  /** `address` begins at the server's root. Anything but success throws. */
  async fetch(address: string, { method, body, headers, signal }: Outgoing): Promise<Response> {
    const response = await fetch(new URL(`..${address}`, document.baseURI), {
      method,
      signal,
      cache: "no-store",
      headers: {
        ...(this.key && { authorization: `Bearer ${this.key}` }),
        ...(body !== undefined && {
          "content-type": body instanceof Blob ? "application/octet-stream" : "application/json",
        }),
        ...headers,
      },
      body: body instanceof Blob ? body : JSON.stringify(body),
    }).catch(() => {
      throw new ApiError(0, "The server does not answer.");
    });
    if (response.ok) return response;
    // A proxy in between may answer with anything.
    const refusal = await response.json().catch(() => undefined);
    const message = refusal?.error?.message ?? `The server answered ${response.status}.`;
    const [info, badRequest] = refusal?.error?.details ?? [];
    const error = new ApiError(response.status, message, info?.reason, badRequest?.fieldViolations);
    if (response.status === 401) this.onRefused(error);
    throw error;
  }

  async get<Result>(route: string, signal?: AbortSignal): Promise<Result> {
    return (await this.fetch(`/api/v1${route}`, { method: "GET", signal })).json();
  }

  async send<Result>(method: "POST" | "PATCH" | "DELETE", route: string, body?: unknown): Promise<Result> {
    const changed = (): boolean => this.events.dispatchEvent(new Event("change"));
    const response = await this.fetch(`/api/v1${route}`, { method, body }).finally(changed);
    return response.status === 204 ? (undefined as Result) : response.json();
  }

  /** What is gone already counts as deleted, as it is after a lost answer. */
  async remove(route: string): Promise<void> {
    await this.send("DELETE", route).catch((error) => (error.status === 404 ? undefined : Promise.reject(error)));
  }
}

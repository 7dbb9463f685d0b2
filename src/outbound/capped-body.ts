import { OutboundError } from "./outbound-error.js";

interface Cap {
  maxBytes: number;
  /** Turns a failure to read into the error that the reader gets. */
  explain(error: unknown): unknown;
  /** Called however the body ends. */
  done(): void;
}

/** The body, failing as soon as more than `maxBytes` have come out of any decompression. */
export function cappedBody(body: ReadableStream<Uint8Array>, cap: Cap): ReadableStream<Uint8Array> {
  const reader = body.getReader();
  let size = 0;
  return new ReadableStream({
    async pull(controller): Promise<void> {
      try {
        const { done, value } = await reader.read();
        if (done) {
          cap.done();
          return controller.close();
        }
        size += value.byteLength;
        if (size <= cap.maxBytes) return controller.enqueue(value);
        await reader.cancel();
        throw new OutboundError("too-large", `The answer is larger than the limit of ${cap.maxBytes} bytes.`);
      } catch (error) {
        cap.done();
        throw cap.explain(error);
      }
    },
    cancel(reason): Promise<void> {
      cap.done();
      return reader.cancel(reason);
    },
  });
}

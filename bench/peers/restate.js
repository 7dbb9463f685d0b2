// The workflow of skills/agent.js as a service, which Restate's server calls over HTTP/2.
import { createServer } from "node:http2";

// Restate's SDK is written for Node 22.
Promise.withResolvers ??= () => {
  const settlers = {};
  const promise = new Promise((resolve, reject) => Object.assign(settlers, { resolve, reject }));
  return { promise, ...settlers };
};
const { createEndpointHandler, service } = await import("@restatedev/restate-sdk");

async function steps(ctx, { count, start }) {
  let sum = start;
  for (let n = 1; n <= count; n++) sum = await ctx.run(`add ${n}`, () => sum + n);
  return sum;
}

const handler = createEndpointHandler({ services: [service({ name: "bench", handlers: { steps } })], logger() {} });
const server = createServer(handler).listen(0, "127.0.0.1", () => {
  process.stdout.write(`${JSON.stringify({ url: `http://127.0.0.1:${server.address().port}` })}\n`);
});

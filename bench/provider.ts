// The scripted provider in a process of its own. It answers "<tag> <chunks> <gap in ms> <crowd>" with numbered
// chunks, and ends no answer until `crowd` requests are open, so a run that ends had that many at once.
import { listenProvider } from "../test/support/provider.js";

let waiting: (() => void)[] = [];

const { baseUrl } = await listenProvider(
  ({ body }) => {
    const [tag, chunks, gapMs, crowd] = body.messages.at(-1).content.split(" ");
    const stall = new Promise<void>((resolve) => {
      if (waiting.push(resolve) < Number(crowd)) return;
      for (const release of waiting) release();
      waiting = [];
    });
    return { text: Array.from({ length: Number(chunks) }, (_, at) => `${tag}.${at} `), gapMs: Number(gapMs), stall };
  },
  { record: false },
);
console.log(JSON.stringify({ url: baseUrl }));

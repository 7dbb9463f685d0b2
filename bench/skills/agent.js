// The agent under load. sdk-server.js does the same for each of these messages, and ../peers for "steps".
async function addUp(ctx, count, start) {
  let sum = start;
  for (let n = 1; n <= count; n++) sum = await ctx.step(`add ${n}`, () => sum + n);
  return String(sum);
}

export default {
  description: "Echoes, takes steps, streams chunks, streams large blocks or waits",
  async run({ text }, ctx) {
    const [command, count, size] = text.split(" ");
    if (command === "wait") return new Promise(() => {});
    if (command === "steps") return addUp(ctx, Number(count), Number(size));
    if (command === "chunks") {
      for (let n = 0; n < count; n++) await ctx.write(`${n} `);
    } else if (command === "blocks") {
      for (let n = 0; n < count; n++) {
        await ctx.artifact({ artifactId: "reply", parts: [{ text: `${n} `.padEnd(size, "x") }] });
      }
    } else return text;
  },
};

// The agent under load. sdk-server.js does the same for each of these messages.
export default {
  description: "Echoes, streams chunks, streams large blocks or waits",
  async run({ text }, ctx) {
    const [command, count, size] = text.split(" ");
    if (command === "wait") return new Promise(() => {});
    if (command === "chunks") {
      for (let n = 0; n < count; n++) await ctx.write(`${n} `);
    } else if (command === "blocks") {
      for (let n = 0; n < count; n++) {
        await ctx.artifact({ artifactId: "reply", parts: [{ text: `${n} `.padEnd(size, "x") }] });
      }
    } else return text;
  },
};

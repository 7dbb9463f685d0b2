// The official SDK on Express, with the agent of skills/agent.js. Its argument is a database, or nothing for memory.
import { AgentCard, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";

async function openStore(location, synchronous = "FULL") {
  if (!location) return new InMemoryTaskStore();
  const { DatabaseTaskStore } = await import("@a2a-js/sdk/server/database");
  const { Kysely, PostgresDialect, SqliteDialect } = await import("kysely");
  if (location.startsWith("postgres:")) {
    const pool = new (await import("pg")).default.Pool({ connectionString: location });
    return new DatabaseTaskStore(new Kysely({ dialect: new PostgresDialect({ pool }) }));
  }
  const database = new (await import("better-sqlite3")).default(location);
  database.pragma("journal_mode = WAL");
  database.pragma(`synchronous = ${synchronous}`);
  return new DatabaseTaskStore(new Kysely({ dialect: new SqliteDialect({ database }) }));
}

const executor = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const status = (state) => ({ state, timestamp: new Date().toISOString() });
    const write = (text, append) => {
      const artifact = { artifactId: "reply", name: "reply", parts: [{ text }] };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact, append })));
    };
    const text = userMessage.parts[0].content.value;
    const [command, count, size] = text.split(" ");
    const task = Task.fromJSON({ id: taskId, contextId, status: status("TASK_STATE_WORKING") });
    bus.publish(AgentEvent.task({ ...task, history: [userMessage] }));
    if (command === "wait") return new Promise(() => {});
    if (command === "chunks") {
      for (let n = 0; n < count; n++) write(`${n} `, n > 0);
    } else if (command === "blocks") {
      for (let n = 0; n < count; n++) {
        write(`${n} `.padEnd(size, "x"), false);
        await new Promise(setImmediate);
      }
    } else write(text, false);
    const done = TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status: status("TASK_STATE_COMPLETED") });
    bus.publish(AgentEvent.statusUpdate(done));
    bus.finished();
  },
  async cancelTask() {},
};

const card = AgentCard.fromJSON({
  name: "Benchmark",
  capabilities: { streaming: true },
  supportedInterfaces: [{ url: "http://127.0.0.1/a2a", protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
});
const requestHandler = new DefaultRequestHandler(card, await openStore(...process.argv.slice(2)), executor);
const server = express()
  .use("/a2a", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .listen(0, "127.0.0.1", () => console.log(JSON.stringify({ url: `http://127.0.0.1:${server.address().port}` })));

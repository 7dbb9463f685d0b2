import { expect, test } from "vitest";
import { serveErrand } from "../../support/process.js";
import { type ScriptedCall, scriptedAgent, taskIn } from "../../support/remote.js";
import { collect, folder, say, startErrand } from "../../support/server.js";

const KEY = "remote-secret+0123456789";
const authentication = { apiKey: KEY };

async function listed(answer: (call: ScriptedCall) => unknown, card = {}, listing = (_url: string) => ({})) {
  const remote = await scriptedAgent(answer, card);
  const far = { kind: "remote" as const, url: remote.url, authentication, ...listing(remote.url) };
  const errand = await startErrand({ agents: { far } });
  return { remote, errand, far: errand.agent("far") };
}

const statusIn = (state: string, text: string, metadata?: object) => ({
  statusUpdate: {
    taskId: "remote-1",
    status: { state: `TASK_STATE_${state}`, message: { parts: [{ text }, { data: { seen: [text] } }] } },
    metadata,
  },
});

test.each(["FAILED", "AUTH_REQUIRED", "COMPLETED"])(
  "credentials that a remote quotes on its way to %s reach neither the caller nor the store",
  async (state) => {
    const { far, errand } = await listed(
      ({ emit }) => {
        emit({ task: taskIn("WORKING") });
        emit(statusIn("WORKING", `Checking ${KEY}`, { request: { key: KEY } }));
        emit(statusIn(state, `${KEY} has expired`, { [KEY]: "expired" }));
      },
      { capabilities: { streaming: true } },
    );
    const events = await collect(far.stream("SendStreamingMessage", say("hi")));
    expect(events.at(-1).statusUpdate.status.message.parts[0].text).toBe("[hidden] has expired");
    expect(JSON.stringify(events)).not.toContain(KEY);
    const { id } = events[0].task;
    const stored = await (await errand.api("GET", `/tasks/${id}/timeline`)).text();
    expect(stored).toContain("has expired");
    expect(stored).not.toContain(KEY);
  },
);

test("a failure's metadata does not give the address away, and a question keeps its link", async () => {
  const { far, remote } = await listed(({ headers, params }) => ({
    task: taskIn("WORKING", undefined, {
      status: statusIn(params.message.parts[0].text, `http://${headers.host}/login`).statusUpdate.status,
      metadata: { at: headers.host },
    }),
  }));
  expect((await far.send("FAILED")).metadata).toEqual({ at: "[hidden]" });
  expect((await far.send("AUTH_REQUIRED")).status.message.parts[0].text).toBe(`${remote.url}/login`);
});

test.each([
  ["the key in the endpoint's query", "Cannot POST /rpc?token=0123456789", "Cannot POST /rpc?[hidden]"],
  ["the host in capitals", "LOCALHOST:PORT is closed", "[hidden] is closed"],
  ["the key just where a long error is cut", `${"word ".repeat(96)}${KEY}`, "word"],
])("an error that quotes %s is cleaned", async (_name, quote, ending) => {
  const { far } = await listed(
    ({ headers }) => Promise.reject({ code: -32603, message: quote.replace("PORT", headers.host.split(":")[1]) }),
    {},
    (url) => ({ url: url.replace("127.0.0.1", "localhost"), endpoint: `${url}/rpc?token=0123456789` }),
  );
  expect((await far.send("hi")).status.message.parts[0].text.slice(-ending.length)).toBe(ending);
});

test("a check's report does not quote the credentials", async () => {
  const { errand } = await listed(() => Promise.reject({ code: -32603, message: `${KEY} is wrong` }));
  expect(await (await errand.api("POST", "/listings/far/check")).text()).toContain("[hidden] is wrong");
});

test("the log does not quote the credentials", async () => {
  const refuse = { code: -32603, message: `${KEY} is wrong` };
  const remote = await scriptedAgent(({ method }) =>
    method === "CancelTask" ? Promise.reject(refuse) : { task: taskIn("INPUT_REQUIRED") },
  );
  const closed = await scriptedAgent(() => undefined);
  closed.server.removeAllListeners("request");
  closed.server.on("request", (_request, response) => response.writeHead(401).end(JSON.stringify(refuse)));
  const agents = {
    far: { kind: "remote", url: remote.url, authentication },
    closed: { kind: "remote", url: closed.url, authentication },
  };
  const errand = await serveErrand([], {
    cwd: folder({ "errand.yaml": JSON.stringify({ agents, logLevel: "debug" }) }),
  });
  await errand.agent("far").call("CancelTask", { id: (await errand.agent("far").send("hi")).id });
  const log = () => errand.output.stdout + errand.output.stderr;
  await expect.poll(log).toContain("could not be canceled");
  expect(log()).toContain("card cannot be read");
  expect(log()).not.toContain(KEY);
});

test("a skill that is not on the card cannot be named in the message's metadata", async () => {
  const skills = [{ id: "public", name: "Public", description: "For all", tags: [] }];
  const { far, remote } = await listed(() => ({ task: taskIn("COMPLETED") }), { skills });
  const named = [];
  for (const [inRequest, inMessage] of [
    ["default", "private"],
    ["", "private"],
    ["public", "private"],
    [undefined, "default"],
    [undefined, "public"],
  ]) {
    const { message } = say("hi");
    await far.call("SendMessage", {
      message: { ...message, metadata: { skill: inMessage } },
      metadata: { skill: inRequest },
    });
    const { params } = remote.calls.at(-1);
    named.push([params.metadata?.skill, params.message.metadata?.skill]);
  }
  const [none, onCard] = [
    [undefined, undefined],
    ["public", "public"],
  ];
  expect(named).toEqual([none, none, onCard, none, onCard]);
});

test("each piece of a remote's metadata is passed on once, and not again with every later status", async () => {
  const { far } = await listed(
    ({ emit }) => {
      emit({ task: taskIn("WORKING") });
      for (const name of ["a", "b"]) emit(statusIn("WORKING", name, { [name]: true }));
      emit(statusIn("COMPLETED", "done"));
    },
    { capabilities: { streaming: true } },
  );
  const events = await collect(far.stream("SendStreamingMessage", say("hi")));
  const passed = events.flatMap(({ statusUpdate }) => statusUpdate?.metadata ?? []);
  expect(passed).toEqual([{ a: true }, { b: true }, { a: true, b: true }]);
});

test("the directory of an Errand behind a listing does not give its address away", async () => {
  const remote = await startErrand({ apiKey: undefined, skills: { echo: (task) => task.text } });
  const errand = await startErrand({ agents: { far: { kind: "remote", url: remote.url } } });
  for (const skill of ["directory", undefined]) {
    const task = await errand.agent("far").send("hi", { skill });
    expect(task.metadata.agents).toMatchObject([{ id: "host", url: "[hidden]", cardUrl: "[hidden]" }]);
    expect(JSON.stringify(task)).not.toContain(new URL(remote.url).host);
  }
});

test("output loses the credentials and the remote's addresses, and keeps its links to pages and files", async () => {
  const quoted = (at: string) =>
    `${KEY} at ${at}. Or ${at}/, (${at}/rpc?v=1), ${at.toUpperCase()}/x/a2a/b, not ${at}/rpc-guide or ${at}0/a2a`;
  const { far, remote } = await listed(
    ({ method, headers }) => {
      const at = `http://${headers.host}`;
      const text = quoted(at);
      const parts = [{ text }, { data: { text } }, { url: `${at}/a2a/report.pdf` }];
      const status = statusIn("COMPLETED", text).statusUpdate.status;
      const artifacts = [{ artifactId: "answer", description: text, parts }];
      return method === "quote" ? { text } : { task: taskIn("COMPLETED", undefined, { artifacts, status }) };
    },
    {},
    () => ({ methods: ["quote"] }),
  );
  const text = `[hidden] at [hidden]. Or [hidden], ([hidden]), [hidden], not ${remote.url}/rpc-guide or ${remote.url}0/a2a`;
  expect(await far.send("hi")).toMatchObject({
    artifacts: [{ description: text, parts: [{ text }, { data: { text } }, { url: `${remote.url}/a2a/report.pdf` }] }],
    status: { message: { parts: [{ text }, { data: { seen: [text] } }] } },
  });
  expect((await far.send("hi", { skill: "quote" })).artifacts[0].parts).toMatchObject([{ data: { text } }]);
});

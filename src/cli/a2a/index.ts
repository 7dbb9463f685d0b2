import { type Command, Option } from "commander";
import { PROFILE_NAMES } from "../../client/profile-names.js";
import { addFlag, addJsonFlag } from "../flags.js";
import { withExamples } from "../output.js";
import type * as actions from "./actions.js";

const gather = (value: string, earlier: string[] = []): string[] => [...earlier, value];

function withFlags(command: Command, byVariable: Record<string, Option>): Command {
  for (const [variable, option] of Object.entries(byVariable)) addFlag(command, option, variable);
  return command;
}

/** With $TASK unset, `--task $TASK --key $KEY` would take `--key` for the id, and send the key as the message's text. */
function refuseFlagAsValue(command: Command): void {
  for (const option of command.options) {
    const value: unknown = command.getOptionValue(option.attributeName());
    if (command.options.some(({ long }) => long === value)) {
      throw new Error(`${option.long} needs a value, but ${value} follows it. Is a shell variable empty?`);
    }
  }
}

function subcommand(parent: Command, name: keyof typeof actions, description: string, examples: string[]): Command {
  const command = parent
    .command(name)
    .description(description)
    .hook("preAction", refuseFlagAsValue)
    .action(async () => (await import("./actions.js"))[name](command.opts(), command.args));
  withFlags(command, {
    ERRAND_URL: new Option("--url <url>", "the agent, or its card (default: http://127.0.0.1:4280)"),
    ERRAND_KEY: new Option("--key <key>", "sent as a bearer token, and as the card's API key"),
    ERRAND_USER: new Option("--user <id>", "the user to act for, with a key made with --acts-for-users"),
    ERRAND_HEADER: new Option("--header <name:value>", "a further header; may be repeated").argParser(gather),
    ERRAND_PROFILE: new Option("--profile <profile>", "how to speak to it (default: as its card says)").choices(
      PROFILE_NAMES,
    ),
    ERRAND_TIMEOUT: new Option("--timeout <duration>", "for each request (default: 30s)"),
  });
  return withExamples(addJsonFlag(command), examples);
}

const skillOption = (): Option => new Option("--skill <id>", "the skill to use");

function messageOptions(command: Command): Command {
  return withFlags(command, {
    ERRAND_SKILL: skillOption(),
    ERRAND_CONTEXT: new Option("--context <id>", "go on with an earlier conversation"),
    ERRAND_TASK: new Option("--task <id>", "answer this task's question"),
    ERRAND_DATA: new Option("--data <json>", "attach a JSON part"),
    ERRAND_METADATA: new Option("--metadata <json>", "the request's metadata"),
  })
    .option("--file <path>", "attach a file; may be repeated", gather)
    .argument("[text...]", "what to say, or - to read it from stdin");
}

export function addA2aCommand(program: Command): void {
  const a2a = program
    .command("a2a")
    .description("Call any A2A agent, in v1.0 or v0.3")
    .addHelpText("after", "\nsend, stream and watch exit with 0 only if the task completed.");
  withExamples(a2a, ["errand a2a list", 'errand a2a stream --url https://agent.example.com "Plan my trip"']);

  subcommand(a2a, "list", "List the agent's skills", ["errand a2a list --url http://127.0.0.1:4280/a2a/support"]);
  subcommand(a2a, "card", "Show the agent's card", ["errand a2a card --json"]);
  const send = messageOptions(
    subcommand(a2a, "send", "Send a message and print the answer", [
      'errand a2a send --skill hello "Ada"',
      "git diff | errand a2a send --skill review -",
      'errand a2a send --file report.pdf "Summarize this"',
      "errand a2a send --task TASK_ID yes",
    ]),
  );
  addFlag(send, new Option("--no-wait", "print the task's id and leave it running"), "ERRAND_NO_WAIT");
  messageOptions(
    subcommand(a2a, "stream", "Send a message and print the answer as it comes", [
      'errand a2a stream --skill hello "Ada"',
    ]),
  );
  subcommand(a2a, "get", "Show a task", ["errand a2a get TASK_ID --json"]).argument("<id>");
  const download = subcommand(a2a, "download", "Save the files that a task has given out", [
    "errand a2a download TASK_ID --dir out",
  ]).argument("<id>");
  addFlag(download, new Option("--dir <path>", "where to save them (default: the current folder)"), "ERRAND_DIR");
  subcommand(a2a, "cancel", "Cancel a task", ["errand a2a cancel TASK_ID"]).argument("<id>");
  subcommand(a2a, "watch", "Print a task's output so far, and follow it to its end", [
    "errand a2a watch TASK_ID",
  ]).argument("<id>");
  const tasks = subcommand(a2a, "tasks", "List your tasks, newest first (v1.0 agents)", [
    "errand a2a tasks --state input-required",
  ]);
  withFlags(tasks, {
    ERRAND_CONTEXT: new Option("--context <id>", "only those of this conversation"),
    ERRAND_STATE: new Option("--state <state>", "only those in this state, such as working"),
    ERRAND_LIMIT: new Option("--limit <number>", "how many to show (default: 50)"),
  });
  const check = subcommand(a2a, "check", "Check whether an agent is fit to be listed in a marketplace", [
    "errand a2a check https://agent.example.com --key KEY",
  ]).argument("[url]", "the agent, in place of --url");
  withFlags(check, {
    ERRAND_SKILL: skillOption(),
    ERRAND_TEXT: new Option("--text <text>", "what to say to it, in place of asking for a greeting"),
  });
}

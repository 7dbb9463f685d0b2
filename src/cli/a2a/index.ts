import { Argument, type Command, Option } from "commander";
import { jsonOption, withExamples } from "../output.js";
import type * as actions from "./actions.js";

const gather = (value: string, earlier: string[] = []): string[] => [...earlier, value];

function subcommand(parent: Command, name: keyof typeof actions, description: string, examples: string[]): Command {
  const command = parent
    .command(name)
    .description(description)
    .addOption(new Option("--url <url>", "the agent, or its card (default: http://127.0.0.1:4280)").env("ERRAND_URL"))
    .addOption(new Option("--key <key>", "sent as a bearer token, and as the card's API key").env("ERRAND_KEY"))
    .option("--header <name:value>", "a further header; may be repeated", gather)
    .addOption(
      new Option("--profile <profile>", "how to speak to it (default: as its card says)")
        .choices(["a2a-1.0", "google-a2a-0.3", "homie-jsonrpc-1"])
        .env("ERRAND_PROFILE"),
    )
    .addOption(new Option("--timeout <duration>", "for each request (default: 30s)").env("ERRAND_TIMEOUT"))
    .addOption(jsonOption())
    .action(async () => (await import("./actions.js"))[name](command.opts(), command.args));
  return withExamples(command, examples);
}

const skillOption = (): Option => new Option("--skill <id>", "the skill to use").env("ERRAND_SKILL");
const contextOption = (description: string): Option => new Option("--context <id>", description).env("ERRAND_CONTEXT");

function messageOptions(command: Command): Command {
  return command
    .addArgument(new Argument("[text...]", "what to say, or - to read it from stdin"))
    .addOption(skillOption())
    .addOption(contextOption("go on with an earlier conversation"))
    .addOption(new Option("--task <id>", "answer this task's question").env("ERRAND_TASK"))
    .option("--file <path>", "attach a file; may be repeated", gather)
    .option("--data <json>", "attach a JSON part")
    .option("--metadata <json>", "the request's metadata");
}

export function addA2aCommand(program: Command): void {
  const a2a = program
    .command("a2a")
    .description("Call any A2A agent, in v1.0 or v0.3")
    .addHelpText("after", "\nsend, stream and watch exit with 0 only if the task completed.");
  withExamples(a2a, ["errand a2a list", 'errand a2a stream --url https://agent.example.com "Plan my trip"']);

  subcommand(a2a, "list", "List the agent's skills", ["errand a2a list --url http://127.0.0.1:4280/a2a/support"]);
  subcommand(a2a, "card", "Show the agent's card", ["errand a2a card --json"]);
  messageOptions(
    subcommand(a2a, "send", "Send a message and print the answer", [
      'errand a2a send --skill hello "Ada"',
      "git diff | errand a2a send --skill review -",
      'errand a2a send --file report.pdf "Summarize this"',
      "errand a2a send --task TASK_ID yes",
    ]),
  ).option("--no-wait", "print the task's id and leave it running");
  messageOptions(
    subcommand(a2a, "stream", "Send a message and print the answer as it comes", [
      'errand a2a stream --skill hello "Ada"',
    ]),
  );
  subcommand(a2a, "get", "Show a task", ["errand a2a get TASK_ID --json"]).argument("<id>");
  subcommand(a2a, "cancel", "Cancel a task", ["errand a2a cancel TASK_ID"]).argument("<id>");
  subcommand(a2a, "watch", "Print a task's output so far, and follow it to its end", [
    "errand a2a watch TASK_ID",
  ]).argument("<id>");
  subcommand(a2a, "tasks", "List your tasks, newest first (v1.0 agents)", ["errand a2a tasks --state input-required"])
    .addOption(contextOption("only those of this conversation"))
    .option("--state <state>", "only those in this state, such as working")
    .option("--limit <number>", "how many to show (default: 50)");
  subcommand(a2a, "check", "Check whether an agent is fit to be listed in a marketplace", [
    "errand a2a check https://agent.example.com --key KEY",
  ])
    .argument("[url]", "the agent, in place of --url")
    .addOption(skillOption())
    .option("--text <text>", "what to say to it, in place of asking for a greeting");
}

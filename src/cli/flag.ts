import { type Command, Option } from "commander";

function readVariable({ required, negate, parseArg }: Option, text: string): unknown {
  if (required) return parseArg ? parseArg(text, undefined) : text;
  if (/^(true|yes|on|1)$/i.test(text)) return !negate;
  if (/^(false|no|off|0)$/i.test(text)) return negate;
  throw new Error("Expected true or false");
}

/**
 * Adds a flag whose variable is read as those of the settings are. Commander would take an empty variable for a value,
 * and `false` for a switch that is on, so it only fetches the text, into a hidden option.
 */
export function addFlag(command: Command, option: Option, variable: string): Command {
  const fetched = new Option(`--${variable} <text>`).env(variable).hideHelp();
  option.description += ` (env: ${variable})`;
  return command
    .addOption(option)
    .addOption(fetched)
    .hook("preAction", () => {
      const name = option.attributeName();
      const text = command.getOptionValue(fetched.attributeName())?.trim();
      if (!text || command.getOptionValueSource(name) === "cli") return;
      try {
        command.setOptionValueWithSource(name, readVariable(option, text), "env");
      } catch (cause) {
        throw new Error(`${variable}: ${(cause as Error).message}`, { cause });
      }
    });
}

export const addJsonFlag = (command: Command): Command =>
  addFlag(command, new Option("--json", "print JSON"), "ERRAND_JSON");

import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { dirname, join, relative, resolve, sep } from "node:path";
import { type Command, Option } from "commander";
import { parse } from "yaml";
import { isObject, shellWord } from "../client/vocabulary.js";
import { addFlag, addJsonFlag } from "./flags.js";
import { HELLO, type Instruction, type Site, TEMPLATES, type Template } from "./init-templates.js";
import { type OutputFlags, print, withExamples } from "./output.js";

interface InitFlags extends OutputFlags {
  template?: keyof typeof TEMPLATES;
}

interface Written {
  created: string[];
  kept: string[];
}

const quoted = (word: string): string => (/^[\w./-]+$/.test(word) ? word : shellWord(word));

/** The first name, unless the folder has the same thing by another, which a new file would clash with. */
function either(folder: string, first: string, other: string): string {
  return join(folder, !existsSync(join(folder, first)) && existsSync(join(folder, other)) ? other : first);
}

function write(folder: string, configFile: string, { settings, agent, files }: Template): Written {
  const written: Written = { created: [], kept: [] };
  const put = (file: string, text: string): void => {
    if (existsSync(file)) {
      written.kept.push(file);
      return;
    }
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, text, { flag: "wx" });
    written.created.push(file);
  };
  put(configFile, agent ? `${settings}\nagents:\n${agent.yaml}` : settings);
  for (const [name, text] of Object.entries(files)) {
    // Only in the skills folder would a .js file be the same skill. errand.yaml names any other file in full.
    put(name.startsWith("skills/") ? either(folder, `${name}.ts`, `${name}.js`) : join(folder, `${name}.ts`), text);
  }
  return written;
}

const describe = ({ created, kept }: Written): string =>
  [...created.map((file) => `Created ${file}`), ...kept.map((file) => `Kept ${file} as it is`)].join("\n");

/** A project's own copy is not on the user's PATH, and outside that project npx would look for it in the registry. */
function errandIn(folder: string): string {
  const script = process.argv[1] ?? "";
  const [project = "", inModules] = script.split(`${sep}node_modules${sep}`);
  if (inModules === undefined) return "errand";
  // The working folder counts only if npx has found this copy from there, as it does in a clone.
  // biome-ignore lint/style/noProcessEnv: init reads no configuration, and this is npm's own variable.
  const roots = process.env.npm_command ? [project, "."] : [project];
  const inReach = roots.some((dir) => relative(dir, folder).split(sep)[0] !== "..");
  return inReach ? "npx errand" : quoted(script);
}

function repositoryAround(folder: string): ReturnType<Site["repository"]> {
  const start = realpathSync(folder);
  let root = start;
  while (!existsSync(join(root, ".git"))) {
    if (root === dirname(root)) return undefined;
    root = dirname(root);
  }
  // Any status but 1 is another fault, which the server explains when it starts.
  const hasCommit = spawnSync("git", ["rev-parse", "--quiet", "--verify", "HEAD"], { cwd: root }).status !== 1;
  return { root, path: relative(start, root) || ".", hasCommit };
}

/** Nothing for a file that is missing or broken. The server says what is wrong with one. */
function settingsIn(configFile: string): Record<string, unknown> {
  try {
    const settings: unknown = parse(readFileSync(configFile, "utf8"), { logLevel: "error" });
    return isObject(settings) ? settings : {};
  } catch {
    return {};
  }
}

/** What the user must do so that a config file which was kept serves the template. */
function changeTo(configFile: string, { agent, files }: Template): string | undefined {
  const { agents, skills = "skills" } = settingsIn(configFile);
  if (!agent) {
    const folder = dirname(configFile);
    if (resolve(folder, `${skills}`) === resolve(folder, "skills")) return undefined;
    return `${configFile} takes its skills from ${skills}, so move ${Object.keys(files)[0]}.ts there.`;
  }
  if (readFileSync(configFile, "utf8").includes(agent.yaml)) return undefined;
  const entry = agent.yaml.trimEnd();
  if (agents === undefined) return `Add this to ${configFile}:\n\nagents:\n${entry}`;
  const clash = isObject(agents) && agent.id in agents ? `. It has "${agent.id}" already, so choose another id` : "";
  return `Add this under "agents" in ${configFile}${clash}:\n\n${entry}`;
}

/** Begins a terminal's commands by going to the folder. */
function inFolder(folder: string, instructions: Instruction[]): Instruction[] {
  const first = instructions.find(({ commands }) => commands.length > 0);
  return instructions.map((each) =>
    each === first && folder !== "." ? { ...each, commands: [`cd ${quoted(folder)}`, ...each.commands] } : each,
  );
}

function init(folder: string, flags: InitFlags): void {
  mkdirSync(folder, { recursive: true });
  const configFile = either(folder, "errand.yaml", "errand.yml");
  const errand = errandIn(folder);
  if (!flags.template) {
    const written = write(folder, configFile, HELLO);
    const where = folder === "." ? "" : `, in ${folder}`;
    print(flags, written, `${describe(written)}\n\nNext${where}: ${errand} serve --watch`);
    return;
  }

  const url = `http://127.0.0.1:${Number(settingsIn(configFile).port) || 4280}`;
  const template = TEMPLATES[flags.template]({ errand, url, repository: () => repositoryAround(folder) });
  const written = write(folder, configFile, template);
  const change = changeTo(configFile, template);
  const next = [...inFolder(folder, template.start), ...inFolder(folder, [template.call])];
  const steps = next.flatMap(({ text, commands }) => [text, commands.map((command) => `  ${command}`).join("\n")]);
  print(flags, { ...written, change, next }, [describe(written), change, ...steps].filter(Boolean).join("\n\n"));
}

export function addInitCommand(program: Command): void {
  const command = program
    .command("init")
    .description("Write errand.yaml and a first skill or agent. It overwrites nothing")
    .argument("[folder]", "where to write them", ".")
    .action(init);
  const template = new Option("--template <name>", "start from a workflow, an LLM agent or a coding agent");
  addFlag(command, template.choices(Object.keys(TEMPLATES)), "ERRAND_TEMPLATE");
  withExamples(addJsonFlag(command), ["errand init", "errand init my-agent", "errand init --template llm"]);
}

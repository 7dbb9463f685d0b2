// What `errand init` writes, and how to run each of these starting points.

export interface Template {
  /** errand.yaml, up to its agent. */
  settings: string;
  /** An entry of `agents`, apart from the rest so that it can go into an errand.yaml that exists. */
  agent?: { id: string; yaml: string };
  /** Skill files by their paths, without the extension. */
  files: Record<string, string>;
}

/** A sentence, and the commands that it introduces. */
export interface Instruction {
  text: string;
  commands: string[];
}

export interface GuidedTemplate extends Template {
  /** In the first terminal. The last one starts the server. */
  start: Instruction[];
  /** In the second. */
  call: Instruction;
}

/** Where a template is to run. */
export interface Site {
  /** The command that runs Errand there. */
  errand: string;
  url: string;
  /** The git repository that the folder is in. `path` leads from the folder to its `root`. */
  repository(): { root: string; path: string; hasCommit: boolean } | undefined;
}

const HEADING = `# Every setting is optional. \${NAME} takes a value from the environment.`;

export const HELLO: Template = {
  settings: `${HEADING}
name: My agent
description: Greets people

# The skill for callers who name none. Each file in ./skills is a skill.
defaultSkill: hello

# When every model is out of quota or resting, a task waits this long for one.
routing: { waitUpTo: 1d }

# port: 4280
# tasks: { timeout: 15m, retention: 30d }

# Further agents, each at /a2a/<id> with a card of its own:
# agents:
#   reports: { kind: skills, dir: ./report-skills }
`,
  files: {
    "skills/hello": `import { defineSkill } from "errand-a2a";

export default defineSkill({
  description: "Greets the caller by name",
  examples: ["Ada"],
  async run(task, ctx) {
    await ctx.write("Hello, ");
    return \`\${task.text}!\`;
  },
});
`,
  },
};

const ORDER = `import { defineSkill, SkillError } from "errand-a2a";

export default defineSkill({
  description: "Reserves an item, and ships it once the caller confirms",
  examples: ["a kettle"],
  // After a crash, Errand runs the handler again, and each finished step gives its stored result.
  resumable: true,
  async run(task, ctx) {
    // So every side effect belongs in a step. If the task later fails or is canceled, Errand calls \`undo\`.
    await ctx.step("reserve", () => console.log(\`Reserved \${task.text}\`), {
      undo: () => console.log(\`Released \${task.text}\`),
    });

    // The task can wait here for days. Try restarting the server before you answer.
    // To ask someone with a role in place of the caller, add { from: "manager" }.
    const answer = await ctx.ask(\`Order \${task.text}? (yes/no)\`);
    if (answer.text !== "yes") throw new SkillError("Nothing was ordered.", { reject: true });

    // A step that throws is tried again with the same key. Pass that key on, so that no one pays twice.
    await ctx.step("charge", ({ idempotencyKey }) => console.log(\`Charged with the key \${idempotencyKey}\`), {
      retry: { attempts: 5, delay: "1s" },
    });

    // A sleep outlasts restarts too, so it could as well be "2d".
    await ctx.progress("Packing");
    await ctx.sleep("2s");
    return \`Shipped \${task.text}.\`;
  },
});
`;

const workflow = ({ errand, url }: Site): GuidedTemplate => ({
  settings: `${HEADING}
name: My workflow
description: Takes orders

# The skill for callers who name none. Each file in ./skills is a skill.
defaultSkill: order

# How long a task may work without a wait, wait for an answer, and be kept after its end.
tasks: { timeout: 15m, inputTimeout: 7d, retention: 30d }
`,
  files: { "skills/order": ORDER },
  start: [{ text: "Start the server:", commands: [`${errand} serve --watch`] }],
  call: {
    text: "In another terminal, place an order, and type yes when it asks:",
    commands: [`${errand} a2a stream --url ${url}/a2a --skill order "a kettle"`],
  },
});

const ASSISTANT = `  # This agent is at /a2a/assistant. It remembers what was said in the same context.
  assistant:
    kind: llm
    description: Answers questions about orders
    # "auto" takes a model of the vendor whose key the server has: OPENAI_API_KEY,
    # ANTHROPIC_API_KEY, GEMINI_API_KEY or OPENROUTER_API_KEY. Or name one as <provider>/<model>.
    model: auto
    systemPrompt: You answer the customers of a kitchen shop. Look an order up before you speak of it.
    tools:
      # A tool is a skill file. With "permission: ask", the caller must agree to each call.
      find_order: { module: ./tools/find-order.ts, permission: allow }
`;

const FIND_ORDER = `import { defineSkill, SkillError } from "errand-a2a";
import { z } from "zod";

// In place of your own database or API.
const orders = new Map([[1042, { item: "a kettle", status: "shipped" }]]);

export default defineSkill({
  // The model reads the description and the schema, and chooses the data.
  description: "Finds an order by its number",
  data: z.object({ order: z.int() }),
  run({ data }) {
    const order = orders.get(data.order);
    // The model gets what the tool returns, or the message of a SkillError.
    if (!order) throw new SkillError(\`There is no order \${data.order}.\`);
    return { data: order };
  },
});
`;

const llm = ({ errand, url }: Site): GuidedTemplate => ({
  settings: `${HEADING}
name: My assistant

# When every model is out of quota or resting, a task waits this long for one.
routing: { waitUpTo: 1d }
`,
  agent: { id: "assistant", yaml: ASSISTANT },
  files: { "tools/find-order": FIND_ORDER },
  start: [
    {
      text: "Start the server with your key. ANTHROPIC_API_KEY, GEMINI_API_KEY or OPENROUTER_API_KEY works too:",
      commands: [`OPENAI_API_KEY=YOUR_KEY ${errand} serve --watch`],
    },
  ],
  call: {
    text: "In another terminal, ask the agent:",
    commands: [`${errand} a2a stream --url ${url}/a2a/assistant --context chat-1 "Where is order 1042?"`],
  },
});

const coder = (
  path: string,
): string => `  # This agent is at /a2a/coder. Each task gets a checkout of its own, and ends with a commit
  # on the branch errand/<task id>. The agent sees only what you have committed.
  coder:
    kind: coding
    providers:
      # The program that does the work. The other presets are codex, gemini and opencode.
      main: { preset: claude }
    workspaces:
      default:
        path: ${path} # The root of the git repository, from this file
        # setup: [npm ci]    # Runs before the agent starts
        # checks: [npm test] # Runs on the agent's commit
    # The agent may edit its checkout, and asks you before it runs a command.
    # A command that you allow runs as the server's user, unless you turn on the sandbox.
    permissions: { execute: ask }
    # sandbox: bubblewrap
`;

/** A repository and a commit are the user's to make, since the folder may hold files that belong in neither. */
function repositoryInstruction(found: ReturnType<Site["repository"]>): Instruction {
  const commit = 'git commit --allow-empty -m "First commit"';
  if (!found) {
    const text = "The agent needs a git repository, and this folder is in none. Make one, or set path in errand.yaml:";
    return { text, commands: ["git init", commit] };
  }
  const works = `The agent works on the git repository at ${found.root}`;
  return found.hasCommit
    ? { text: `${works}.`, commands: [] }
    : { text: `${works}, which needs a first commit:`, commands: [commit] };
}

function coding({ errand, url, repository }: Site): GuidedTemplate {
  const found = repository();
  return {
    settings: `${HEADING}\nname: My coder\n`,
    agent: { id: "coder", yaml: coder(found?.path ?? ".") },
    files: {},
    start: [
      repositoryInstruction(found),
      {
        text: "Install the program that does the work. It needs Node 22 or later:",
        commands: ["npm install -g @agentclientprotocol/claude-agent-acp"],
      },
      { text: "Start the server with your key:", commands: [`ANTHROPIC_API_KEY=YOUR_KEY ${errand} serve`] },
    ],
    call: {
      text: "In another terminal, ask for a change. It goes to a new branch, and your own files stay as they are:",
      commands: [`${errand} a2a stream --url ${url}/a2a/coder "Add a file HELLO.md that greets the reader"`],
    },
  };
}

export const TEMPLATES = { workflow, llm, coding } as const;

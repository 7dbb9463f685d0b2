import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import type * as Yaml from "yaml";
import { isObject } from "../protocol/json.js";
import { dotted, type Path } from "../protocol/wording.js";
import type { Source } from "./check.js";

type Env = Readonly<Record<string, string | undefined>>;

/** `${NAME}`, `${NAME:-fallback}`, or `$${`, which stands for `${`. */
const REFERENCE = /\$\$\{|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}/g;

const AFTER_A_COMMA = "This key has no value. Inside { }, put a text that has a comma in quotes";
const NO_BREAK_SPACE = "This line has a no-break space, as from a web page. Type a plain one";

interface ConfigFile extends Source {
  /** The values that name a variable which is not set. They keep the reference as their text. */
  unset: Path[];
}

function readText(path: string): string {
  try {
    // The parser takes a lone CR for no line end, so a comment would swallow the rest of such a file.
    return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path)).replace(/\r\n?/g, "\n");
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    if (code === "ENOENT") throw new Error(`There is no config file ${path}.`, { cause });
    if (code === "ERR_ENCODING_INVALID_ENCODED_DATA") throw new Error(`${path}: Save the file as UTF-8.`, { cause });
    throw new Error(`Cannot read the config file ${path}: ${message}`, { cause });
  }
}

function describeSyntaxError({ code, message, pos }: Yaml.YAMLError, text: string): string {
  const line = text.slice(text.lastIndexOf("\n", pos[0]) + 1).split("\n", 1)[0] ?? "";
  if (line.startsWith("```")) return "Remove the ``` lines, which belong to Markdown";
  if (/(^\s*|:)\u00a0/.test(line)) return NO_BREAK_SPACE;
  if (code === "MULTIPLE_DOCS") return "The file has a second document. Remove this ---";
  if (code === "DUPLICATE_KEY") return "This key is given twice";
  // Inside { } and [ ], YAML takes the brace of a reference for its own.
  if (text.slice(pos[0] - 1, pos[0] + 1) === "${") return `Inside { } or [ ], put a reference in quotes: "\${NAME}"`;
  if (/(:\s|[,[])\s*(@|\*(\s|\/\d))/.test(line)) return 'Put a text that starts with * or @ in quotes: "* * * * *"';
  return message;
}

/** Reads errand.yaml. `path` is used in messages as it is given. */
export function readConfigFile(path: string, env: Env): ConfigFile {
  const text = readText(path);
  // Loaded only here, since a start with no file should not pay for it.
  const yaml: typeof Yaml = createRequire(import.meta.url)("yaml");
  const lineCounter = new yaml.LineCounter();
  const document = yaml.parseDocument(text, { lineCounter, merge: true, prettyErrors: false, logLevel: "error" });
  const place = (offset = 0): string => `${path}:${lineCounter.linePos(offset).line}`;
  // Warnings count too: `password: !x9` would lose its value to an unknown tag.
  const [error] = [...document.errors, ...document.warnings];
  if (error || yaml.isScalar(document.contents)) {
    // Such a space makes a text of its key, and the parser stumbles only further down.
    yaml.visit(document, {
      Scalar(_, { type, source = "", range }) {
        if (type === "PLAIN" && /^\S+:\u00a0/.test(source)) throw new Error(`${place(range?.[0])}: ${NO_BREAK_SPACE}`);
      },
    });
  }
  if (error) throw new Error(`${place(error.pos[0])}: ${describeSyntaxError(error, text)}`);
  yaml.visit(document, {
    Alias(_, alias) {
      if (alias.resolve(document)) return;
      throw new Error(
        `${place(alias.range?.[0])}: There is no anchor &${alias.source}. Quote a text that starts with *`,
      );
    },
  });

  /** The deepest node on the path, and where its key stands. */
  function follow(to: Path): { node: unknown; offset: number | undefined } {
    let node: unknown = document.contents;
    let offset = document.contents?.range[0];
    for (const step of to) {
      const parent = yaml.isAlias(node) ? node.resolve(document) : node;
      const pair = yaml.isMap(parent) ? parent.items.find(({ key }) => String(key) === String(step)) : undefined;
      node = yaml.isSeq(parent) ? parent.items[Number(step)] : pair?.value;
      const marker = pair?.key ?? node;
      if (yaml.isNode(marker)) offset = marker.range?.[0];
    }
    return { node, offset };
  }

  const faults = new Map<string, string>();
  const unset: Path[] = [];
  // After parsing, so that a variable's value stays one value, whatever it holds.
  function expand(value: unknown, at: Path): unknown {
    if (Array.isArray(value)) return value.map((item, index) => expand(item, [...at, index]));
    if (isObject(value)) {
      return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, expand(item, [...at, key])]));
    }
    if (typeof value !== "string") return value;
    return value.replace(REFERENCE, (reference, name: string | undefined, fallback: string | undefined) => {
      if (name === undefined) return "${";
      const found = fallback === undefined ? env[name] : env[name] || fallback;
      if (found !== undefined) return found;
      if (!faults.has(dotted(at))) unset.push(at);
      faults.set(dotted(at), `The variable ${name} is not set. To mean the text itself, write $${reference}`);
      return reference;
    });
  }

  const values = expand(document.toJS() ?? {}, []);
  if (!isObject(values)) throw new Error(`${place(follow([]).offset)}: Expected settings, such as "port: 4280"`);
  return {
    values,
    unset,
    locate: (to) => `${place(follow(to).offset)}: ${dotted(to)}`,
    // Only a key with no colon has a node of null.
    fault: (to) => faults.get(dotted(to)) ?? (follow(to).node === null ? AFTER_A_COMMA : undefined),
    text(to: Path): string | undefined {
      const { node } = follow(to);
      return yaml.isScalar(node) ? node.source : undefined;
    },
  };
}

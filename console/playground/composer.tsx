import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { schemasIn } from "../../src/protocol/data-schemas.js";
import type { AgentCard, AgentSkill, Metadata, Part } from "../../src/protocol/types.js";
import { tooLargeInline, type Uploads, uploadsOf } from "../../src/protocol/uploads.js";
import { type Client, withQuery } from "../api/client.js";
import { useAction } from "../api/resource.js";
import { useSession } from "../shell/session.js";
import { Form, type Values } from "../ui/form.js";
import { bytes } from "../ui/format.js";
import { Icon } from "../ui/icon.js";
import { Problem } from "../ui/notices.js";
import type { Conversation } from "./conversation.js";
import { Draft } from "./draft.js";
import { schemaOf } from "./schema.js";
import { readSchemaFields, SchemaFields } from "./schema-form.js";
import { asks } from "./turn.js";

const ANY_JSON: Metadata = {};

const about = ({ name, type }: File): Part => ({ filename: name, mediaType: type || "application/octet-stream" });

function inline(file: File): Promise<Part> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onerror = () => reject(new Error(`${file.name} cannot be read: ${reader.error?.message}`));
    reader.onload = () => {
      const raw = `${reader.result}`.split(",")[1] ?? "";
      resolve({ raw, ...about(file) });
    };
    reader.readAsDataURL(file);
  });
}

async function upload(client: Client, file: File, { fileBytes }: Uploads): Promise<Part> {
  if (file.size > fileBytes)
    throw new Error(`${file.name} is larger than the ${bytes(fileBytes)} that this server takes.`);
  const { url } = await client.send<{ url: string }>("POST", withQuery("/files", { filename: file.name }), file);
  return { url, ...about(file) };
}

/** A message that is sent again must name the same address, or it would be another message. */
const uploaded = new WeakMap<File, Part>();

async function partsOf(client: Client, files: File[], said: Part[], uploads: Uploads | undefined): Promise<Part[]> {
  const large = uploads ? tooLargeInline(files, [said, files.map(about)], uploads) : [];
  const parts = [...said];
  for (const file of files) {
    if (uploads && large.includes(file) && !uploaded.has(file)) uploaded.set(file, await upload(client, file, uploads));
    parts.push(uploaded.get(file) ?? (await inline(file)));
  }
  return parts;
}

/** A browser cannot keep a file across a reload, but it can keep the names of those that were lost so. */
function useAttachments(name: string): {
  files: File[];
  lost: string[];
  setFiles(change: (files: File[]) => File[]): void;
} {
  const { kept } = useSession();
  const [lost, setLost] = useState(() => kept.get<string[]>(name) ?? []);
  const [files, setAll] = useState<File[]>([]);
  function setFiles(change: (files: File[]) => File[]): void {
    setLost([]);
    setAll((before) => {
      const after = change(before);
      kept.set(name, after.length > 0 ? after.map((file) => file.name) : undefined);
      return after;
    });
  }
  return { files, lost, setFiles };
}

interface Props {
  conversation: Conversation;
  card: AgentCard;
  skill: AgentSkill;
  maxPrice: string | undefined;
}

interface DestinationProps extends Pick<Props, "conversation" | "skill"> {
  answering: boolean;
  onSwitch(): void;
}

/** While a question is open, says whether the next message answers it. */
function Destination({ conversation, skill, answering, onSwitch }: DestinationProps): VNode | null {
  const { asking, overtaken, turns } = conversation;
  if (!asking || (overtaken && !answering)) return null;
  const [says, offer, onClick] = overtaken
    ? [
        "The question that you were answering has closed.",
        asks(turns.at(-1)) ? "Go on to the new question" : "Go on",
        () => conversation.acknowledge(),
      ]
    : answering
      ? ["Your message answers the question above.", "Start a new task instead", onSwitch]
      : [
          `Your message starts a new task of “${skill.name}”, and the question stays open.`,
          "Answer it instead",
          onSwitch,
        ];
  return (
    <p class={`destination row wrap between ${overtaken ? "notice warn" : ""}`} aria-live="polite">
      <small>{says}</small>
      <button type="button" class="small" onClick={onClick}>
        {offer}
      </button>
    </p>
  );
}

export function Composer({ conversation, card, skill, maxPrice }: Props): VNode {
  const { client, kept } = useSession();
  const action = useAction();
  const { agent, asking, busy, overtaken, unsure, cancelable, turns } = conversation;
  const anyData = `data ${agent.id}`;
  const { files, lost, setFiles } = useAttachments(`files ${agent.id}`);
  const [withData, setWithData] = useState(() => !!kept.get(anyData));
  const picker = useRef<HTMLInputElement>(null);
  const message = useRef<HTMLTextAreaElement>(null);

  // To choose another skill is to mean a new task. The reader can say otherwise, for this question and this skill.
  const question = asking?.status?.message;
  const situation = `${question?.messageId} ${skill.id}`;
  const [switched, setSwitched] = useState<string>();
  const answering = (asking?.skill === skill.id) !== (switched === situation) ? asking : undefined;
  // A skill's schema is for the message that starts a task. An answer has the shape that its question asks for.
  const ownSchema = answering ? schemaOf(question) : schemasIn(card, skill.id).inputSchema;
  const schema = ownSchema ?? (withData ? ANY_JSON : undefined);
  const dataName = ownSchema ? `${anyData} ${answering ? question?.messageId : skill.id}` : anyData;

  function write(text: string): void {
    if (!message.current) return;
    message.current.value = text;
    message.current.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function offerData(on: boolean): void {
    if (!on) kept.set(anyData, undefined);
    setWithData(on);
  }

  async function send(values: Values): Promise<void> {
    if (busy && !(answering && overtaken)) return;
    const typed = message.current?.value ?? "";
    const text = values.text("text");
    const data = schema && readSchemaFields(schema, values);
    const said: Part[] = [...(text ? [{ text }] : []), ...(data === undefined ? [] : [{ data }])];
    const parts = await partsOf(client, files, said, uploadsOf(card));
    if (parts.length === 0) throw new Error("Write a message, or attach a file.");
    await (answering ? conversation.answer(parts, answering) : conversation.start(parts, skill.id, maxPrice));
    // Only now, so that a refused message can be mended and sent again. What was added meanwhile stays.
    if (message.current?.value.startsWith(typed)) write(message.current.value.slice(typed.length));
    setFiles((attached) => attached.filter((file) => !files.includes(file)));
    offerData(false);
  }

  function suggest(example: string): void {
    write(example);
    message.current?.focus();
  }

  return (
    <Form class="composer tight" action={action} disposable onSubmit={send}>
      {turns.length === 0 && skill.examples && (
        <div class="row wrap">
          {skill.examples.slice(0, 3).map((example) => (
            <button key={example} type="button" class="chip" onClick={() => suggest(example)}>
              <span class="clip">{example}</span>
            </button>
          ))}
        </div>
      )}
      <Destination
        conversation={conversation}
        skill={skill}
        answering={!!answering}
        onSwitch={() => setSwitched(switched === situation ? undefined : situation)}
      />
      {schema && (
        <div class="data" key={dataName}>
          <Draft name={dataName}>
            <SchemaFields schema={schema} />
          </Draft>
        </div>
      )}
      <Draft name={`message ${agent.id}`}>
        <textarea
          ref={message}
          name="text"
          rows={2}
          aria-label="Message"
          placeholder={ownSchema ? "A message to go with it, if any" : answering ? "Your answer" : "Write a message"}
          onKeyDown={(event) => {
            if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
            event.preventDefault();
            // A key that is held down must not send a refused answer on to the next question.
            if (!event.repeat) event.currentTarget.form?.requestSubmit();
          }}
        />
      </Draft>
      {unsure && <small>Your last message may have arrived. Send it again as it is, and it is taken only once.</small>}
      {lost.length > 0 && <small>No longer attached: {lost.join(", ")}</small>}
      <Problem error={action.error} />
      <div class="row wrap">
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ currentTarget }) => {
            const picked = [...(currentTarget.files ?? [])];
            setFiles((attached) => [...attached, ...picked]);
            currentTarget.value = "";
          }}
        />
        <button type="button" class="quiet" onClick={() => picker.current?.click()}>
          <Icon name="file" /> Attach
        </button>
        {!ownSchema && (
          <button type="button" class="quiet" aria-pressed={withData} onClick={() => offerData(!withData)}>
            <Icon name="tool" /> Data
          </button>
        )}
        {files.map((file, index) => (
          <button
            key={index}
            type="button"
            class="chip"
            aria-label={`Remove ${file.name}`}
            onClick={() => setFiles((attached) => attached.toSpliced(index, 1))}
          >
            <span class="clip short">{file.name}</span> <Icon name="close" />
          </button>
        ))}
        <div class="row sending">
          {cancelable && (
            <button type="button" aria-busy={action.busy} onClick={() => action.run(() => conversation.cancel())}>
              Cancel task
            </button>
          )}
          <button
            type="submit"
            class="primary"
            aria-busy={busy}
            onClick={(event) => event.detail > 1 && event.preventDefault()}
          >
            {answering ? "Answer" : "Send"}
          </button>
        </div>
      </div>
    </Form>
  );
}

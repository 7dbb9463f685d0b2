import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { ACTIONS, type AuditPage, type AuditRecord, kindOf, wordDetails } from "../../src/protocol/audit.js";
import { type NameOf, useAgents } from "../agents/agent.js";
import { path, withQuery } from "../api/client.js";
import { useResource } from "../api/resource.js";
import { accountName } from "../keys/credits-view.js";
import { useRoute } from "../shell/router.js";
import { Select } from "../ui/form.js";
import { moment } from "../ui/format.js";
import { Empty, Loaded } from "../ui/notices.js";
import { Page } from "../ui/page.js";
import { type Column, Pager, Table } from "../ui/table.js";

const PARAMETERS = ["actor", "action", "target", "since", "until", "pageToken"] as const;

const CHOICES = [...new Set(ACTIONS.map(kindOf))].flatMap((kind) => {
  const actions = ACTIONS.filter((action) => kindOf(action) === kind).map((action) => [action, action] as const);
  return actions.length > 1 ? [[kind, `${kind}.*`] as const, ...actions] : actions;
});

function Act({ record, nameOf }: { record: AuditRecord; nameOf: NameOf }): VNode {
  const { action, target, time, details } = record;
  const isTask = kindOf(action) === "task" && action !== "task.delete";
  const named = typeof details.agent === "string" ? { ...details, agent: nameOf(details.agent) } : details;
  return (
    <>
      <div class="clip">
        <strong>{action}</strong>{" "}
        {target && (
          <a href={isTask ? path`tasks/${target.id}` : withQuery("audit", { target: target.id })}>
            {kindOf(action) === "credits" ? accountName(target.name, nameOf) : target.name}
          </a>
        )}
      </div>
      <small class="narrow">{moment(time)}</small>
      <small class="audit-details">{wordDetails({ ...record, details: named })}</small>
    </>
  );
}

const columnsWith = (nameOf: NameOf): Column<AuditRecord>[] => [
  { title: "What", class: "grow", cell: (record) => <Act record={record} nameOf={nameOf} /> },
  {
    title: "Who",
    cell: ({ actor: { id, name, via, credential, address } }) => (
      <>
        <a class="clip short" href={withQuery("audit", { actor: id })} title={id}>
          {name}
        </a>
        <small class="clip short">
          {[via, credential !== "none" && credential, address].filter(Boolean).join(" · ")}
        </small>
      </>
    ),
  },
  { title: "When", class: "number wide muted", cell: ({ time }) => <time dateTime={time}>{moment(time)}</time> },
];

function TextFilter({ name, label, hint }: { name: string; label: string; hint: string }): VNode {
  const { query, refine } = useRoute();
  const value = query.get(name) ?? "";
  const field = useRef<HTMLInputElement>(null);
  // Only when the address changes, since an answer that arrives must not wipe what is being typed.
  useEffect(() => {
    if (field.current) field.current.value = value;
  }, [value]);
  const apply = (text: string): void => refine({ [name]: text.trim(), pageToken: undefined });
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={hint}
      ref={field}
      onChange={({ currentTarget }) => apply(currentTarget.value)}
      onInput={({ currentTarget }) => currentTarget.value === "" && apply("")}
    />
  );
}

export function AuditView(): VNode {
  const { query, refine } = useRoute();
  const { nameOf } = useAgents();
  const page = useResource<AuditPage>(
    withQuery("/audit", Object.fromEntries(PARAMETERS.map((name) => [name, query.get(name)]))),
  );
  return (
    <Page title="Audit log" lead="Every change, every approval, and every time that an admin read a task.">
      <div class="filters audit-filters">
        <Select
          label="Action"
          value={query.get("action") ?? ""}
          options={[["", "Any action"], ...CHOICES]}
          onChange={(action) => refine({ action, pageToken: undefined })}
        />
        <TextFilter name="actor" label="Who" hint="Who, by name or id" />
        <TextFilter name="target" label="Target" hint="Target, or its owner" />
        <TextFilter name="since" label="Since" hint="Since, such as 7d" />
        <TextFilter name="until" label="Until" hint="Until, such as 1d" />
      </div>
      <Loaded of={page}>
        {({ records, nextPageToken }) => (
          <div class="card">
            {records.length > 0 ? (
              <Table rows={records} keyOf={({ id }) => `${id}`} columns={columnsWith(nameOf)} />
            ) : query.size > 0 ? (
              <Empty title="No record matches">
                <a href="audit">Clear the filters</a> to see them all.
              </Empty>
            ) : (
              <Empty title="No records yet">Creating a key, for one, leaves a record here.</Empty>
            )}
            <Pager next={nextPageToken} />
          </div>
        )}
      </Loaded>
    </Page>
  );
}

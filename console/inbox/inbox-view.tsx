import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { withQuery } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { InboxPage, InboxTask } from "../api/shapes.js";
import { Parts } from "../parts/parts.js";
import { useRoute } from "../shell/router.js";
import { useSession } from "../shell/session.js";
import { AnswerForm, type ShownQuestion, useQuestions } from "../tasks/question.js";
import { moment } from "../ui/format.js";
import { Ago, Empty, Loaded } from "../ui/notices.js";
import { Card, Page } from "../ui/page.js";
import { Pager } from "../ui/table.js";

const EVERY_MS = 5000;
const PAGE_SIZE = 20;

const titleOf = ({ owner, agent, agentName, skill }: InboxTask): string =>
  `${owner.name} · ${agent === "host" ? skill : agentName}`;

function Entry({ shown }: { shown: ShownQuestion<InboxTask> }): VNode {
  const { task } = shown;
  const { owner, question, from, askedAt, until } = task;
  return (
    <Card title={titleOf(task)}>
      <div class="stack tight">
        {owner.revoked && (
          <p class="notice bad">The key that asked this has been revoked. Check who sent it before you agree.</p>
        )}
        {/* Whoever wants the approval may have written some of it, and must not be able to hide a part or dress up a link. */}
        <Parts parts={question.parts} verbatim />
        <small>
          Asked <Ago time={askedAt} />
          {from.length > 0 && ` of anyone with the role ${from.join(" or ")}`}.
          {until && !shown.closed && ` Open until ${moment(until)}.`}
        </small>
        <AnswerForm shown={shown} label="Send answer" />
      </div>
    </Card>
  );
}

function Questions({ tasks, nextPageToken }: InboxPage): VNode {
  const { roles } = useSession().me;
  const questions = useQuestions(tasks);
  const [answered, setAnswered] = useState<string>();

  function answer(shown: ShownQuestion<InboxTask>): void {
    setAnswered(titleOf(shown.task));
    shown.answered();
  }

  return (
    <div class="stack">
      {answered && (
        <p class="notice good" role="status">
          Your answer to {answered} was taken.
        </p>
      )}
      {questions.map((shown) => (
        <Entry key={shown.key} shown={{ ...shown, answered: () => answer(shown) }} />
      ))}
      {tasks.length === 0 && !nextPageToken && (
        <Empty title="Nothing waits for you">
          Your own tasks' questions come here
          {roles.length > 0 && `, and those for the role ${roles.join(" or ")}`}.
        </Empty>
      )}
      <Pager next={nextPageToken} />
    </div>
  );
}

export function InboxView(): VNode {
  const pageToken = useRoute().query.get("pageToken");
  const page = useResource<InboxPage>(withQuery("/inbox", { pageSize: PAGE_SIZE, pageToken }), EVERY_MS);
  return (
    <Page title="Inbox" lead="The questions that you may answer, the oldest first.">
      {/* A question that is not on another page has not closed. */}
      <Loaded of={page}>{(data) => !page.stale && <Questions key={pageToken} {...data} />}</Loaded>
    </Page>
  );
}

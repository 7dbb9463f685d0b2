import type { VNode } from "preact";
import { useEffect, useLayoutEffect } from "preact/hooks";
import type { AgentSkill } from "../../src/protocol/types.js";
import { isCallable, useAgents } from "../agents/agent.js";
import { path } from "../api/client.js";
import { useResource } from "../api/resource.js";
import type { AgentDetail } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { useSession } from "../shell/session.js";
import { Select } from "../ui/form.js";
import { Icon } from "../ui/icon.js";
import { Empty, Loaded } from "../ui/notices.js";
import { Page } from "../ui/page.js";
import { Chat, RawFrames, useConversation } from "./chat.js";

interface Choice {
  agent?: string;
  skill?: string;
}

/** The agent and the skill that the address names. One that names neither, as the sidebar's, means the last ones. */
function useChoice(): Choice {
  const { query, refine } = useRoute();
  const { kept } = useSession();
  const named = { agent: query.get("agent") || undefined, skill: query.get("skill") || undefined };
  const { agent, skill } = (query.size === 0 && kept.get<Choice>("playground")) || named;
  useLayoutEffect(() => {
    if (query.size === 0 && (agent || skill)) refine({ agent, skill });
  });
  useEffect(() => kept.set("playground", { agent, skill }), [kept, agent, skill]);
  return { agent, skill };
}

export function PlaygroundView(): VNode {
  const { refine } = useRoute();
  const { agent: id = "host", skill: chosen } = useChoice();
  const { data: { agents = [] } = {}, nameOf } = useAgents();
  const agentIds = new Set([...agents.filter(isCallable).map((agent) => agent.id), id]);
  const detail = useResource<AgentDetail>(path`/agents/${id}`);
  // Not until the agent that was chosen has come, or a message could go to the one before.
  const agent = detail.data?.id === id ? detail.data : undefined;
  const [conversation, restart] = useConversation(agent && isCallable(agent) ? agent : undefined);
  const skills = detail.data?.card.skills ?? [];
  const named = (wanted: string | null | undefined): AgentSkill | undefined => skills.find(({ id }) => id === wanted);
  const skill =
    named(chosen) ?? named(conversation?.turns.at(-1)?.skill) ?? named(detail.data?.defaultSkill) ?? skills[0];

  const actions = (
    <>
      <Select
        label="Agent"
        value={id}
        options={[...agentIds].map((id) => [id, nameOf(id)])}
        onChange={(agent) => refine({ agent, skill: undefined })}
      />
      {skill && skills.length > 1 && (
        <Select
          label="Skill"
          value={skill.id}
          options={skills.map(({ id, name }) => [id, name])}
          onChange={(skill) => refine({ skill })}
        />
      )}
      <button type="button" onClick={restart}>
        <Icon name="plus" /> New chat
      </button>
    </>
  );
  return (
    <Page title="Playground" actions={actions}>
      <Loaded of={detail}>
        {() =>
          agent &&
          (conversation && skill ? (
            <div class="playground">
              <Chat conversation={conversation} card={agent.card} skill={skill} />
              <RawFrames conversation={conversation} />
            </div>
          ) : (
            <div class="card">
              <Empty title={`${agent.name} cannot be called`}>
                It is turned off, not approved, or has no skill. See <a href={path`agents/${agent.id}`}>its page</a>.
              </Empty>
            </div>
          ))
        }
      </Loaded>
    </Page>
  );
}

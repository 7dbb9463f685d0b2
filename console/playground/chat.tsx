// A chat with one agent. It uses only A2A and routes that take any key, so its caller need be no admin.

import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { AgentSkill } from "../../src/protocol/types.js";
import { useSession } from "../shell/session.js";
import { Empty } from "../ui/notices.js";
import type { ChatAgent } from "./agent-calls.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { Follower, FrameView, TurnView } from "./transcript.js";

/**
 * The caller's chat with this agent, and the function that begins a new one.
 * It is drawn at most once for each frame of the screen, however fast the chunks come.
 */
export function useConversation(agent: ChatAgent | undefined): [Conversation | undefined, () => void] {
  const { client, kept } = useSession();
  const [, setDrawn] = useState(0);
  const [round, setRound] = useState(0);
  const conversation = useMemo(() => {
    let waiting = 0;
    const draw = (): void => {
      cancelAnimationFrame(waiting);
      waiting = requestAnimationFrame(setDrawn);
    };
    return agent && new Conversation(client, kept, agent, draw);
  }, [client, kept, agent?.id, round]);
  useEffect(() => conversation?.open(), [conversation]);

  function restart(): void {
    conversation?.forget();
    setRound(round + 1);
  }
  return [conversation, restart];
}

interface ChatProps {
  conversation: Conversation;
  /** As it is now, since its skills may have changed since the chat began. */
  card: ChatAgent["card"];
  skill: AgentSkill;
  /** The price that the page shows. No new task costs more. */
  maxPrice?: string;
}

export function Chat({ conversation, card, skill, maxPrice }: ChatProps): VNode {
  const { turns, id } = conversation;
  return (
    <div class="card chat" key={id}>
      <Follower
        label="Conversation"
        empty={<Empty title={card.skills.length > 1 ? skill.name : card.name}>{skill.description}</Empty>}
      >
        {turns.map((turn, index) => (
          <TurnView key={index} turn={turn} next={turns[index + 1]} />
        ))}
      </Follower>
      <Composer conversation={conversation} card={card} skill={skill} maxPrice={maxPrice} />
    </div>
  );
}

export function RawFrames({ conversation }: Pick<ChatProps, "conversation">): VNode {
  return (
    <div class="card frames">
      <header>
        <h2>Raw frames</h2>
        <small>JSON-RPC, A2A 1.0</small>
      </header>
      <Follower
        label="Raw frames"
        empty={<Empty title="Nothing sent yet">Each request and event will show here.</Empty>}
      >
        {conversation.frames.map((frame) => (
          <FrameView key={frame.number} frame={frame} />
        ))}
      </Follower>
    </div>
  );
}

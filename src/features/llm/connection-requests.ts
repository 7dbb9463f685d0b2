import ms from "ms";
import { type A2ATask, type SkillContext, SkillError } from "../../agents/skill.js";
import { isObject } from "../../protocol/json.js";
import { callbackOf } from "./oauth/config.js";
import type { Invitation } from "./oauth/links.js";
import type { Need } from "./steps.js";
import type { Toolbox } from "./toolbox.js";

/** A server may go on refusing whatever the user agrees to. */
const MOST_CONSENTS = 3;
const NO = /^\s*(n|no|no,? thanks|deny|refuse|skip)[\s.!]*$/i;

const REFUSED = "The user did not allow this access.";
const UNREACHABLE = "The server wants a sign-in that cannot be made at the moment.";

/** The same for needs that one consent meets. */
export const keyOf = ({ server, scope }: Need): string => JSON.stringify([server, scope]);

/**
 * One turn's requests to its owner, to connect MCP servers that want OAuth. A step that a server refuses for its token
 * gives a `Need`, and is taken again later. Meanwhile the turn races `ctx.ask` against `ctx.waitFor`, as any skill
 * could. The commit that stores a connection queues a job for each open link, and that job sends the callback.
 */
export class ConnectionRequests {
  /** By server and scope: how often the owner has agreed, or why they are not asked again. */
  readonly #asked = new Map<string, number | string>();

  constructor(
    private readonly toolbox: Toolbox,
    private readonly task: A2ATask,
    private readonly ctx: SkillContext,
  ) {}

  /** Waits until the server is worth another try, or gives the model the reason why it is not. */
  async meet(need: Need): Promise<string | undefined> {
    const key = keyOf(need);
    const before = this.#asked.get(key) ?? 0;
    if (typeof before === "string") return before;
    if (before === MOST_CONSENTS) return "The server does not take the access that the user has given.";
    const refusal = await this.#request(need);
    this.#asked.set(key, refusal ?? before + 1);
    return refusal;
  }

  async #request(need: Need): Promise<string | undefined> {
    const { toolbox, task, ctx } = this;
    // A message that is no refusal gets the same link again, unless the owner has connected.
    for (let id: string | undefined; ; ) {
      const { link, problem }: Invitation = await ctx.step(`connect ${need.server}`, ({ idempotencyKey }) =>
        toolbox.invite(id ?? idempotencyKey, task, need),
      );
      if (problem) ctx.log.warn(`The MCP server "${need.server}" cannot be connected. ${problem}`);
      if (!link) return problem && UNREACHABLE;
      id = link.id;
      const outcome = await this.#wait(need.server, link);
      if (outcome) return outcome === "refused" ? REFUSED : undefined;
    }
  }

  /** The callback is only a reason to try again, so an owner who sends it by hand gains nothing. */
  async #wait(server: string, link: NonNullable<Invitation["link"]>): Promise<unknown> {
    const { ctx } = this;
    const { id, url, host, lastsMs } = link;
    const race = new AbortController();
    const options = { timeout: lastsMs, signal: race.signal };
    const text = `To use ${server} (${host}) in your name, I need your permission. Open ${url} to give it, and I will go on by myself. Answer "no" to go on without.`;
    const parts = [{ text }, { data: { server, url, link: id } }];
    try {
      return await Promise.race([
        ctx.waitFor(callbackOf(id), options).then((data) => (isObject(data) ? data.outcome : undefined)),
        ctx
          .ask(parts, { ...options, id: callbackOf(id), auth: true })
          .then(({ text, data }) => (NO.test(text) || (isObject(data) && data.approved === false)) && "refused"),
      ]);
    } catch (error) {
      if ((error as Error).name !== "TimeoutError") throw error;
    } finally {
      race.abort();
    }
    // A retry takes a failed step again, and so goes on to a new link.
    return ctx.step("link expired", () => {
      if (link.taskId !== this.task.id) return;
      throw new SkillError(`"${server}" was not connected within ${ms(lastsMs)}, and the link has expired.`);
    });
  }
}

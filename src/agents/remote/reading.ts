import type { Discovery } from "../../client/discover.js";
import type { Endpoint } from "../../client/endpoint.js";
import { defined, isObject } from "../../protocol/json.js";
import type { AgentSkill } from "../../protocol/types.js";
import { pricing } from "../agent-config.js";
import type { Reading } from "./listing.js";

type Conceal = (text: string) => string;

const MAX_SKILLS = 200;
/** A skill's id is stored with each task and is a label of the metrics. */
const SKILL_ID = /^[^\p{Cc}\p{Cs}]{1,256}$/u;
/** A provider must have a URL. */
const NO_URL = "about:blank";

/** Errand enforces a skill's modes, so it takes over only those that are media types. */
const mediaTypes = (modes: string[] | undefined): string[] | undefined =>
  modes?.length && modes.every((mode) => /^[\w*.+-]+\/[\w*.+-]+$/.test(mode)) ? modes : undefined;

function skillOf({ id, name, description, tags, examples, ...modes }: AgentSkill, conceal: Conceal): AgentSkill {
  return defined({
    id,
    name: conceal(name),
    description: conceal(description || name),
    tags: tags.map(conceal),
    examples: examples?.map(conceal),
    inputModes: mediaTypes(modes.inputModes),
    outputModes: mediaTypes(modes.outputModes),
  });
}

function pricingOf(given: unknown): Reading["pricing"] {
  if (given === undefined || given === null) return undefined;
  if (!isObject(given)) return null;
  const { model, amount, currency } = given;
  return model === "free" ? { model } : (pricing.safeParse(defined({ model, amount, currency })).data ?? null);
}

export function readingOf({ card, json }: Discovery, endpoint: Endpoint, conceal: Conceal): Reading {
  const link = (url: string | undefined): string | undefined =>
    url && /^https?:\/\//i.test(url) && conceal(url) === url ? url : undefined;
  const { provider } = card;
  return defined({
    endpoint,
    about: defined({
      name: conceal(card.name),
      description: conceal(card.description),
      version: conceal(card.version),
      provider: provider?.organization
        ? { organization: conceal(provider.organization), url: link(provider.url) ?? NO_URL }
        : undefined,
      documentationUrl: link(card.documentationUrl),
      iconUrl: link(card.iconUrl),
    }),
    skills: card.skills
      .filter(({ id }) => SKILL_ID.test(id) && conceal(id) === id)
      .slice(0, MAX_SKILLS)
      .map((skill) => skillOf(skill, conceal)),
    pricing: pricingOf(json["x-homie-pricing"]),
  });
}

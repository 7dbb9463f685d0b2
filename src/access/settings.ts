import { z } from "zod";
import { A2AError } from "../protocol/errors.js";
import { reader } from "../protocol/requests.js";
import type { Sql } from "../store/database.js";
import type { Revision } from "../store/revision.js";
import { listSettings, writeSetting } from "../store/settings.js";

export const requestsPerMinute = z
  .int({ error: "Expected a whole number of requests a minute, or 0 for no limit", abort: true })
  .min(0)
  .max(1_000_000_000);

/** What can be changed while serving. errand.yaml gives the values that hold until then. */
export const liveSettings = z.strictObject({
  a2aEnabled: z.boolean({ error: "Expected true or false" }).describe("Whether the agents can be called"),
  rateLimit: requestsPerMinute.describe("Requests a minute for a key with no limit of its own; 0 for no limit"),
});

/** Null takes a setting back to its value in errand.yaml. */
export const settingsChange = z.strictObject({
  a2aEnabled: liveSettings.shape.a2aEnabled.nullish(),
  rateLimit: liveSettings.shape.rateLimit.nullish(),
});

export type SettingValues = z.output<typeof liveSettings>;
type SettingName = keyof SettingValues;

const NAMES = liveSettings.keyof().options;

export class Settings {
  #stored = new Map<string, unknown>();

  constructor(
    private readonly revision: Revision,
    private readonly defaults: SettingValues,
  ) {}

  async load(sql: Sql): Promise<void> {
    this.#stored = await listSettings(sql);
  }

  /** Checks a name that someone typed. */
  named(name: string): SettingName {
    const found = NAMES.find((known) => known === name);
    if (!found) throw new A2AError("INVALID_PARAMS", `There is no setting "${name}". There are: ${NAMES.join(", ")}.`);
    return found;
  }

  get<Name extends SettingName>(name: Name): SettingValues[Name] {
    return (this.#stored.get(name) ?? this.defaults[name]) as SettingValues[Name];
  }

  all(): SettingValues {
    return Object.fromEntries(NAMES.map((name) => [name, this.get(name)])) as SettingValues;
  }

  /** Makes all of the changes or none. */
  async update(change: unknown): Promise<void> {
    const entries = Object.entries(reader(settingsChange)(change));
    await this.revision.change(async (tx) => {
      for (const [name, value] of entries) if (value !== undefined) await writeSetting(tx, name, value);
    });
  }
}

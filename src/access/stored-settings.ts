import type { Recorder, Sql, Transaction } from "../db/database.js";
import type { Revision } from "../db/revision.js";
import { A2AError } from "../protocol/errors.js";
import { reader } from "../protocol/requests.js";
import { liveSettings, type SettingValues, settingsChange } from "./shapes.js";

export async function readSetting(sql: Sql, name: string): Promise<unknown> {
  const row = await sql.get<{ value: string }>("SELECT value FROM settings WHERE name = ?", [name]);
  return row && JSON.parse(row.value);
}

/** Null deletes it. */
export async function writeSetting(tx: Transaction, name: string, value: unknown): Promise<void> {
  if (value === null) {
    await tx.run("DELETE FROM settings WHERE name = ?", [name]);
    return;
  }
  await tx.run(
    "INSERT INTO settings (name, value) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
    [name, JSON.stringify(value)],
  );
}

type SettingName = keyof SettingValues;

const NAMES = liveSettings.keyof().options;

/** The settings that can be changed while serving. A stored value beats that of errand.yaml. */
export class LiveSettings {
  #stored = new Map<string, unknown>();

  constructor(
    private readonly revision: Revision,
    private readonly defaults: SettingValues,
  ) {}

  async load(sql: Sql): Promise<void> {
    const rows = await sql.all<{ name: string; value: string }>("SELECT name, value FROM settings");
    this.#stored = new Map(rows.map(({ name, value }) => [name, JSON.parse(value)]));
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
  async update(change: unknown, record: Recorder | undefined): Promise<void> {
    const entries = Object.entries(reader(settingsChange)(change));
    await this.revision.change(async (tx) => {
      for (const [name, value] of entries) {
        if (value === undefined) continue;
        await writeSetting(tx, name, value);
        record?.(tx, { action: "setting.update", target: name, details: { value } });
      }
    });
  }
}

import type { ComponentChildren, VNode } from "preact";
import type { Action } from "../api/resource.js";

/** A form's fields by name. One that was left empty is undefined. */
export interface Values {
  text(name: string): string | undefined;
  number(name: string): number | undefined;
  /** `label` names the field in the error. */
  json(name: string, label: string): unknown;
}

function valuesOf(form: HTMLFormElement): Values {
  const fields = new FormData(form);
  const text = (name: string): string | undefined => fields.get(name)?.toString().trim() || undefined;
  return {
    text,
    number: (name) => (text(name) === undefined ? undefined : Number(text(name))),
    json(name, label) {
      const source = text(name);
      try {
        return source === undefined ? undefined : JSON.parse(source);
      } catch (error) {
        throw new Error(`${label} is not valid JSON: ${(error as Error).message}`);
      }
    },
  };
}

/** The browser takes spaces for a value, but trimmed they are none. */
function isFilledIn(form: HTMLFormElement): boolean {
  for (const field of form.querySelectorAll<HTMLInputElement | HTMLTextAreaElement>(":is(input, textarea):required")) {
    if (!field.value.trim()) field.value = "";
  }
  return form.reportValidity();
}

interface FormProps {
  class?: string;
  action: Action;
  onSubmit(values: Values): Promise<unknown>;
  children: ComponentChildren;
}

/** Its fields keep what was typed, so a refusal loses nothing. */
export function Form({ class: className = "", action, onSubmit, children }: FormProps): VNode {
  return (
    <form
      class={`stack ${className}`}
      onSubmit={(event) => {
        event.preventDefault();
        if (!isFilledIn(event.currentTarget)) return;
        const values = valuesOf(event.currentTarget);
        action.run(() => onSubmit(values));
      }}
    >
      {children}
    </form>
  );
}

export function Field({ label, hint, children }: { label: string; hint?: string; children: ComponentChildren }): VNode {
  return (
    <div class="field">
      {/* biome-ignore lint/a11y/noLabelWithoutControl: the control is the child. */}
      <label>
        <span>{label}</span>
        {children}
      </label>
      {hint && <small>{hint}</small>}
    </div>
  );
}

interface NumberProps {
  label: string;
  name: string;
  hint?: string;
  value: number | null | undefined;
  /** What holds while it is left empty. */
  unset?: string;
  fractional?: boolean;
}

export function NumberField({ label, name, hint, value, unset = "Default", fractional }: NumberProps): VNode {
  return (
    <Field label={label} hint={hint}>
      <input
        name={name}
        type="number"
        min="0"
        step={fractional ? "any" : 1}
        placeholder={unset}
        defaultValue={value?.toString()}
      />
    </Field>
  );
}

interface ChoiceProps<Value> {
  label: string;
  value: Value;
  /** Each value, with its label. */
  options: readonly (readonly [Value, string])[];
  onChange(value: NoInfer<Value>): void;
}

export function Select({ label, value, options, onChange }: ChoiceProps<string>): VNode {
  // An address may name what is no longer offered, and the control must still show what is in force.
  const shown = options.some(([known]) => known === value) ? options : [...options, [value, value]];
  return (
    <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
      {shown.map(([option, text]) => (
        <option key={option} value={option}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function Segments<Value extends string>({ label, value, options, onChange }: ChoiceProps<Value>): VNode {
  return (
    <fieldset class="segments" aria-label={label}>
      {options.map(([option, text]) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {text}
        </button>
      ))}
    </fieldset>
  );
}

export function Switch({ label, on, onChange }: { label: string; on: boolean; onChange(on: boolean): void }): VNode {
  return (
    <button
      type="button"
      class="switch"
      role="switch"
      aria-checked={on}
      aria-label={label}
      onClick={() => onChange(!on)}
    />
  );
}

import { type ComponentChildren, createContext, type VNode } from "preact";
import { useContext, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Action } from "../api/resource.js";
import { SessionContext } from "../shell/session.js";
import { type Control, checkControls, FieldError, faultsIn } from "./faults.js";
import { Edits, useLeavingWarning } from "./unsaved.js";

/** A form's fields by name. One that was left empty is undefined. */
export interface Values {
  text(name: string): string | undefined;
  number(name: string): number | undefined;
  /** What was typed with commas between. */
  list(name: string): string[];
  /** `label` names a control that has no `Field` in the error. */
  json(name: string, label?: string): unknown;
  /** The members of `all` with an edited control, such as `pricing.amount` for `pricing`. Save only those. */
  edited<All extends object>(all: All): Partial<All>;
  /** Takes what each control would show now. If an edited one has changed meanwhile, the first try to save is refused. */
  requireSeen(stored: Record<string, unknown>): void;
}

function valuesOf(form: HTMLFormElement, edits: Edits): Values {
  const fields = new FormData(form);
  const edited = new Set(edits.controls().flatMap(({ name }) => [name, name.split(".")[0]]));
  const text = (name: string): string | undefined => fields.get(name)?.toString().trim() || undefined;
  return {
    text,
    number: (name) => (text(name) === undefined ? undefined : Number(text(name))),
    list: (name) => (text(name) ?? "").split(",").flatMap((one) => one.trim() || []),
    json(name, label) {
      const source = text(name);
      try {
        return source === undefined ? undefined : JSON.parse(source);
      } catch (error) {
        throw new FieldError(name, `This is not valid JSON: ${(error as Error).message}`, label);
      }
    },
    requireSeen: (stored) => edits.requireSeen(stored),
    edited: <All,>(all: All) =>
      Object.fromEntries(Object.entries(all as object).filter(([name]) => edited.has(name))) as Partial<All>,
  };
}

const NO_FAULTS: ReadonlyMap<Control, string> = new Map();
const FaultsContext = createContext(NO_FAULTS);

interface FormProps {
  class?: string;
  action: Action;
  /** A refusal that names a control is shown in its `Field`. Any other becomes the action's error. */
  onSubmit(values: Values): Promise<unknown>;
  /** It may be left with no warning, as what is typed is kept elsewhere or not worth keeping. */
  disposable?: boolean;
  /** A name for what is edited. With this, what was typed outlasts a sign-in that ends. */
  draft?: string;
  children: ComponentChildren;
}

/** Its fields keep what was typed, so a refusal loses nothing. Name each control as the API names its value. */
export function Form({ class: className = "", action, onSubmit, disposable, draft, children }: FormProps): VNode {
  const element = useRef<HTMLFormElement>(null);
  const [edits] = useState(() => new Edits());
  const [faults, setFaults] = useState(NO_FAULTS);
  const warning = useLeavingWarning(element, disposable ? undefined : edits, draft, useContext(SessionContext)?.kept);

  function show(found: ReadonlyMap<Control, string>): void {
    setFaults(found);
    [...found.keys()][0]?.focus();
  }

  async function submit(form: HTMLFormElement): Promise<void> {
    const invalid = checkControls(form);
    show(invalid?.beside ?? NO_FAULTS);
    if (invalid) return;
    try {
      await onSubmit(valuesOf(form, edits));
      edits.forget();
    } catch (error) {
      const { beside, rest } = faultsIn(form, error as Error);
      show(beside);
      if (rest) throw rest;
    }
  }

  return (
    <form
      ref={element}
      class={`stack ${className}`}
      noValidate
      onInput={(event) => {
        edits.note(event.target as Control);
        if (faults.size > 0) setFaults(new Map([...faults].filter(([control]) => control !== event.target)));
      }}
      onSubmit={(event) => {
        event.preventDefault();
        const form = event.currentTarget;
        action.run(() => submit(form));
      }}
    >
      <FaultsContext value={faults}>{children}</FaultsContext>
      {warning}
    </form>
  );
}

export function Field({ label, hint, children }: { label: string; hint?: string; children: ComponentChildren }): VNode {
  const element = useRef<HTMLDivElement>(null);
  const id = useId();
  const [control, fault] = [...useContext(FaultsContext)].find(([one]) => element.current?.contains(one)) ?? [];
  useLayoutEffect(() => {
    const marks = Object.entries({ "aria-invalid": "true", "aria-describedby": id });
    for (const [name, value] of marks) control?.setAttribute(name, value);
    return () => {
      for (const [name] of marks) control?.removeAttribute(name);
    };
  }, [control]);
  return (
    <div ref={element} class="field">
      {/* biome-ignore lint/a11y/noLabelWithoutControl: the control is the child. */}
      <label>
        <span>{label}</span>
        {children}
      </label>
      {fault && (
        <small id={id} class="fault" role="alert">
          {fault}
        </small>
      )}
      {hint && !fault && <small>{hint}</small>}
    </div>
  );
}

interface FieldProps {
  label: string;
  name: string;
  hint?: string;
}

interface NumberProps extends FieldProps {
  value: number | null | undefined;
  /** What holds while it is left empty. */
  unset?: string;
  fractional?: boolean;
  min?: number;
}

export function NumberField({ label, name, hint, value, unset = "Default", fractional, min = 0 }: NumberProps): VNode {
  return (
    <Field label={label} hint={hint}>
      <input
        name={name}
        type="number"
        min={min}
        step={fractional ? "any" : 1}
        placeholder={unset}
        defaultValue={value?.toString()}
      />
    </Field>
  );
}

interface ChoiceFieldProps extends FieldProps, Pick<ChoiceProps<string>, "value" | "options"> {
  onChange?(value: string): void;
}

/** `value` is what it begins with. */
export function ChoiceField({ label, name, hint, value, options, onChange }: ChoiceFieldProps): VNode {
  return (
    <Field label={label} hint={hint}>
      <select name={name} data-initial={value} onChange={({ currentTarget }) => onChange?.(currentTarget.value)}>
        {options.map(([option, text]) => (
          <option key={option} value={option} selected={option === value}>
            {text}
          </option>
        ))}
      </select>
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

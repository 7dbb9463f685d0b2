// What is wrong with a form's values, in plain words, and which field that belongs beside.

import type { FieldViolation } from "../../src/protocol/errors.js";
import { ApiError } from "../api/client.js";
import { sentenceCase } from "./format.js";

export type Control = HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement;

export const controlsOf = (form: HTMLFormElement): Control[] => [
  ...form.querySelectorAll<Control>("input, textarea, select"),
];

/** Thrown by a form's `onSubmit`, it is shown beside the control of this name. `label` is for one that has no `Field`. */
export class FieldError extends Error {
  constructor(
    readonly field: string,
    readonly description: string,
    label: string = "This",
  ) {
    super(description.replace(/^This\b/, label));
  }
}

interface Faults {
  beside: Map<Control, string>;
  /** What belongs to no field. */
  rest?: Error;
}

const REQUIRED = "Fill this in.";

function invalidity(control: Control): string | undefined {
  const { validity } = control;
  const { type, min, max, step } = control as HTMLInputElement;
  // The browser takes spaces for a value, but trimmed they are none.
  const isBlank = control.required && control.willValidate && !control.value.trim();
  if (type === "number" && validity.badInput) return "Enter a number.";
  if (validity.valueMissing || isBlank) return control instanceof HTMLSelectElement ? "Choose one." : REQUIRED;
  if (validity.valid || !control.willValidate) return undefined;
  if (validity.typeMismatch && type === "url") return "Enter a whole address, such as https://example.com.";
  if (type !== "number") return control.validationMessage;
  const number = step === "any" ? "a number" : "a whole number";
  if (validity.stepMismatch) return `Enter ${number}.`;
  if (min && max) return `Enter ${number} from ${min} to ${max}.`;
  return `Enter ${number} of ${min ? `${min} or more` : `${max} or less`}.`;
}

const hasField = (control: Control): boolean => control.closest(".field") !== null;

/** What the controls' own attributes rule out. The browser itself points at one that has no `Field`. */
export function checkControls(form: HTMLFormElement): Faults | undefined {
  const beside = new Map<Control, string>();
  for (const control of controlsOf(form)) {
    const words = invalidity(control);
    if (words === undefined) continue;
    if (hasField(control)) beside.set(control, words);
    else {
      if (words === REQUIRED) control.value = "";
      control.reportValidity();
      return { beside };
    }
  }
  return beside.size > 0 ? { beside } : undefined;
}

function plain(description: string): string {
  if (/^(This key is required|Required)$/.test(description)) return REQUIRED;
  return sentenceCase(description.replace(/^Expected /, "Enter ")).replace(/(?<![.?!])$/, ".");
}

/** The control that has a stretch of the path as its name, as `max_steps` has of `agent.max_steps`, and what follows. */
function locate(controls: Control[], field: string): { control: Control; within: string[] } | undefined {
  const steps = field.split(/[.[\]]+/).filter(Boolean);
  const named = (name: string): Control | undefined => controls.find((control) => control.name === name);
  const exact = named(field);
  if (exact) return { control: exact, within: [] };
  for (let start = 0; start < steps.length; start++) {
    for (let end = steps.length; end > start; end--) {
      const control = named(steps.slice(start, end).join("."));
      if (control) return { control, within: steps.slice(end) };
    }
  }
  return undefined;
}

function violationsOf(error: Error): readonly FieldViolation[] {
  if (error instanceof FieldError) return [error];
  return error instanceof ApiError ? error.violations : [];
}

/** Shares a refusal out among the fields that it names. */
export function faultsIn(form: HTMLFormElement, error: Error): Faults {
  const controls = controlsOf(form).filter(hasField);
  const beside = new Map<Control, string>();
  const others: string[] = [];
  for (const { field, description } of violationsOf(error)) {
    const { control, within = [] } = locate(controls, field) ?? {};
    // In a field that holds JSON, the names are the writer's own.
    const steps = control instanceof HTMLTextAreaElement ? within : within.filter((step) => /^\d+$/.test(step));
    const place = steps.map((step) => (/^\d+$/.test(step) ? `item ${Number(step) + 1}` : step)).join(", ");
    const words = place ? `In ${place}: ${plain(description)}` : plain(description);
    if (!control) others.push(`${field}: ${description}`);
    else beside.set(control, `${beside.get(control) ?? ""} ${words}`.trim());
    control?.closest("details")?.setAttribute("open", "");
  }
  if (beside.size === 0) return { beside, rest: error };
  return { beside, rest: others.length > 0 ? new Error(others.join("; ")) : undefined };
}

// What has been typed into forms and not yet sent. Whatever would lose it asks first.

import type { RefObject, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Kept } from "../shell/kept.js";
import { type Control, controlsOf, FieldError } from "./faults.js";

const QUOTED = 300;

const isCheckable = (control: Control): control is HTMLInputElement => ["checkbox", "radio"].includes(control.type);

const heldBy = (control: Control): string => (isCheckable(control) ? `${control.checked}` : control.value);

/** A select does not say what it began with, so one that is no `ChoiceField` differs as soon as it is touched. */
function initialOf(control: Control): string | undefined {
  if (control instanceof HTMLSelectElement) return control.dataset.initial;
  return isCheckable(control) ? `${control.defaultChecked}` : (control as HTMLTextAreaElement).defaultValue;
}

function wordValue(control: Control, value: string): string {
  const options = control instanceof HTMLSelectElement ? [...control.options] : [];
  const text = options.find((option) => option.value === value)?.text ?? value;
  return text ? `“${text.length > QUOTED ? `${text.slice(0, QUOTED)}…` : text}”` : "nothing";
}

/** One form's edits since it was drawn, or last sent. */
export class Edits {
  /** What each control showed when it was first touched. Browsers change some text as they show it, so no other counts. */
  readonly #seen = new Map<Control, string | undefined>();

  note(control: Control): void {
    if (!this.#seen.has(control)) this.#seen.set(control, initialOf(control));
  }

  controls(): Control[] {
    return [...this.#seen].flatMap(([control, seen]) =>
      control.isConnected && heldBy(control) !== seen ? [control] : [],
    );
  }

  /** Throws, once, for an edit that would replace a stored value which its writer has not seen. */
  requireSeen(stored: Record<string, unknown>): void {
    for (const control of this.controls()) {
      const now = `${stored[control.name] ?? ""}`;
      if (now === this.#seen.get(control) || now === control.value.trim()) continue;
      this.#seen.set(control, now);
      const words = `Meanwhile this was changed to ${wordValue(control, now)}. Save again to replace that.`;
      throw new FieldError(control.name, words);
    }
  }

  forget(): void {
    this.#seen.clear();
  }
}

interface GuardedForm {
  edits: Edits;
  draft: string | undefined;
  element: HTMLFormElement;
  ask(answer: (discard: boolean) => void): void;
}

const guarded = new Set<GuardedForm>();

const unsaved = (within: Element = document.body): GuardedForm[] =>
  [...guarded].filter(({ edits, element }) => within.contains(element) && edits.controls().length > 0);

addEventListener("beforeunload", (event) => unsaved().length > 0 && event.preventDefault());

/** Calls `leave` at once if nothing would be lost. Otherwise it asks, and calls one of the two. */
export function confirmLeaving(leave: () => void, stay?: () => void, within?: Element): void {
  const form = unsaved(within).at(-1);
  if (form) form.ask((discard) => (discard ? leave() : stay?.()));
  else leave();
}

/** For when a sign-in ends under someone's hands, and there is no asking. They get the text back after the next one. */
export function keepDrafts(kept: Kept): void {
  for (const { edits, draft } of unsaved()) {
    const typed = edits.controls().flatMap(({ name, value, type }) => (type === "password" ? [] : [[name, value]]));
    if (draft) kept.set(draft, Object.fromEntries(typed));
  }
}

async function restoreDraft(form: HTMLFormElement, kept: Kept, draft: string): Promise<void> {
  const typed = kept.get<Record<string, string>>(draft) ?? {};
  kept.set(draft, undefined);
  for (const [name, value] of Object.entries(typed)) {
    const control = controlsOf(form).find((control) => control.name === name);
    if (!control) continue;
    control.value = value;
    for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, { bubbles: true }));
    // A choice may bring further fields, which are drawn by then.
    await Promise.resolve();
  }
}

function Warning({ onAnswer }: { onAnswer(discard: boolean): void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const title = "Discard what you typed?";
  return (
    <dialog
      ref={dialog}
      role="alertdialog"
      aria-label={title}
      onClose={({ currentTarget }) => onAnswer(currentTarget.returnValue === "discard")}
    >
      <div class="stack">
        <h2>{title}</h2>
        <p>It has not been saved or sent.</p>
        <footer class="row end">
          <button type="button" onClick={() => dialog.current?.close()}>
            Keep editing
          </button>
          <button type="button" class="primary danger" onClick={() => dialog.current?.close("discard")}>
            Discard
          </button>
        </footer>
      </div>
    </dialog>
  );
}

/** Guards a form's edits for as long as it is drawn. Gives the question to draw, while there is one. */
export function useLeavingWarning(
  form: RefObject<HTMLFormElement | null>,
  edits: Edits | undefined,
  draft: string | undefined,
  kept: Kept | undefined,
): VNode | null {
  const [asking, setAsking] = useState<{ answer(discard: boolean): void }>();
  useLayoutEffect(() => {
    const element = form.current;
    if (!element || !edits) return;
    const own: GuardedForm = { edits, draft, element, ask: (answer) => setAsking({ answer }) };
    guarded.add(own);
    if (draft && kept) void restoreDraft(element, kept, draft);
    return () => void guarded.delete(own);
  }, [edits, draft]);
  if (!asking) return null;
  const onAnswer = (discard: boolean): void => {
    setAsking(undefined);
    asking.answer(discard);
  };
  return <Warning onAnswer={onAnswer} />;
}

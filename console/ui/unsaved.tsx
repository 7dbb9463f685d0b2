// What has been typed into forms and not yet sent. Whatever would lose it asks first.

import type { RefObject, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Control, controlsOf } from "./faults.js";

/** In sessionStorage, with a form's `draft` after it. */
const DRAFT = "errand.draft.";

function differs(control: Control): boolean {
  if (control instanceof HTMLSelectElement) return control.value !== control.dataset.initial;
  if (control instanceof HTMLInputElement && ["checkbox", "radio"].includes(control.type)) {
    return control.checked !== control.defaultChecked;
  }
  return control.value !== control.defaultValue;
}

/** One form's edits since it was drawn, or last sent. */
export class Edits {
  readonly #touched = new Set<Control>();

  readonly note = ({ target }: Event): void => void this.#touched.add(target as Control);

  /** Only a control that was touched counts, since browsers change some text as they show it, such as its line ends. */
  controls(): Control[] {
    return [...this.#touched].filter((control) => control.isConnected && differs(control));
  }

  forget(): void {
    this.#touched.clear();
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
export function keepDrafts(): void {
  for (const { edits, draft } of unsaved()) {
    const typed = edits.controls().map(({ name, value }) => [name, value]);
    if (draft) sessionStorage.setItem(DRAFT + draft, JSON.stringify(Object.fromEntries(typed)));
  }
}

function restoreDraft(form: HTMLFormElement, draft: string): void {
  const typed: Record<string, string> = JSON.parse(sessionStorage.getItem(DRAFT + draft) ?? "{}");
  sessionStorage.removeItem(DRAFT + draft);
  for (const control of controlsOf(form).filter(({ name }) => Object.hasOwn(typed, name))) {
    control.value = typed[control.name] as string;
    for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, { bubbles: true }));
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
): VNode | null {
  const [asking, setAsking] = useState<{ answer(discard: boolean): void }>();
  useLayoutEffect(() => {
    const element = form.current;
    if (!element || !edits) return;
    const own: GuardedForm = { edits, draft, element, ask: (answer) => setAsking({ answer }) };
    guarded.add(own);
    if (draft) restoreDraft(element, draft);
    return () => void guarded.delete(own);
  }, [edits, draft]);
  if (!asking) return null;
  const onAnswer = (discard: boolean): void => {
    setAsking(undefined);
    asking.answer(discard);
  };
  return <Warning onAnswer={onAnswer} />;
}

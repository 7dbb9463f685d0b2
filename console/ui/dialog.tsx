import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useAction } from "../api/resource.js";
import { Form, type Values } from "./form.js";
import { Problem } from "./notices.js";
import { confirmLeaving } from "./unsaved.js";

interface DialogProps {
  title: string;
  /** The label of the button that does it. */
  verb: string;
  dangerous?: boolean;
  /** Without this, the dialog only tells, and has one button. */
  onSubmit?(values: Values): Promise<unknown>;
  onClose(): void;
  children: ComponentChildren;
}

/**
 * Open for as long as it is drawn. It closes itself once `onSubmit` has succeeded.
 * Until then there is no way back: leaving would not stop the request, only hide how it ended.
 */
export function Dialog({ title, verb, dangerous, onSubmit, onClose, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const action = useAction();
  const close = (): void => dialog.current?.close();
  function onEscape(event: Event): void {
    // A file picker's cancel bubbles up to here.
    if (event.target !== dialog.current) return;
    event.preventDefault();
    if (!action.busy) confirmLeaving(close, undefined, dialog.current as Element);
  }
  useLayoutEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose} onCancel={onEscape}>
      <Form action={action} onSubmit={(values) => Promise.resolve(onSubmit?.(values)).then(close)}>
        <h2>{title}</h2>
        {children}
        <Problem error={action.error} />
        <footer class="row end">
          {onSubmit && (
            <button type="button" disabled={action.busy} onClick={close}>
              Back
            </button>
          )}
          <button type="submit" class={dangerous ? "primary danger" : "primary"} aria-busy={action.busy}>
            {verb}
          </button>
        </footer>
      </Form>
    </dialog>
  );
}

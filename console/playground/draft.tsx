import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useSession } from "../shell/session.js";
import type { Control } from "../ui/faults.js";

/** Keeps what is typed into its controls under `name`, and puts it back. Nothing is kept while they are all empty. */
export function Draft({ name, children }: { name: string; children: ComponentChildren }): VNode {
  const { kept } = useSession();
  const box = useRef<HTMLDivElement>(null);
  const controls = (): Control[] => [...(box.current?.querySelectorAll<Control>("[name]") ?? [])];

  useLayoutEffect(() => {
    const typed = new Map(kept.get<[string, string][]>(name));
    for (const control of controls()) control.value = typed.get(control.name) ?? "";
  }, [kept, name]);

  function keep(): void {
    const typed = controls().flatMap(({ name, value }) => (value ? [[name, value]] : []));
    kept.set(name, typed.length > 0 ? typed : undefined);
  }

  return (
    <div ref={box} class="draft" onInput={keep}>
      {children}
    </div>
  );
}

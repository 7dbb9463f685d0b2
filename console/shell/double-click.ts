/**
 * The first click of a double click may put another button under the pointer, such as Approve in the place of Suspend.
 * The second was not meant for that one.
 */
export function guardDoubleClicks(): void {
  let first: Element | null = null;
  addEventListener(
    "click",
    (event) => {
      const button = (event.target as Element).closest("button");
      if (event.detail === 1) first = button;
      if (event.detail < 2 || !button || button === first) return;
      event.preventDefault();
      event.stopPropagation();
    },
    { capture: true },
  );
}

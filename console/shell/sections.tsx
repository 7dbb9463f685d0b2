import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { Icon, type IconName } from "../ui/icon.js";

/** As many as a phone's bar has room for, beside the button that shows the others. */
const IN_BAR = 4;

interface Section {
  address: string;
  icon: IconName;
  label: string;
}

/** The sidebar's links, which on a phone are a bar at the bottom. `current` is the address of one of them. */
export function Sections({ sections, current }: { sections: readonly Section[]; current: string }): VNode {
  const [expanded, setExpanded] = useState(false);
  const others = sections.slice(IN_BAR);
  const linkTo = ({ address, icon, label }: Section): VNode => (
    <a
      key={address}
      href={address}
      aria-current={address === current ? "page" : undefined}
      onClick={() => setExpanded(false)}
    >
      <Icon name={icon} />
      {label}
    </a>
  );
  return (
    <nav aria-label="Sections">
      {sections.slice(0, IN_BAR).map(linkTo)}
      {others.length > 0 && (
        <button type="button" class="more" aria-expanded={expanded} onClick={() => setExpanded(!expanded)}>
          <Icon name="more" />
          More
        </button>
      )}
      {others.map(linkTo)}
    </nav>
  );
}

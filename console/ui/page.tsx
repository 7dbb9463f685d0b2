import type { ComponentChildren, VNode } from "preact";
import { useEffect } from "preact/hooks";
import { lastVisit } from "../shell/visits.js";

interface PageProps {
  title: string;
  /** The view above this one. */
  up?: { address: string; label: string };
  badge?: ComponentChildren;
  lead?: ComponentChildren;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Page({ title, up, badge, lead, actions, children }: PageProps): VNode {
  useEffect(() => {
    document.title = `${title} · Errand`;
  }, [title]);
  return (
    <>
      <header class="page-head">
        {up && (
          <div class="up">
            <a href={lastVisit(up.address)} rel="up">
              {up.label}
            </a>
          </div>
        )}
        <div class="page-title row">
          <h1 class="clip">{title}</h1>
          {badge}
        </div>
        {actions && <div class="page-actions row wrap">{actions}</div>}
        {lead && <p class="lead">{lead}</p>}
      </header>
      {children}
    </>
  );
}

interface CardProps {
  title: string;
  aside?: ComponentChildren;
  /** For a table or a list, which reaches the card's edges. */
  flush?: boolean;
  children: ComponentChildren;
}

export function Card({ title, aside, flush, children }: CardProps): VNode {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2 class="clip">{title}</h2>
        {aside}
      </header>
      <div class={flush ? "flush" : "padded"}>{children}</div>
    </section>
  );
}

/** A fact with no value is left out. */
export function Facts({ facts }: { facts: Record<string, ComponentChildren> }): VNode {
  return (
    <dl class="facts">
      {Object.entries(facts)
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

interface FigureProps {
  label: string;
  value: string | undefined;
  /** What stands in the place of a value that is not known. */
  unknown?: string;
  note?: ComponentChildren;
}

export function Figure({ label, value, unknown = "–", note }: FigureProps): VNode {
  return (
    <div class="figure">
      <dt>{label}</dt>
      <dd>{value ?? <span class="unknown">{unknown}</span>}</dd>
      {note && <dd class="muted">{note}</dd>}
    </div>
  );
}

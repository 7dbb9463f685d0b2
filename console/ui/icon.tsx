import type { VNode } from "preact";

const circle = (x: number, y: number, r: number): string =>
  `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

/** Strokes on a grid of 16. */
const PATHS = {
  overview: "M3 13.5v-5M8 13.5v-11M13 13.5v-8",
  agents: "M8 1.75 13.5 4.9v6.2L8 14.25 2.5 11.1V4.9zM2.5 4.9 8 8l5.5-3.1M8 8v6.25",
  tasks: "M7.5 4.5H14M7.5 11.5H14M2 4.5l1.2 1.2L5.3 3.2M2 11.5l1.2 1.2 2.1-2.5",
  inbox: "M2 9l1.75-5.5h8.5L14 9v3a1 1 0 0 1-1 1H3a1 1 0 0 1-1-1zM2 9h3.5l1 1.75h3l1-1.75H14",
  playground:
    "M3.5 2.5h9A1.5 1.5 0 0 1 14 4v6a1.5 1.5 0 0 1-1.5 1.5H7.5l-3 2.5v-2.5h-1A1.5 1.5 0 0 1 2 10V4a1.5 1.5 0 0 1 1.5-1.5z",
  keys: `${circle(5, 11, 2.75)}M7 9l6.25-6.25M11.25 4.75l2 2`,
  credits:
    "M3 3.5h10A1.5 1.5 0 0 1 14.5 5v6a1.5 1.5 0 0 1-1.5 1.5H3A1.5 1.5 0 0 1 1.5 11V5A1.5 1.5 0 0 1 3 3.5zM1.5 6.75h13M4 10h2",
  audit:
    "M4 1.75h8a1 1 0 0 1 1 1v10.5a1 1 0 0 1-1 1H4a1 1 0 0 1-1-1V2.75a1 1 0 0 1 1-1zM5.75 5h4.5M5.75 8h4.5M5.75 11h2.5",
  person: `${circle(8, 5.25, 2.75)}M2.75 13.5a5.5 5.5 0 0 1 10.5 0`,
  search: `${circle(7, 7, 4.5)}M10.25 10.25 13.5 13.5`,
  system: "M3 2.5h10a1 1 0 0 1 1 1V10a1 1 0 0 1-1 1H3a1 1 0 0 1-1-1V3.5a1 1 0 0 1 1-1zM8 11v2.5M5 13.5h6",
  light: `${circle(8, 8, 2.75)}M8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7`,
  dark: "M13.5 9.5a5.75 5.75 0 1 1-7-7 5 5 0 0 0 7 7z",
  leave: "M6.5 2.5h-3a1 1 0 0 0-1 1v9a1 1 0 0 0 1 1h3M6.5 8H14M11 5l3 3-3 3",
  copy: "M6.5 5.5h6a1 1 0 0 1 1 1v6a1 1 0 0 1-1 1h-6a1 1 0 0 1-1-1v-6a1 1 0 0 1 1-1zM2.5 10V3.5a1 1 0 0 1 1-1H10",
  check: "M3 8.5l3.25 3.25L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  more: `${circle(3, 8, 0.6)}${circle(8, 8, 0.6)}${circle(13, 8, 0.6)}`,
  plus: "M8 3v10M3 8h10",
  file: "M9 1.75H4.5a1 1 0 0 0-1 1v10.5a1 1 0 0 0 1 1h7a1 1 0 0 0 1-1v-8zM9 1.75v3.5h3.5",
  download: "M8 2.5v8M4.75 7.5 8 10.75l3.25-3.25M3 13.5h10",
  message: "M2.5 8H13M9 4l4 4-4 4",
  status: circle(8, 8, 2.5),
  step: "M6 3.5 10.5 8 6 12.5",
  model: "M8 2l1.6 4.4L14 8l-4.4 1.6L8 14l-1.6-4.4L2 8l4.4-1.6z",
  tool: "M5.5 4.5 2 8l3.5 3.5M10.5 4.5 14 8l-3.5 3.5",
  child: "M4 2.5v5a2.5 2.5 0 0 0 2.5 2.5H13M10 7l3 3-3 3",
  recovery: "M3 8a5 5 0 1 0 1.6-3.7L3 5.8M3 2.5v3.3h3.3",
  webhook: "M4.5 11.5l7-7M5.5 4.5h6v6",
  question: "M5.5 5.5A2.5 2.5 0 1 1 9.2 7.7C8.4 8.1 8 8.7 8 9.6M8 12.75v.1",
  clock: `${circle(8, 8, 5.75)}M8 5v3.25l2 1.25`,
  pause: "M5.75 4v8M10.25 4v8",
  callback: "M11.5 4.5l-7 7M10.5 11.5h-6v-6",
  undo: "M6 3 3 6l3 3M3 6h6.5a3.5 3.5 0 0 1 0 7H7",
  label: "M2.5 2.5h5l6 6-5 5-6-6zM5.5 5.5v.1",
  log: "M3 4.5h10M3 8h10M3 11.5h6",
  state: "M2.5 3h11v4h-11zM2.5 9h11v4h-11z",
} as const;

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }): VNode {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

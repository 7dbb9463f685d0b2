import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Tone } from "../ui/notices.js";
import { Card } from "../ui/page.js";

const HOUR = 3_600_000;
const DAY = 24 * HOUR;
const TICK_STEPS = [HOUR / 4, 6 * HOUR, 2 * DAY, 7 * DAY];

const DATE = { month: "short", day: "numeric" } as const;
const CLOCK = { hour: "2-digit", minute: "2-digit" } as const;

export interface Series {
  name: string;
  tone: Tone;
  /** One for each bucket; null where nothing was measured. */
  values: readonly (number | null)[];
  /** For the whole range. */
  overall: number | null;
  /** The words for a bucket, or for the whole range, where its value alone would mislead. */
  reading?(bucket: number | undefined): string;
}

interface ChartProps {
  title: string;
  /** Bars are stacked. */
  kind: "bars" | "lines";
  starts: readonly string[];
  bucketMs: number;
  series: readonly Series[];
  format(value: number): string;
  /** Whether the values are counts, so that the scale needs no fractions. */
  whole?: boolean;
  empty: string;
}

/** The least round number at or above `peak` whose half is round too. */
function ceilingOf(peak: number, whole: boolean): number {
  const power = 10 ** Math.floor(Math.log10(peak));
  const ceiling = power * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((step) => step * power >= peak) ?? 10);
  return whole ? 2 * Math.ceil(ceiling / 2) : ceiling;
}

/** Round local times, with each one's place from 0 to 1. */
function ticksOf(first: number, span: number): { place: number; label: string }[] {
  const step = TICK_STEPS.find((step) => span / step <= 5) ?? span;
  const offset = new Date(first).getTimezoneOffset() * 60_000;
  const from = Math.ceil((first - offset) / step) * step + offset;
  return [0, 1, 2, 3, 4]
    .map((tick) => new Date(from + tick * step))
    .map((time) => ({
      place: (time.getTime() - first) / span,
      label: time.toLocaleString(undefined, step < DAY ? CLOCK : DATE),
    }))
    .filter(({ place }) => place < 0.96);
}

/** A value with no neighbour is a dot: the round end of a line with no length. */
function lineOf(values: Series["values"], ceiling: number): { line: string; dots: string } {
  const has = (index: number): boolean => (values[index] ?? null) !== null;
  const paths = { line: "", dots: "" };
  for (const [index, value] of values.entries()) {
    if (value === null) continue;
    const point = `${has(index - 1) ? "L" : "M"}${index + 0.5} ${1 - value / ceiling}h0`;
    paths[has(index - 1) || has(index + 1) ? "line" : "dots"] += point;
  }
  return paths;
}

export function Chart({ title, kind, starts, bucketMs, series, format, whole = false, empty }: ChartProps): VNode {
  const [chosen, choose] = useState<number>();
  const at = (index: number): number[] => series.map(({ values }) => values[index] ?? 0);
  const heights = starts.map((_, index) =>
    kind === "bars" ? at(index).reduce((a, b) => a + b) : Math.max(...at(index)),
  );
  const peak = Math.max(0, ...heights);
  const ceiling = peak > 0 ? ceilingOf(peak, whole) : 1;

  const blank = kind === "bars" ? peak === 0 : series.every(({ overall }) => overall === null);
  // A bucket of a whole day begins at midnight UTC, which is the day before in some places.
  const form = bucketMs >= DAY ? { ...DATE, timeZone: "UTC" } : { ...DATE, ...CLOCK };
  const when = chosen !== undefined && new Date(starts[chosen] ?? 0).toLocaleString(undefined, form);
  const readings = series.map(({ name, tone, values, overall, reading }) => {
    const value = chosen === undefined ? overall : (values[chosen] ?? null);
    return { name, tone, text: reading?.(chosen) ?? (value === null ? "–" : format(value)) };
  });

  return (
    <Card title={title} aside={<small>{when}</small>}>
      <ul class="legend">
        {readings.map(({ name, tone, text }) => (
          <li key={name} class={tone}>
            {name} <b>{text}</b>
          </li>
        ))}
      </ul>
      <div class="chart">
        <div class="scale" aria-hidden="true">
          {peak > 0 && [1, 0.5, 0].map((share) => <span key={share}>{share ? format(ceiling * share) : 0}</span>)}
        </div>
        <div
          class="plot"
          onPointerLeave={() => choose(undefined)}
          onPointerMove={({ clientX, currentTarget }) => {
            const { left, width } = currentTarget.getBoundingClientRect();
            choose(Math.max(0, Math.min(starts.length - 1, Math.floor(((clientX - left) / width) * starts.length))));
          }}
        >
          <svg viewBox={`0 0 ${starts.length} 1`} preserveAspectRatio="none" aria-hidden="true">
            {chosen !== undefined && <rect class="chosen" x={chosen} y="0" width="1" height="1" />}
            {series.map(({ name, tone, values }, layer) => {
              if (kind === "lines") {
                const { line, dots } = lineOf(values, ceiling);
                return (
                  <g key={name} class={tone}>
                    <path class="line" d={line} />
                    <path class="line dots" d={dots} />
                  </g>
                );
              }
              const bars = values.map((value, index) => {
                const below = at(index).reduce((sum, other, under) => (under < layer ? sum + other : sum), 0);
                return value
                  ? `M${index + 0.14} ${1 - below / ceiling}v${-value / ceiling}h.72v${value / ceiling}z`
                  : "";
              });
              return <path key={name} class={`bars ${tone}`} d={bars.join("")} />;
            })}
          </svg>
          {blank ? (
            <p class="muted">{empty}</p>
          ) : (
            <input
              type="range"
              max={starts.length - 1}
              value={chosen ?? starts.length - 1}
              aria-label={`${title} over time`}
              aria-valuetext={[when, ...readings.map(({ name, text }) => `${name} ${text}`)].filter(Boolean).join(", ")}
              onFocus={() => choose(starts.length - 1)}
              onInput={(event) => choose(event.currentTarget.valueAsNumber)}
              onBlur={() => choose(undefined)}
            />
          )}
        </div>
        <div class="times" aria-hidden="true">
          {ticksOf(Date.parse(starts[0] ?? ""), starts.length * bucketMs).map(({ place, label }) => (
            <span key={label} style={{ left: `${place * 100}%` }}>
              {label}
            </span>
          ))}
        </div>
      </div>
    </Card>
  );
}

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Tone } from "../ui/notices.js";
import { Card } from "../ui/page.js";

const DAY = 86_400_000;
const TIME_LABELS = 4;

interface Series {
  name: string;
  tone: Tone;
  /** One for each bucket; null where nothing was measured. */
  values: readonly (number | null)[];
  /** For the whole range. */
  overall: number | null;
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
  const ceiling = power * ([1, 2, 4, 6, 8].find((step) => step * power >= peak) ?? 10);
  return whole ? Math.max(2, ceiling) : ceiling;
}

/** A lone value becomes a dot, through the round end of a line with no length. */
function lineOf(values: Series["values"], ceiling: number): string {
  const point = (value: number, index: number): string =>
    `${(values[index - 1] ?? null) === null ? "M" : "L"}${index + 0.5} ${1 - value / ceiling}h0`;
  return values.map((value, index) => (value === null ? "" : point(value, index))).join("");
}

export function Chart({ title, kind, starts, bucketMs, series, format, whole = false, empty }: ChartProps): VNode {
  const [chosen, choose] = useState<number>();
  const at = (index: number): number[] => series.map(({ values }) => values[index] ?? 0);
  const heights = starts.map((_, index) =>
    kind === "bars" ? at(index).reduce((a, b) => a + b) : Math.max(...at(index)),
  );
  const peak = Math.max(0, ...heights);
  const ceiling = peak > 0 ? ceilingOf(peak, whole) : 1;

  const date = { month: "short", day: "numeric" } as const;
  const clock = { hour: "numeric", minute: "2-digit" } as const;
  // A bucket of a whole day begins at midnight UTC, which is the day before in some places.
  const timeZone = bucketMs >= DAY ? "UTC" : undefined;
  const timeOf = (index: number, options: Intl.DateTimeFormatOptions): string =>
    new Date(starts[index] ?? 0).toLocaleString(undefined, { ...options, timeZone });
  const marks = Array.from({ length: TIME_LABELS }, (_, mark) =>
    Math.floor(((mark + 0.5) * starts.length) / TIME_LABELS),
  );
  const when = chosen !== undefined && timeOf(chosen, timeZone ? date : { ...date, ...clock });
  const readings = series.map(({ name, tone, values, overall }) => {
    const value = chosen === undefined ? overall : (values[chosen] ?? null);
    return { name, tone, text: value === null ? "–" : format(value) };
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
              if (kind === "lines") return <path key={name} class={`line ${tone}`} d={lineOf(values, ceiling)} />;
              const bars = values.map((value, index) => {
                const below = at(index).reduce((sum, other, under) => (under < layer ? sum + other : sum), 0);
                return value
                  ? `M${index + 0.14} ${1 - below / ceiling}v${-value / ceiling}h.72v${value / ceiling}z`
                  : "";
              });
              return <path key={name} class={`bars ${tone}`} d={bars.join("")} />;
            })}
          </svg>
          {peak === 0 ? (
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
          {marks.map((index) => (
            <span key={index} style={{ left: `${((index + 0.5) / starts.length) * 100}%` }}>
              {timeOf(index, bucketMs * starts.length > 2 * DAY ? date : clock)}
            </span>
          ))}
        </div>
      </div>
    </Card>
  );
}

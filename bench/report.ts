import { randomInt } from "node:crypto";

export const figure = (value: number): string => value.toLocaleString("en", { maximumSignificantDigits: 3 });

/** One line of the table. `met` is computed from the figures beside it. */
export function report(what: string, beside: string, errand: string, aim: string = "", met?: boolean): void {
  console.log(`| ${what} | ${beside} | ${errand} | ${aim} | ${aim && (met ? "met" : "MISSED")} |`);
}

/**
 * Measures each side in turn, several times, so that a slow minute of the machine falls on all alike. The order is new in
 * each round, or work that the machine does at a fixed interval would always meet the same side.
 */
export async function inTurns<Side extends string, T>(
  rounds: number,
  sides: Record<Side, () => Promise<T>>,
): Promise<Record<Side, T[]>> {
  const results = Object.fromEntries(Object.keys(sides).map((side) => [side, [] as T[]])) as Record<Side, T[]>;
  for (let round = 0; round < rounds; round++) {
    const left = Object.keys(sides) as Side[];
    while (left.length > 0) {
      const [side] = left.splice(randomInt(left.length), 1) as [Side];
      results[side].push(await sides[side]());
    }
  }
  return results;
}

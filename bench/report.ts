export const figure = (value: number): string => value.toLocaleString("en", { maximumSignificantDigits: 3 });

/** One line of the table. `met` is computed from the figures beside it. */
export function report(what: string, beside: string, errand: string, aim: string = "", met?: boolean): void {
  console.log(`| ${what} | ${beside} | ${errand} | ${aim} | ${aim && (met ? "met" : "MISSED")} |`);
}

/** Measures each side in turn, several times, so that a slow minute of the machine falls on all alike. */
export async function inTurns<Side extends string, T>(
  rounds: number,
  sides: Record<Side, () => Promise<T>>,
): Promise<Record<Side, T[]>> {
  const results = {} as Record<Side, T[]>;
  for (let round = 0; round < rounds; round++) {
    for (const side of Object.keys(sides) as Side[]) results[side] = [...(results[side] ?? []), await sides[side]()];
  }
  return results;
}

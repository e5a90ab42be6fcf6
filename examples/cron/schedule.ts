// Reads a cron expression, as crontab(5) describes it.
import { InvalidInput } from "toolhost";

interface Field {
  name: string;
  least: number;
  most: number;
  words?: string[];
}

const fields: Field[] = [
  { name: "minute", least: 0, most: 59 },
  { name: "hour", least: 0, most: 23 },
  { name: "day of the month", least: 1, most: 31 },
  { name: "month", least: 1, most: 12, words: "jan feb mar apr may jun jul aug sep oct nov dec".split(" ") },
  { name: "day of the week", least: 0, most: 7, words: "sun mon tue wed thu fri sat".split(" ") },
];

const shorthands = new Map([
  ["@hourly", "0 * * * *"],
  ["@daily", "0 0 * * *"],
  ["@midnight", "0 0 * * *"],
  ["@weekly", "0 0 * * 0"],
  ["@monthly", "0 0 1 * *"],
  ["@yearly", "0 0 1 1 *"],
  ["@annually", "0 0 1 1 *"],
]);

export interface Schedule {
  /** Both are in order. */
  minutes: number[];
  hours: number[];
  runsOn(day: Date): boolean;
}

function parseValue(text: string, { name, least, most, words = [] }: Field): number {
  const value = words.includes(text) ? least + words.indexOf(text) : Number(text);
  if (!Number.isInteger(value) || value < least || value > most) {
    throw new InvalidInput(`the ${name} is "${text}", and must be from ${least} to ${most}`);
  }
  return value;
}

function parseField(text: string, field: Field): number[] {
  const values = new Set<number>();
  for (const part of text.split(",")) {
    const match = /^(?:\*|(\d+|[a-z]+)(?:-(\d+|[a-z]+))?)(?:\/0*([1-9]\d*))?$/.exec(part);
    if (!match) throw new InvalidInput(`the ${field.name} "${part}" is not like *, 5, 1-5, */15 or 1,3`);
    const [, from, to, step] = match;
    const first = from ? parseValue(from, field) : field.least;
    let last = from && !step ? first : field.most;
    if (to) last = to === "sun" && first > 0 ? 7 : parseValue(to, field);
    if (first > last) throw new InvalidInput(`the ${field.name} "${part}" runs backwards; write two ranges`);
    for (let value = first; value <= last; value += Number(step ?? 1)) values.add(value);
  }
  return [...values].sort((a, b) => a - b);
}

export function parseSchedule(expression: string): Schedule {
  const text = expression.trim().toLowerCase();
  const parts = (shorthands.get(text) ?? text).split(/\s+/);
  if (parts.length !== fields.length) {
    throw new InvalidInput(`a cron expression has 5 fields (${fields.map((f) => f.name).join(", ")}), not ${parts.length}`);
  }
  const [minutes, hours, dates, months, weekdays] = parts.map((part, i) => parseField(part, fields[i]));
  // When both kinds of day are restricted, cron runs on either.
  const either = !parts[2].startsWith("*") && !parts[4].startsWith("*");
  return {
    minutes,
    hours,
    runsOn(day) {
      if (!months.includes(day.getUTCMonth() + 1)) return false;
      const onDate = dates.includes(day.getUTCDate());
      const onWeekday = weekdays.includes(day.getUTCDay()) || weekdays.includes(day.getUTCDay() + 7);
      return either ? onDate || onWeekday : onDate && onWeekday;
    },
  };
}

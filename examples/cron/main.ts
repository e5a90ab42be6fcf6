// Lists the next times at which a cron expression runs.
import { InvalidInput } from "toolhost";

import { parseSchedule } from "./schedule";

interface Input {
  expression: string;
  after?: string;
  count?: number;
}

const minute = 60_000;
const day = 24 * 60 * minute;
// The longest wait is for a 29 February that falls on a given day of the week.
const longestWait = 41 * 366 * day;

function parseTime(text: string): number {
  const time = Date.parse(text);
  const date = /^(\d{4}-\d\d-\d\d)(T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?$/.exec(text)?.[1];
  // Date.parse would take 30 February for a day in March.
  if (!date || Number.isNaN(time) || !new Date(date).toISOString().startsWith(date)) {
    throw new InvalidInput(`after is "${text}", which is not a time like 2030-01-31T09:00:00Z`);
  }
  return time;
}

export default function nextRuns({ expression, after, count = 5 }: Input): { runs: string[] } {
  const { minutes, hours, runsOn } = parseSchedule(expression);
  let latest = after === undefined ? Date.now() : parseTime(after);
  const runs: string[] = [];
  for (let midnight = Math.floor(latest / day) * day; midnight < latest + longestWait; midnight += day) {
    if (!runsOn(new Date(midnight))) continue;
    for (const time of hours.flatMap((h) => minutes.map((m) => midnight + (h * 60 + m) * minute))) {
      if (time <= latest) continue;
      latest = time;
      if (runs.push(new Date(time).toISOString().replace(".000", "")) === count) return { runs };
    }
  }
  throw new InvalidInput(`"${expression}" never runs, as none of its months has that day`);
}

/* Durations as users write them: text with a unit, or milliseconds where the name says so. */
import { type Check, MAX_COUNT, wrongType } from "./checks.js";

/** Text with a unit, such as "30 s", "1 day" or "1h 30min". */
export type Duration = string;

/** A number of milliseconds, or text with a unit. */
export type Milliseconds = number | Duration;

const DAY_MS = 86_400_000;

/** The units of a Postgres interval.  Months and years have the length of their epoch. */
const UNITS: [spellings: RegExp, ms: number][] = [
  [/^(us|usecs?|microseconds?)$/, 0.001],
  [/^(ms|msecs?|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
  [/^(d|days?)$/, DAY_MS],
  [/^(w|weeks?)$/, 7 * DAY_MS],
  [/^(mons?|months?)$/, 30 * DAY_MS],
  [/^(y|yrs?|years?)$/, 365.25 * DAY_MS],
];

/** The parts of a duration, each as a number and a unit. */
function split(text: string): { parts: string[]; ms: number } {
  const parts: string[] = [];
  let ms = 0;
  const rest = text
    .toLowerCase()
    .replace(/(?<!\d)(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)\s*$/, "$1 h $2 min $3 s")
    .replace(/\s*(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)/gy, (_, count, unit) => {
      parts.push(`${Number(count)} ${unit}`);
      ms += count * (UNITS.find(([spellings]) => spellings.test(unit))?.[1] ?? Number.NaN);
      return "";
    });
  return { parts, ms: parts.length > 0 && rest.trim() === "" ? ms : Number.NaN };
}

/** The milliseconds in a text with a unit, or NaN. */
export function millisecondsOf(text: string): number {
  return split(text).ms;
}

/** Check for text with a unit, and spell it so that Postgres reads it as an interval. */
export const checkInterval: Check<string> = (value, name) => {
  if (typeof value === "number" && value >= 0 && Number.isFinite(value)) {
    throw new TypeError(`${name} needs a unit: write "${value} s" or "${value} ms"`);
  }
  const wanted = 'text with a unit, such as "30 s" or "1 day"';
  if (typeof value !== "string") throw wrongType(name, wanted, value);
  const { parts, ms } = split(value);
  if (!Number.isNaN(ms)) return parts.join(" ");
  throw new RangeError(`${name} must be ${wanted}, not ${JSON.stringify(value)}`);
};

/** Check for a number of milliseconds or text with a unit, and round it up to milliseconds. */
export function checkMs(least: number, most = MAX_COUNT): Check<number> {
  return (value, name) => {
    const isNumber = typeof value === "number" && !Number.isNaN(value);
    const ms = isNumber ? value : millisecondsOf(checkInterval(value, name));
    if (ms >= 0 && Math.ceil(ms) >= least && ms <= most) return Math.ceil(ms);
    throw new RangeError(`${name} must be from ${least} to ${most} ms, not ${ms} ms`);
  };
}

/** Check a delay that the server keeps, and that therefore may be longer than a timer's. */
export const checkDelayMs = checkMs(0, 1000 * 365 * DAY_MS);

/** Write milliseconds in the largest unit that they are a whole number of. */
export function durationOf(ms: number): Duration {
  if (ms % DAY_MS === 0) return ms === DAY_MS ? "1 day" : `${ms / DAY_MS} days`;
  const unit = ["h", "min", "s"].find((name) => ms % millisecondsOf(`1 ${name}`) === 0) ?? "ms";
  return `${ms / millisecondsOf(`1 ${unit}`)} ${unit}`;
}

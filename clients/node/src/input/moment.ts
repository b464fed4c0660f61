/* Moments as users write them: a Date, or ISO 8601 text that says which time zone it means. */
import { types } from "node:util";
import { type Check, wrongType } from "./checks.js";

const ISO_8601 =
  /^(\d{4}-\d\d-\d\d)[T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)? ?(Z|[+-](0\d|1[0-5])(:?[0-5]\d)?)$/i;

/** Date takes February 30 for a day in March. */
function isRealDay(day: string): boolean {
  return new Date(day).toJSON()?.startsWith(day) ?? false;
}

/** Check for a moment, and spell it so that Postgres reads it alike in any session. */
export const checkMoment: Check<string> = (value, name) => {
  const wanted = 'a Date, or text with a time zone such as "2030-01-02T03:04:05Z"';
  if (!types.isDate(value) && typeof value !== "string") throw wrongType(name, wanted, value);
  const text = types.isDate(value) ? (value.toJSON() ?? "Invalid Date") : value.trim();
  const [, day] = text.match(ISO_8601) ?? [];
  if (day && isRealDay(day)) return text;
  throw new RangeError(`${name} must be ${wanted}, not ${JSON.stringify(text)}`);
};

/*
 * Checks of arguments and options, made before anything is sent.
 *
 * A value of the wrong type is a TypeError, and a count out of range is a
 * RangeError.  A value that the server would refuse gets the server's SQLSTATE,
 * since such values often come from the application's own users.
 */
import { PermanentError } from "../errors.js";

/** Return a value in the form that the package uses, or throw an error with its name. */
export type Check<T> = ((value: unknown, name: string) => T) & { seesNull?: boolean };

export type Checked<S extends Record<string, Check<unknown>>> = {
  [K in keyof S]?: ReturnType<S[K]>;
};

/** Node's timers overflow a little above this many milliseconds. */
export const MAX_COUNT = 2e9;

/** Name a value's type for a message.  Its content might be a secret. */
export function typeOf(value: unknown): string {
  if (value === null || value === undefined || Number.isNaN(value)) return String(value);
  const name = typeof value === "object" ? value.constructor?.name || "Object" : typeof value;
  return `${/^[aeio]/i.test(name) ? "an" : "a"} ${name}`;
}

export function wrongType(name: string, wanted: string, value: unknown): TypeError {
  return new TypeError(`${name} must be ${wanted}, not ${typeOf(value)}`);
}

/** Whether this is an object literal, also one from another realm, as under Jest. */
export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || !prototype || !Object.getPrototypeOf(prototype);
}

const NO_OPTIONS = Object.freeze({});

/** Check a call's options, each by its entry in checks.  Null and undefined mean absent. */
export function checkOptions<S extends Record<string, Check<unknown>>>(
  call: string,
  given: unknown,
  checks: S,
): Checked<S> {
  if (given === undefined || given === null) return NO_OPTIONS;
  if (!isPlainObject(given)) {
    const hint = "tx" in checks ? "; a transaction goes in { tx }" : "";
    const { message } = wrongType(`the options of ${call}`, "a plain object", given);
    throw new TypeError(message + hint);
  }
  const checked: Record<string, unknown> = {};
  for (const name in given) {
    if (!Object.hasOwn(checks, name)) {
      const known = Object.keys(checks).join(", ") || "none";
      throw new TypeError(`${call} has no option ${JSON.stringify(name)}; it takes ${known}`);
    }
    const value = given[name];
    if (value === undefined || (value === null && !checks[name].seesNull)) continue;
    checked[name] = checks[name](value, name);
  }
  return checked as Checked<S>;
}

/** For a limit that is always in force, where null would be meant as "no limit". */
export function notNull<T>(check: Check<T>): Check<T> {
  return Object.assign((value: unknown, name: string) => check(value, name), { seesNull: true });
}

export function isStorable(text: string): boolean {
  return !/[\0\p{Surrogate}]/u.test(text);
}

export const checkString: Check<string> = (value, name) => {
  if (typeof value !== "string") throw wrongType(name, "a string", value);
  return value;
};

/** Check for a string that Postgres text can hold. */
export const checkText: Check<string> = (value, name) => {
  if (isStorable(checkString(value, name))) return value as string;
  throw new PermanentError("22021", `${name} holds a NUL or half a surrogate pair`);
};

export const checkName = (stream: unknown): string => checkText(stream, "the name");

export const checkBoolean: Check<boolean> = (value, name) => {
  if (typeof value !== "boolean") throw wrongType(name, "true or false", value);
  return value;
};

export function checkCount(least: number, most = MAX_COUNT): Check<number> {
  return (value, name) => {
    if (typeof value !== "number") throw wrongType(name, "a number", value);
    if (Number.isInteger(value) && value >= least && value <= most) return value;
    throw new RangeError(`${name} must be a whole number from ${least} to ${most}, not ${value}`);
  };
}

/** Drivers return a bigint column as a string or a bigint, so those are taken too. */
function checkBigint(least: number): Check<number> {
  return (value, name) => {
    const digits = typeof value === "string" && /^-?\d+$/.test(value);
    if (!digits && typeof value !== "number" && typeof value !== "bigint") {
      throw wrongType(name, "a whole number", value);
    }
    if (Number.isSafeInteger(Number(value)) && Number(value) >= least) return Number(value);
    throw new PermanentError("22023", `${name} must be a whole number from ${least} to 2^53`);
  };
}

export const checkSeq = checkBigint(0);
export const checkStreamId = checkBigint(1);

export const checkSignal: Check<AbortSignal> = (value, name) => {
  if (!Object(value).throwIfAborted) throw wrongType(name, "an AbortSignal", value);
  return value as AbortSignal;
};

/** Whether this is a generator or a generator function, async or not. */
export function isGenerator(value: unknown): boolean {
  return /Generator/.test(Object(value)[Symbol.toStringTag]);
}

// biome-ignore lint/suspicious/noExplicitAny: the caller knows what the function takes.
export const checkFunction: Check<(...args: any[]) => unknown> = (value, name) => {
  if (typeof value !== "function") throw wrongType(name, "a function", value);
  if (isGenerator(value)) throw notRun(name);
  return value as () => unknown;
};

export function notRun(name: string): TypeError {
  return new TypeError(`${name} must not be a generator, since calling one runs none of its code`);
}

/* The values and patterns of the scenarios, as clients/scenarios/README.md describes them. */
import { isDeepStrictEqual } from "node:util";
import pg from "pg";

const NATIVE = {
  set: () => new Set(["a"]),
  map: () => new Map([["a", 1]]),
  promise: () => Promise.resolve("a"),
  function: () => () => {},
  generator: () => function* () {},
  asyncGenerator: () => async function* () {},
  nan: () => Number.NaN,
  infinity: () => Infinity,
  object: () => new Blob(["a"]),
  date: () => new Date("2024-01-02T03:04:05Z"),
  pool: () => new pg.Pool(),
  cycle() {
    const list = [];
    list.push(list);
    return list;
  },
};

const isLiteral = (value) => value?.constructor === Object;

/** Fill in a value's variables, for which lookUp is given the name, and its $-forms. */
export function expand(value, lookUp) {
  const inner = (part) => expand(part, lookUp);
  const follow = (path) => {
    const [name, ...fields] = path.split(".");
    return fields.reduce((found, field) => found[field], lookUp(name));
  };
  if (typeof value === "string") {
    if (/^\$[a-z][\w.]*$/i.test(value)) return follow(value.slice(1));
    return value.replace(/\$\{([\w.]+)\}/g, (_, path) => follow(path));
  }
  if (Array.isArray(value)) return value.map(inner);
  if (!isLiteral(value)) return value;
  if ("$bytes" in value) return Buffer.from(inner(value.$bytes), "hex");
  if ("$native" in value) return NATIVE[inner(value.$native)]();
  if ("$repeat" in value) {
    const [unit, times] = inner(value.$repeat);
    return Array.isArray(unit) ? Array(times).fill(unit).flat() : unit.repeat(times);
  }
  return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, inner(part)]));
}

function matchesUnordered(list, patterns) {
  const left = [...list];
  const found = patterns.every((pattern) => {
    const index = left.findIndex((item) => matches(item, pattern));
    return index >= 0 && left.splice(index, 1);
  });
  return found && left.length === 0;
}

const OPERATORS = {
  $match: (value, regex) => typeof value === "string" && new RegExp(regex).test(value),
  $min: (value, least) => typeof value === "number" && value >= least,
  $max: (value, most) => typeof value === "number" && value <= most,
  $length: (value, pattern) => value?.length !== undefined && matches(value.length, pattern),
  $all: (value, pattern) => Array.isArray(value) && value.every((item) => matches(item, pattern)),
  $unordered: (value, patterns) => Array.isArray(value) && matchesUnordered(value, patterns),
  $not: (value, pattern) => !matches(value, pattern),
};

export function matches(value, pattern) {
  if (Array.isArray(pattern)) {
    const sameLength = Array.isArray(value) && value.length === pattern.length;
    return sameLength && pattern.every((part, index) => matches(value[index], part));
  }
  if (!isLiteral(pattern)) return isDeepStrictEqual(value ?? null, pattern);
  return Object.entries(pattern).every(([key, part]) => {
    if (key.startsWith("$")) return OPERATORS[key](value, part);
    if (value === null || value === undefined) return false;
    return matches(key === "class" ? value.constructor.name : value[key], part);
  });
}

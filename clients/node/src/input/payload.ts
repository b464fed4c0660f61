/* Turns a caller's value into what is stored, and refuses what JSON would lose a part of. */
import { types } from "node:util";
import { PermanentError } from "../errors.js";
import { type Check, checkText, isPlainObject, typeOf } from "./checks.js";

export type Payload = string | Buffer;

/** A string stays text, binary data is copied as bytes, and anything else becomes JSON. */
export function payloadOf(data: unknown): Payload {
  if (typeof data === "string") return checkText(data, "the text");
  if (data === null || data === undefined) throw new PermanentError("22004", "there is no data");
  if (ArrayBuffer.isView(data)) {
    return Buffer.from(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
  }
  if (types.isAnyArrayBuffer(data)) return Buffer.from(new Uint8Array(data));
  return checkJson(data, "data");
}

/** Return a value's JSON. */
export const checkJson: Check<string> = (value, name) => {
  // This comes first because it throws a TypeError for a cycle, which findLoss would follow.
  const json = JSON.stringify(value);
  const loss = findLoss(value, "");
  if (loss) {
    const found = loss.value === Infinity || loss.value === -Infinity ? loss.value : undefined;
    const what = found ?? typeOf(loss.value);
    throw new TypeError(`${name}${loss.path} is ${what}, which JSON cannot hold; convert it first`);
  }
  return json;
};

/** Find a value, at any depth, that JSON.stringify would drop, empty or turn into null. */
function findLoss(given: unknown, key: string): { value: unknown; path: string } | undefined {
  if (typeof given === "string" || typeof given === "boolean") return undefined;
  if (given === null || given === undefined || Number.isFinite(given)) return undefined;
  if (typeof given !== "object" || ArrayBuffer.isView(given)) return { value: given, path: "" };
  if ("toJSON" in given && typeof given.toJSON === "function") {
    const json = given.toJSON(key);
    // An invalid Date gives null.
    if (json === undefined || (json === null && types.isDate(given))) {
      return { value: given, path: "" };
    }
    return json === given ? undefined : findLoss(json, key);
  }
  const isArray = Array.isArray(given);
  if (!isArray && !isPlainObject(given) && hidesContent(given)) return { value: given, path: "" };
  for (const name of Object.keys(given)) {
    const loss = findLoss((given as Record<string, unknown>)[name], name);
    if (loss) return { value: loss.value, path: (isArray ? `[${name}]` : `.${name}`) + loss.path };
  }
  return undefined;
}

/** Whether an instance of a class keeps its content elsewhere than in enumerable fields. */
function hidesContent(instance: object): boolean {
  if (Symbol.iterator in instance || Symbol.asyncIterator in instance) return true;
  if ("then" in instance || types.isNativeError(instance)) return true;
  if (Object.keys(instance).length > 0) return false;
  const members = Object.getOwnPropertyDescriptors(Object.getPrototypeOf(instance));
  const builtIn = Object.prototype.toString.call(instance) !== "[object Object]";
  return builtIn || Object.values(members).some((member) => member.get);
}

/* One follower's place under a prefix.  Its "after" is a feed_seq, and 0 is the start. */
import { type ErrorFields, explainMissingFeed, StreamError } from "../errors.js";
import { checkOptions, checkString, checkText, isPlainObject, notNull } from "../input/checks.js";
import { Cursor, checkStart } from "./cursor.js";
import { type EntryRow, type FeedEntry, feedEntryOf, feedSeqOf } from "./entry.js";

/** All streams whose names start with this.  A feed has to cover it. */
export interface Prefix {
  prefix: string;
}

/** After this feedSeq; null for whatever is kept; or what comes from now on. */
export type PrefixStart = number | null | "now";

/** Give the prefix of a call's first argument, or undefined if that is no { prefix }. */
export function prefixOf(target: unknown): string | undefined {
  if (!isPlainObject(target)) return undefined;
  const { prefix } = checkOptions("a prefix", target, { prefix: notNull(checkString) });
  return checkString(prefix, "prefix");
}

/** Refuse the first of these options that is set. */
export function refuseForPrefix(options: Record<string, unknown>): void {
  const name = Object.keys(options).find((key) => options[key]);
  if (name) throw new TypeError(`${name} is for one stream, and not for a prefix`);
}

export class PrefixCursor extends Cursor {
  /** For a follower from the start, the head that it first saw; else 0. */
  firstHead: number;
  /** Whether the last read found nothing, and the cursor has not moved since. */
  quiet = false;
  /** Whether the last read found nothing because the feed is still numbering its history. */
  awaitsHistory = false;

  /** Make a cursor from a user's arguments. */
  static from(prefix: string, given: unknown): PrefixCursor {
    const start = checkStart(given, "the start") ?? 0;
    if (typeof start === "object") refuseForPrefix(start);
    const after = typeof start === "object" ? null : start;
    return new PrefixCursor(checkText(prefix, "the prefix"), after);
  }

  /** A null stands for "now". */
  constructor(prefix: string, after: number | null, firstHead = 0) {
    super(prefix, after);
    this.firstHead = firstHead;
    this.checked = Boolean(after) && !firstHead;
  }

  override get skipsRemoved(): boolean {
    return this.after !== null && this.after < this.firstHead;
  }

  /** A wait has no skip_removed, so from a cursor that the feed has forgotten it would never sleep. */
  override get waitsAfter(): number | null {
    return this.awaitsHistory ? this.after : Math.max(this.after ?? 0, this.firstHead);
  }

  override sharesPlace(other: this): boolean {
    return this.after === other.after && (!this.skipsRemoved || this.firstHead === other.firstHead);
  }

  /** The argument of stream_feed_head at a check.  A first head from a browser is only tried. */
  get headAfter(): number | null {
    return this.checked ? this.after : this.firstHead || null;
  }

  /** Take what stream_feed_head has given. */
  takeHead(head: number): void {
    if (this.checked || this.after === null) this.after = head;
    else this.firstHead ||= head;
    this.checked = true;
    this.quiet = false;
  }

  override entryOf(row: EntryRow): FeedEntry {
    return feedEntryOf(row);
  }

  override endsWith(): boolean {
    return false;
  }

  protected override placeOf(row: EntryRow): number {
    return feedSeqOf(row);
  }

  protected override noteFirst(): void {
    this.awaitsHistory = false;
    this.quiet = false;
  }

  override errorOf(cause: ErrorFields): StreamError {
    return new StreamError(this.name, explainMissingFeed(cause), "follow prefix");
  }
}

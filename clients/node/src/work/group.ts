/* The SQL of one group. */
import pg from "pg";
import { type Database, waitSql } from "../database/database.js";
import type { Statement } from "../database/tx.js";
import { PermanentError } from "../errors.js";
import { ENTRY_COLUMNS, type Entry, type EntryRow, entryOf } from "../read/entry.js";
import { SETTINGS_SQL } from "./limits.js";

export interface GroupSettings {
  /** The streams whose names start with this.  Needed unless the group exists. */
  prefix?: string;
  /** For a new group: whether to take entries older than it.  Default: true. */
  fromStart?: boolean;
  /** Failures until an entry is given up; 0 for no limit. */
  maxAttempts?: number;
  /** The stream for entries that are given up; "" to park their streams instead. */
  deadLetters?: string;
}

export interface ClaimedEntry extends Entry {
  /** 1 plus the entry's counted failures. */
  attempt: number;
  /** An earlier claim of it expired, so it may be what killed that worker. */
  suspect: boolean;
}

export interface Claimed {
  id: string;
  entries: ClaimedEntry[];
  /** When the claim was asked for, which is no later than the start of its lease. */
  askedAt: number;
  /** The session's settings, for a handler's transaction on the same connection. */
  settings: string;
}

export interface CountedFailure {
  error: string;
  retryInMs: number | undefined;
  giveUp: boolean;
}

const quote = pg.escapeLiteral;

export class Group {
  readonly name: string;
  #database: Database;
  #schema: string;

  constructor(database: Database, schema: string, name: string) {
    this.#database = database;
    this.#schema = schema;
    this.name = name;
  }

  /** Create or configure the group.  If nothing differs, the consume grant is enough. */
  async ensure(client: pg.ClientBase, settings: GroupSettings): Promise<void> {
    const { prefix, fromStart = true, maxAttempts, deadLetters } = settings;
    const call = (text: string, ...values: unknown[]) =>
      this.#database.transaction(client, () =>
        this.#database.query(client, text, [this.name, ...values]),
      );
    // The view stream_groups would also count the backlog, which takes long for a large one.
    const look = () =>
      call(`SELECT prefix, coalesce(max_attempts, 0), coalesce(dead_letters, '')
              FROM ${this.#schema}.stream_get_groups() WHERE group_name = $1`);
    let [row] = await look();
    if (!row) {
      if (prefix === undefined)
        throw new PermanentError("42704", "it does not exist, so give a prefix");
      const create = `SELECT ${this.#schema}.stream_create_group($1, $2, $3, $4, $5)`;
      const [[made]] = await call(
        create,
        prefix,
        fromStart,
        maxAttempts || null,
        deadLetters || null,
      );
      if (made === "t") return;
      [row] = await look();
      if (!row) {
        throw new PermanentError("42501", "it exists, over streams that this role may not consume");
      }
    }
    if (prefix !== undefined && prefix !== row[0]) {
      throw new PermanentError("22023", `its prefix is ${quote(row[0])}, not ${quote(prefix)}`);
    }
    const attempts = maxAttempts === Number(row[1]) ? undefined : maxAttempts;
    const letters = deadLetters === row[2] ? undefined : deadLetters;
    if (attempts !== undefined || letters !== undefined) {
      await call(`SELECT ${this.#schema}.stream_configure_group($1, $2, $3)`, attempts, letters);
    }
  }

  /**
   * Claim up to so many entries, of up to so many streams.  A pooler would not keep a
   * setting of the isolation level, so it shares the round trip, which rules out parameters.
   */
  async claim(
    client: pg.ClientBase,
    entries: number,
    streams: number | null,
    leaseMs: number,
  ): Promise<Claimed | undefined> {
    const askedAt = performance.now();
    const [[settings], ...rows] = await this.#database.query<EntryRow>(
      client,
      `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ${SETTINGS_SQL};
       SELECT ${ENTRY_COLUMNS}, claim, attempt, suspect FROM
         ${this.#schema}.stream_claim(${quote(this.name)}, ${entries}, '${leaseMs} ms', ${streams})`,
    );
    if (rows.length === 0) return undefined;
    const claimedOf = (row: EntryRow): ClaimedEntry =>
      Object.assign(entryOf(row), { attempt: Number(row[8]), suspect: row[9] === "t" });
    return { id: rows[0][7], entries: rows.map(claimedOf), askedAt, settings };
  }

  async wait(client: pg.ClientBase, ms: number): Promise<void> {
    const call = `CALL ${this.#schema}.stream_wait_group($1, ${waitSql("$2")})`;
    await this.#database.query(
      client,
      call,
      [this.name, `${ms} ms`],
      ms + this.#database.timeoutMs,
    );
  }

  /** The expression that acknowledges a stream up to an entry, or else all that is left. */
  ack(claim: string, through?: Entry): Statement {
    return {
      text: `${this.#schema}.stream_ack($1::text::uuid, $2::text, $3::text::int8)`,
      values: through ? [claim, through.stream, String(through.seq)] : [claim, null, null],
    };
  }

  /** Count a failure.  If the database's encoding cannot hold its text, that is escaped. */
  async fail(client: pg.ClientBase, claim: string, entry: Entry, failure: CountedFailure) {
    const { retryInMs, giveUp } = failure;
    const retryIn = retryInMs === undefined ? null : `${retryInMs} ms`;
    const call = `SELECT ${this.#schema}.stream_fail($1, $2, $3, $4, $5, $6)`;
    const fail = (error: string) =>
      this.#database.query(client, call, [claim, entry.stream, entry.seq, error, retryIn, giveUp]);
    const error = failure.error.slice(0, 2000).replaceAll("\0", "\\0");
    await fail(error).catch((refusal) => {
      if (refusal.code !== "22P05") throw refusal;
      const hex = (character: string) => character.charCodeAt(0).toString(16).padStart(4, "0");
      return fail(error.replace(/[\x80-\uffff]/g, (character) => `\\u${hex(character)}`));
    });
  }

  async pause(client: pg.ClientBase, ms: number): Promise<void> {
    const call = `SELECT ${this.#schema}.stream_pause_group($1, $2)`;
    await this.#database.transaction(client, () =>
      this.#database.query(client, call, [this.name, `${ms} ms`]),
    );
  }

  async release(client: pg.ClientBase, claim: string, retryInMs: number): Promise<void> {
    const call = `SELECT ${this.#schema}.stream_release($1, $2)`;
    await this.#database.query(client, call, [claim, `${retryInMs} ms`]);
  }

  async extend(client: pg.ClientBase, claim: string, leaseMs: number, timeoutMs?: number) {
    const call = `SELECT ${this.#schema}.stream_extend($1, $2)`;
    await this.#database.query(client, call, [claim, `${leaseMs} ms`], timeoutMs);
  }
}

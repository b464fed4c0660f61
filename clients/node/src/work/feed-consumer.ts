/* The SQL of one consumer of a feed. */
import type pg from "pg";
import { type Database, waitSql } from "../database/database.js";
import type { Statement } from "../database/tx.js";
import { sqlstateOf } from "../errors.js";
import { type EntryRow, FEED_COLUMNS, type FeedEntry, feedEntryOf } from "../read/entry.js";
import type { Select } from "./context.js";

export class FeedConsumer {
  #database: Database;
  #schema: string;
  /** The name and the prefix, which are the first two parameters of every statement. */
  #key: [string, string];

  constructor(database: Database, schema: string, name: string, prefix: string) {
    this.#database = database;
    this.#schema = schema;
    this.#key = [name, prefix];
  }

  #claimSql(entries: number): string {
    return `${this.#schema}.stream_claim_feed($1::text, $2::text, ${entries})`;
  }

  /** Run a statement in READ COMMITTED, where a claim cannot meet a serialization failure. */
  #query(client: pg.ClientBase, text: string, values: string[] = this.#key) {
    return this.#database.transaction(client, () => this.#database.query(client, text, values));
  }

  /**
   * Create the consumer if it is missing, which a claim does.  For a new one, this gives
   * the head before its creation, if the role may read that.  Otherwise it gives 0.
   */
  async ensure(client: pg.ClientBase): Promise<number> {
    const [[head]] = await this.#query(
      client,
      `SELECT CASE WHEN NOT EXISTS (SELECT FROM ${this.#schema}.stream_feed_consumers
                                     WHERE consumer = $1 AND prefix = $2)
                   THEN ${this.#schema}.stream_feed_head($2) END`,
    ).catch((error) => {
      if (sqlstateOf(error) !== "42501") throw error;
      return [[0]];
    });
    await this.#query(client, `SELECT FROM ${this.#claimSql(1)}`);
    return Number(head);
  }

  /** Lock the checkpoint until the end of the transaction, and give the entries behind it. */
  async claim(select: Select, entries: number): Promise<FeedEntry[]> {
    const from = { text: this.#claimSql(entries), values: this.#key };
    return (await select<EntryRow>(FEED_COLUMNS, from)).map(feedEntryOf);
  }

  /** The expression that moves the checkpoint. */
  seek(feedSeq: number): Statement {
    return {
      text: `${this.#schema}.stream_seek_feed($1::text, $2::text, $3::text::int8)`,
      values: [...this.#key, String(feedSeq)],
    };
  }

  /**
   * Whether all that can be read has been applied.  A claim is also empty while the feed
   * numbers its history, and while another process holds the checkpoint.  In that last
   * case the claim has locked no row, so its transaction has no id.
   */
  async isCaughtUp(client: pg.ClientBase): Promise<boolean> {
    const [[caughtUp]] = await this.#query(
      client,
      `SELECT count(*) = 0 AND pg_current_xact_id_if_assigned() IS NOT NULL AND NOT EXISTS (
                SELECT FROM ${this.#schema}.stream_feeds WHERE building AND starts_with($2, prefix))
         FROM ${this.#claimSql(1)}`,
    );
    return caughtUp === "t";
  }

  /** Wait until a claim would give entries.  Returns false if the time has run out first. */
  async wait(client: pg.ClientBase, ms: number): Promise<boolean> {
    const call = `CALL ${this.#schema}.stream_wait_feed(ARRAY[$2], NULL, ${waitSql("$3")}, $1)`;
    const timeoutMs = ms + this.#database.timeoutMs;
    const values = [...this.#key, `${ms} ms`];
    const [[ready]] = await this.#database.query(client, call, values, timeoutMs);
    return ready !== "{}";
  }
}

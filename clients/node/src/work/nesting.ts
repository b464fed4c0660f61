/*
 * Turns the BEGIN, COMMIT and ROLLBACK that a handler sends into savepoints.
 *
 * A library that is given the handler's connection, as in drizzle(tx).transaction(),
 * does not know that a transaction is open.  Its COMMIT would commit the handler's
 * effects without the acknowledgement, and so once for each retry.
 */

export const ENDED_BY_HANDLER = "the handler ended tx itself";

const SAVEPOINT = "pg_streams_nested";

/** Spares the splitting of any text in which no statement can start with such a word. */
const MAY_CONTROL = /(?:^|[;\n]|\*\/)[ \t\r]*(?:begin|start|commit|end|rollback|abort|prepare)\b/i;

const COMMENT = String.raw`--[^\n]*|/\*.*?\*/`;
const QUOTED = String.raw`\be'(?:\\.|''|[^'\\])*'|'[^']*'|"[^"]*"|(?<!\w)(\$(?:[a-z_]\w*)?\$).*?\1`;
/** The body of a function, whose END ends no transaction. */
const ATOMIC_BODY = String.raw`\bbegin\s+atomic\b.*?;\s*end\b`;
const TOKEN = new RegExp(`${COMMENT}|${QUOTED}|${ATOMIC_BODY}|;`, "gis");

const BEGIN = /^(?:begin|start)(?: work| transaction)?\b(.*)$/;
const END = /^(commit|end|rollback|abort)(?: work| transaction)?( and chain| and no chain)?$/;
const PREPARE = "prepare transaction ";
const ISOLATION = /isolation level (?:serializable|repeatable read|read (?:un)?committed)/;

/** Split a text at the semicolons that end its statements. */
function statementsOf(sql: string): string[] {
  const ends = [...sql.matchAll(TOKEN)].filter(([token]) => token === ";").map((m) => m.index);
  return [-1, ...ends].map((start, index) => sql.slice(start + 1, ends[index]));
}

/** A statement without its comments, in lower case and with single spaces. */
function wordsOf(statement: string): string {
  const bare = statement.replace(new RegExp(COMMENT, "gs"), " ");
  return bare.trim().replace(/\s+/g, " ").toLowerCase();
}

/** Whether a text has a statement that would end a transaction. */
export function endsTransaction(sql: string): boolean {
  const ends = (words: string) => END.test(words) || words.startsWith(PREPARE);
  return MAY_CONTROL.test(sql) && statementsOf(sql).map(wordsOf).some(ends);
}

export class Nesting {
  /** The number of nested transactions that are open. */
  #depth = 0;

  /** Return the text to send in place of this one.  Throws if it would end the transaction. */
  translate(sql: string): string {
    if (!MAY_CONTROL.test(sql)) return sql;
    return statementsOf(sql)
      .map((statement) => this.#translateOne(statement))
      .join(";");
  }

  #translateOne(statement: string): string {
    const words = wordsOf(statement);
    const [begin, modes] = words.match(BEGIN) ?? [];
    if (begin) {
      this.#depth++;
      // The server refuses a level that it can no longer give, and any in a savepoint.
      const [level] = modes.match(ISOLATION) ?? [];
      const before = level ? `SET TRANSACTION ${level}; ` : "";
      const after = modes.includes("read only") ? "; SET TRANSACTION READ ONLY" : "";
      return `${before}SAVEPOINT ${SAVEPOINT}${after}`;
    }
    const [end, verb, chain] = words.match(END) ?? [];
    if (!end && !words.startsWith(PREPARE)) return statement;
    if (!end || this.#depth === 0) throw new Error(ENDED_BY_HANDLER);
    const undo = /rollback|abort/.test(verb) ? `ROLLBACK TO ${SAVEPOINT}; ` : "";
    if (chain === " and chain") return `${undo}RELEASE ${SAVEPOINT}; SAVEPOINT ${SAVEPOINT}`;
    this.#depth--;
    return `${undo}RELEASE ${SAVEPOINT}`;
  }
}

/*
 * tail.c
 *		"pg_streams tail": print the last entries of a stream or a feed, and follow it.
 *
 * It takes the head, searches back for the cursor that has the wanted number of
 * entries up to there, and reads forward a page at a time.  So memory does not
 * grow with -n, and no entry falls between the last ones and those that follow.
 * It waits in SQL, which works through a pooler and on a standby.
 */
#include <inttypes.h>
#include <unistd.h>

#include "commands.h"
#include "database.h"

#define PAGE_ROWS 1000

/* As a cursor: before the oldest entry kept.  As a stream_id: not known yet. */
#define NONE (-1)

/* The columns of a page.  One that is only counted has the first two. */
enum
{
	COLUMN_CURSOR,
	COLUMN_KIND, /* a feed's kinds, or "end" */
	COLUMN_TEXT, /* the payload, or the end status */
	COLUMN_STREAM,
	COLUMN_STREAM_ID,
};

/*
 * The SQL for a stream or for a feed.  In each, "a" is one row of the arguments:
 * name, after, stream_id, max_entries and is_live.
 */
typedef struct Source
{
	const char *bounds;	  /* gives the head, the lowest cursor and the stream_id; no row if missing */
	const char *position; /* a row's cursor and kind */
	const char *rows;	  /* the function that reads */
	const char *wait;
	int wait_parameters; /* how many of the first arguments that takes as $1 and so on */
} Source;

#define ARGUMENTS "(SELECT $1::text, $2::bigint, $3::bigint, $4::bigint, $5::boolean) a (name, after, stream_id, max_entries, is_live)"

static const Source stream_source = {
	.bounds = "@extschema@.stream_head(a.name), coalesce(i.first_seq - 1, i.last_seq), i.stream_id"
			  " FROM " ARGUMENTS ", @extschema@.stream_info(a.name) i",
	.position = "r.seq, CASE WHEN r.end_status IS NULL THEN 'entry' ELSE 'end' END",
	.rows = "stream_read(a.name, a.after, a.max_entries, stream_id => a.stream_id)",
	.wait = "CALL @extschema@.stream_wait(ARRAY[$1::text], ARRAY[$2::bigint], stream_ids => ARRAY[$3::bigint])",
	.wait_parameters = 3,
};

/*
 * The cursors of old entries can lie before forgotten rows, so they are read with
 * skip_removed.  While a new feed's history is being numbered, it has no first row
 * and yet no cursor leads from the start to the head.  The lowest cursor is then NULL.
 */
static const Source feed_source = {
	.bounds = "head, coalesce((SELECT feed_seq - 1 FROM @extschema@.stream_read_feed(a.name, NULL, 1)),"
			  " CASE WHEN @extschema@.stream_feed_head(a.name, 0) >= head THEN head END), NULL"
			  " FROM " ARGUMENTS ", @extschema@.stream_feed_head(a.name) head",
	.position = "r.feed_seq, CASE WHEN r.end_status IS NULL THEN r.kind ELSE 'end' END",
	.rows = "stream_read_feed(a.name, a.after, a.max_entries, skip_removed => NOT a.is_live)",
	.wait = "CALL @extschema@.stream_wait_feed(ARRAY[$1::text], ARRAY[$2::bigint])",
	.wait_parameters = 2,
};

typedef struct Tail
{
	PGconn *connection;
	const Source *source;
	const char *name; /* of the stream, or the prefix */
	int64_t stream_id;
	int64_t cursor;
	bool is_live; /* past the entries that were there at the start */
	bool has_ended;
	bool to_terminal;
} Tail;

static int64_t line_count = 10;
static bool count_from_start;
static bool follow;
static bool as_json;
static const char *prefix;

static void
set_lines(const Option *option, const char *value)
{
	count_from_start = value[0] == '+';
	set_count(option, value + (value[0] == '+' || value[0] == '-'));
}

static const Option options[] = {
	{"lines", 'n', "COUNT", set_lines, &line_count, "print the last COUNT entries (default: 10),\nor with +COUNT those from that number on"},
	{"follow", 'f', NULL, set_flag, &follow, "then print entries as they commit, until the\nstream is closed"},
	{"prefix", 0, "PREFIX", set_text, &prefix, "print all streams under a prefix that a feed\ncovers, each entry after its stream and a tab"},
	{"json", 0, NULL, set_flag, &as_json, "print all columns, as a JSON object a line"},
	{NULL},
};

static const Usage usage = {
	.synopsis = "[OPTION]... {NAME | --prefix=PREFIX}",
	.description = "Prints the last entries of the stream NAME, a line each.  A line break in an\n"
				   "entry is shown as \\n, and bytes as \\x and hexadecimal digits.  On a terminal,\n"
				   "other control characters are escaped too.\n\n"
				   "  pg_streams tail -n 3 -f chat/42",
	.options = options,
	.connection_options = connection_options,
	.max_operands = 1,
};

/* Whether a failure is one that a follower outlasts: a restart, or a conflict on a standby. */
static bool
is_passing(const Tail *tail, const PGresult *result)
{
	return PQstatus(tail->connection) != CONNECTION_OK || result_has_state(result, "40001") ||
		   result_has_state(result, "57P") || result_has_state(result, "08");
}

static void
reconnect(const Tail *tail)
{
	do
	{
		sleep(1);
		PQreset(tail->connection);
	} while (PQstatus(tail->connection) != CONNECTION_OK);
}

/* Run a statement with the first "count" arguments of a Source.  With -f, repeat it until the database answers. */
static PGresult *
run_statement(const Tail *tail, const char *sql, int count, int64_t after, int64_t max_entries)
{
	int64_t numbers[] = {after, tail->stream_id, max_entries, tail->is_live};
	char digits[lengthof(numbers)][24];
	const char *parameters[1 + lengthof(numbers)] = {tail->name};

	for (size_t i = 0; i < lengthof(numbers); i++)
	{
		snprintf(digits[i], sizeof(digits[i]), "%" PRId64, numbers[i]);
		parameters[1 + i] = numbers[i] == NONE ? NULL : digits[i];
	}
	for (;;)
	{
		PGresult *result = database_try(tail->connection, sql, count, parameters);

		if (result_ok(result) || !follow || !is_passing(tail, result))
			return result;
		log_message("waiting for the database: %s", result_error(tail->connection, result));
		PQclear(result);
		reconnect(tail);
	}
}

/* Select these columns and tables.  Returns NULL if a stream's entries after the cursor have been trimmed. */
static PGresult *
select_rows(const Tail *tail, const char *what, int64_t after, int64_t max_entries)
{
	char *sql = xasprintf("SELECT %s", what);
	PGresult *result = run_statement(tail, sql, 5, after, max_entries);

	free(sql);
	if (result_ok(result))
		return result;
	if (prefix != NULL || !result_has_state(result, "ST003"))
		fatal("%s", result_error(tail->connection, result));
	PQclear(result);
	return NULL;
}

static PGresult *
read_page(const Tail *tail, int64_t after, int64_t max_entries, bool with_text)
{
	const char *text = as_json ? "to_json(r)" : "coalesce(r.data, E'\\\\x' || encode(r.bytes, 'hex'), r.end_status)";
	char *what = xasprintf("%s, %s, r.stream, r.stream_id FROM " ARGUMENTS ", @extschema@.%s r",
						   tail->source->position, with_text ? text : "NULL", tail->source->rows);
	PGresult *page = select_rows(tail, what, after, max_entries);

	free(what);
	return page;
}

static bool
has_kind(const PGresult *page, int row, const char *kind)
{
	return strcmp(PQgetvalue(page, row, COLUMN_KIND), kind) == 0;
}

static bool
is_printed(const PGresult *page, int row)
{
	return as_json || has_kind(page, row, "entry");
}

/* Count the lines above one cursor and up to another, but stop once there are more than "most". */
static int64_t
count_lines(const Tail *tail, int64_t after, int64_t upper, int64_t most)
{
	int64_t count = 0;

	while (after < upper && count <= most)
	{
		PGresult *page = read_page(tail, after, Min(most - count, PAGE_ROWS) + 1, false);

		if (PQntuples(page) == 0)
			after = page == NULL ? NONE : upper;
		for (int row = 0; row < PQntuples(page); row++)
		{
			after = result_int(page, row, COLUMN_CURSOR);
			count += after <= upper && is_printed(page, row);
		}
		PQclear(page);
	}
	return count;
}

/*
 * Find the cursor that has "wanted" lines up to "upper", or else return "lowest".
 * Numbers have gaps of any size.  So the steps back double until one takes in too
 * many lines, and are halved from then on.  Without gaps, the first step is right.
 */
static int64_t
cursor_before(const Tail *tail, int64_t lowest, int64_t upper, int64_t wanted)
{
	int64_t step = wanted;
	bool has_overshot = false;

	while (wanted > 0 && upper > lowest)
	{
		int64_t count;

		step = Min(step, upper - lowest);
		count = count_lines(tail, upper - step, upper, wanted);
		if (count > wanted)
		{
			has_overshot = true;
			step /= 2;
			continue;
		}
		wanted -= count;
		upper -= step;
		step *= has_overshot ? 1 : 2;
	}
	return upper;
}

/* For a pipe or a file, change no more than it takes to keep an entry on one line. */
static void
print_text(const Tail *tail, const char *text)
{
	if (tail->to_terminal)
		print_escaped(stdout, text, strlen(text));
	else
		while (*text != '\0')
		{
			size_t plain = strcspn(text, "\r\n");

			fwrite(text, 1, plain, stdout);
			text += plain;
			if (*text != '\0')
				print_escaped(stdout, text++, 1);
		}
}

static void
print_row(Tail *tail, const PGresult *page, int row)
{
	const char *text = PQgetvalue(page, row, COLUMN_TEXT);
	const char *stream = PQgetvalue(page, row, COLUMN_STREAM);

	tail->cursor = result_int(page, row, COLUMN_CURSOR);
	if (prefix == NULL)
	{
		tail->stream_id = result_int(page, row, COLUMN_STREAM_ID);
		tail->has_ended = has_kind(page, row, "end");
	}
	if (count_from_start && tail->cursor < line_count)
		return;

	if (is_printed(page, row))
	{
		if (prefix != NULL && !as_json)
		{
			print_text(tail, stream);
			putchar('\t');
		}
		print_text(tail, text);
		putchar('\n');
		return;
	}

	flush_output();
	if (has_kind(page, row, "removed"))
		log_message("warning: an entry of \"%s\" was removed before it could be printed", stream);
	else if (has_kind(page, row, "end") && strcmp(text, "done") != 0)
		log_message("stream \"%s\" ended as \"%s\"", stream, text);
}

/* Print what can be read now, up to a cursor. */
static void
print_rows(Tail *tail, int64_t upper)
{
	for (bool has_more = true; has_more && !tail->has_ended && tail->cursor < upper;)
	{
		PGresult *page = read_page(tail, tail->cursor, PAGE_ROWS, true);

		if (page == NULL)
		{
			log_message("warning: entries were removed before they could be printed");
			tail->cursor = NONE;
			continue;
		}
		has_more = PQntuples(page) > 0;
		for (int row = 0; has_more && row < PQntuples(page); row++)
			if ((has_more = result_int(page, row, COLUMN_CURSOR) <= upper))
				print_row(tail, page, row);
		PQclear(page);
		flush_output();
	}
}

static PGresult *
select_bounds(const Tail *tail)
{
	for (int attempt = 0;; attempt++)
	{
		PGresult *bounds = select_rows(tail, tail->source->bounds, NONE, 0);

		if (PQntuples(bounds) == 0 || !PQgetisnull(bounds, 0, 1) || (line_count == 0 && !count_from_start))
			return bounds;
		if (attempt == 0)
			log_message("waiting for the feed's history to be numbered");
		PQclear(bounds);
		sleep(1);
	}
}

/* Print the entries that -n asks for, and leave the cursor where those end. */
static void
print_last_rows(Tail *tail)
{
	PGresult *bounds = select_bounds(tail);

	if (PQntuples(bounds) == 0 && !follow)
		fatal("there is no stream \"%s\"", tail->name);
	if (PQntuples(bounds) == 0)
		log_message("there is no stream \"%s\" yet; waiting for it", tail->name);
	else
	{
		int64_t head = result_int(bounds, 0, 0);
		int64_t lowest = Min(result_int(bounds, 0, 1), head);

		tail->stream_id = PQgetisnull(bounds, 0, 2) ? NONE : result_int(bounds, 0, 2);
		if (count_from_start)
			tail->cursor = Min(Max(line_count - 1, lowest), head);
		else
			tail->cursor = cursor_before(tail, lowest, head, line_count);
		print_rows(tail, head);
		tail->cursor = Max(tail->cursor, head);
	}
	PQclear(bounds);
}

/* Move along with the rest of the feed, or the cursor of a quiet prefix would grow older than the feed keeps rows. */
static void
refresh_cursor(Tail *tail)
{
	PGresult *result = select_rows(tail, "@extschema@.stream_feed_head(a.name, a.after) FROM " ARGUMENTS, tail->cursor, 0);

	tail->cursor = result_int(result, 0, 0);
	PQclear(result);
}

/* The role's statement_timeout may end a wait, which does no harm. */
static void
wait_for_rows(const Tail *tail)
{
	PGresult *result = run_statement(tail, tail->source->wait, tail->source->wait_parameters, tail->cursor, 0);

	if (!result_ok(result) && !result_has_state(result, "57014"))
		fatal("%s", result_error(tail->connection, result));
	PQclear(result);
}

int
tail_command(int argc, char **argv)
{
	Tail tail = {.source = &stream_source, .stream_id = NONE, .cursor = NONE, .to_terminal = isatty(STDOUT_FILENO)};

	tail.name = parse_options(argc, argv, &usage)[0];
	if (tail.name == NULL && prefix == NULL)
		usage_error("the name of a stream, or --prefix, is missing");
	if (tail.name != NULL && prefix != NULL)
		usage_error("give a name or --prefix, not both");
	if (prefix != NULL)
	{
		tail.name = prefix;
		tail.source = &feed_source;
	}
	if (tail.name[0] != '\0' && strchr(tail.name, '\0')[-1] == '*')
		log_message("warning: * is no wildcard here; --prefix takes the beginning of names as it is");

	tail.connection = database_connect();
	print_last_rows(&tail);
	tail.is_live = true;
	while (follow && !tail.has_ended)
	{
		wait_for_rows(&tail);
		if (prefix != NULL)
			refresh_cursor(&tail);
		print_rows(&tail, INT64_MAX);
	}
	PQfinish(tail.connection);
	return EXIT_SUCCESS;
}

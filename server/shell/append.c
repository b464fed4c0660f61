/*
 * append.c
 *		"pg_streams append": an entry for each line of standard input.
 *
 * A batch holds the lines that have arrived, so a file goes in large commits and
 * a slow pipe a line at a time, with no timer.  Whatever stops the command, the
 * stream has a first part of the input, and the message says how much.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "commands.h"
#include "database.h"
#include "lines.h"

/* Larger batches save little, and an open one holds back the stream's readers. */
#define BATCH_LINES 5000
#define BATCH_BYTES (1L << 20)

#define TEXT_OID 25

/* An array in binary form starts with its dimensions, flags, element type, length and lower bound. */
#define ARRAY_HEADER_WORDS 5
#define ARRAY_HEADER_SIZE (ARRAY_HEADER_WORDS * sizeof(uint32_t))

typedef struct Appender
{
	PGconn *connection;
	const char *stream;
	int64_t stored; /* lines that have committed */

	/*
	 * The batch, as a text[] in binary form: room for the header, and then each
	 * line after its length.  Line i starts at starts[i], and the last ends at
	 * starts[count].
	 */
	char *array;
	size_t capacity;
	int count;
	size_t starts[BATCH_LINES + 1];
} Appender;

static bool close_at_end;

static const Option options[] = {
	{"close", 0, NULL, set_flag, &close_at_end, "close the stream once every line is stored"},
	{NULL},
};

static const Usage usage = {
	.synopsis = "[OPTION]... NAME",
	.description = "Appends each line of standard input, which is UTF-8 text, to the stream NAME.\n"
				   "It creates the stream if need be.  After an error it says how many lines were\n"
				   "stored; those are the first ones.\n\n"
				   "  pg_streams append --close build/42 <build.log",
	.options = options,
	.connection_options = connection_options,
	.max_operands = 1,
};

static const char *
stored_phrase(const Appender *appender)
{
	static char phrase[64];

	snprintf(phrase, sizeof(phrase), "%" PRId64 " %s stored", appender->stored, appender->stored == 1 ? "line was" : "lines were");
	return phrase;
}

static void
add_line(Appender *appender, const char *text, size_t length)
{
	size_t start = appender->starts[appender->count];
	size_t end = start + sizeof(uint32_t) + length;
	uint32_t length_word = htonl(length);

	if (end > appender->capacity)
	{
		appender->capacity = end + BATCH_BYTES;
		appender->array = xrealloc(appender->array, appender->capacity);
	}
	memcpy(appender->array + start, &length_word, sizeof(length_word));
	memcpy(appender->array + start + sizeof(length_word), text, length);
	appender->starts[++appender->count] = end;
}

/* Send some lines of the batch.  Their array's header overwrites the lines before, which are stored by now. */
static PGresult *
send_lines(Appender *appender, int first, int count)
{
	uint32_t header[ARRAY_HEADER_WORDS] = {htonl(1), 0, htonl(TEXT_OID), htonl(count), htonl(1)};
	size_t start = appender->starts[first] - ARRAY_HEADER_SIZE;
	const char *values[] = {appender->stream, memcpy(appender->array + start, header, sizeof(header))};
	int lengths[] = {0, (int) (appender->starts[first + count] - start)};
	int formats[] = {0, 1};
	char *sql = qualify_sql("SELECT @extschema@.stream_append_batch($1::text, $2::text[])");
	PGresult *result = PQexecParams(appender->connection, sql, 2, NULL, values, lengths, formats, 0);

	free(sql);
	return result;
}

static void attribute_noreturn
fail_lines(const Appender *appender, const PGresult *result, int count)
{
	const char *cause = result_error(appender->connection, result);

	if (PQstatus(appender->connection) != CONNECTION_OK)
		fatal("the connection was lost; %s, and perhaps the next %d: %s", stored_phrase(appender), count, cause);
	fatal("line %" PRId64 " was refused; %s: %s", appender->stored + 1, stored_phrase(appender), cause);
}

/*
 * Store the batch, or end the program.  One line can fail it, as when the
 * database's encoding lacks a character or an index refuses the entry.  Ever
 * smaller parts then find that line, and store those before it.
 */
static void
store_batch(Appender *appender)
{
	int part = appender->count;

	for (int first = 0; first < appender->count;)
	{
		int count = Min(part, appender->count - first);
		PGresult *result = send_lines(appender, first, count);

		if (result_ok(result))
		{
			appender->stored += count;
			first += count;
		}
		else if (count > 1 && (result_has_state(result, "22") || result_has_state(result, "23") || result_has_state(result, "54")))
			part = count / 2;
		else
			fail_lines(appender, result, count);
		PQclear(result);
	}
	appender->count = 0;
}

/*
 * Fail now, rather than when a line comes, if the stream cannot be written.  A
 * closed one may be closed again.  Returns the most bytes that an entry can have.
 */
static size_t
check_stream(const Appender *appender)
{
	PGresult *result = database_try(appender->connection, "SELECT @extschema@.stream_append_batch($1::text, '{}'::text[])",
									1, &appender->stream);
	size_t max_length;

	if (!result_ok(result) && !(close_at_end && result_has_state(result, "ST001")))
		fatal("%s", result_error(appender->connection, result));
	PQclear(result);

	result = database_query(appender->connection, "SELECT pg_size_bytes(current_setting('streams.max_entry_size'))", 0, NULL);
	max_length = result_int(result, 0, 0);
	PQclear(result);
	return max_length;
}

static void
append_lines(Appender *appender)
{
	LineReader reader = {.fd = STDIN_FILENO, .max_length = check_stream(appender)};
	LineStatus status;

	do
	{
		status = read_line(&reader, appender->count == 0);
		if (status == LINE_READ)
			add_line(appender, reader.text, reader.length);
		if (status != LINE_READ || appender->count == BATCH_LINES || appender->starts[appender->count] >= BATCH_BYTES)
			store_batch(appender);
	} while (status == LINE_READ || status == LINE_NOT_YET);

	if (status == LINE_ERROR)
		fatal("line %" PRId64 " %s; %s", reader.number, reader.problem, stored_phrase(appender));
	free(reader.buffer);
}

static void
close_stream(const Appender *appender)
{
	PGresult *result = database_try(appender->connection, "SELECT @extschema@.stream_close($1)", 1, &appender->stream);

	if (!result_ok(result))
		fatal("%s, but closing failed: %s", stored_phrase(appender), result_error(appender->connection, result));
	PQclear(result);
}

int
append_command(int argc, char **argv)
{
	static Appender appender = {.starts = {ARRAY_HEADER_SIZE}};

	appender.stream = parse_options(argc, argv, &usage)[0];
	if (appender.stream == NULL)
		usage_error("the name of a stream is missing");

	/* The connection would get the free descriptor, and be read as input. */
	if (fcntl(STDIN_FILENO, F_GETFD) < 0)
		fatal("standard input is closed");

	appender.connection = database_connect();
	append_lines(&appender);
	if (close_at_end)
		close_stream(&appender);
	PQfinish(appender.connection);
	free(appender.array);
	return EXIT_SUCCESS;
}

/*
 * status.c
 *		"pg_streams status": the state of a database's streams, on one screen.
 *
 * Each section is a query, printed as a table.  Its first column is not shown:
 * it says what about that row needs a person, or is NULL.  The thresholds are
 * those of examples/monitoring/alerts.yaml.
 */
#include <unistr.h>
#include <uniwidth.h>

#include "commands.h"
#include "database.h"

#define EXIT_ATTENTION 1

#define MAX_COLUMNS 12
#define MAX_PROBLEMS_SHOWN 10

typedef struct Section
{
	const char *title;
	const char *sql;
	int max_rows; /* that are shown, or 0 for all; a query puts its problems first */

	/* It looks at every stream, so it is given up after a moment. */
	bool is_costly;
} Section;

/* What the queries can use beside the extension's objects. */
#define PRELUDE                                                                                                            \
	"WITH most (lag, open, pause) AS (SELECT $1::interval, $2::interval, $3::interval),"                                   \
	" tables AS (SELECT c.oid, c.relname FROM pg_extension e"                                                              \
	"  JOIN pg_depend d ON d.refclassid = e.tableoid AND d.refobjid = e.oid AND d.deptype = 'e'"                           \
	"  JOIN pg_class c ON c.tableoid = d.classid AND c.oid = d.objid AND c.relkind = 'r'"                                  \
	"  WHERE e.extname = 'streams'),"                                                                                      \
	" writers AS (SELECT a.*, clock_timestamp() - a.xact_start AS age FROM pg_locks l JOIN pg_stat_activity a USING (pid)" \
	"  WHERE l.relation = (SELECT oid FROM tables WHERE relname = 'stream_entries') AND l.database = a.datid"              \
	"  AND l.mode = 'RowExclusiveLock' AND l.granted AND a.datname = current_database() AND a.leader_pid IS NULL),"        \
	" role (sees_all) AS (SELECT pg_has_role('pg_monitor', 'USAGE') OR pg_has_role('pg_database_owner', 'USAGE')) "

#define SECONDS(interval) "date_trunc('second', " interval ")"
#define ERROR_TEXT(column) "left(" column ", 60)"

static const Section sections[] = {
	{"Database",
	 "SELECT CASE WHEN NOT loaded THEN 'streams is not in shared_preload_libraries, so nothing can be written' END,"
	 " current_database() AS name, extversion AS extension,"
	 " CASE WHEN pg_is_in_recovery() THEN 'standby' ELSE 'primary' END AS server,"
	 " pg_size_pretty((SELECT sum(pg_total_relation_size(oid)) FROM tables)) AS \"disk for streams\","
	 " CASE WHEN sees_all THEN 'everything' ELSE 'only what ' || current_user || ' may see' END AS showing"
	 " FROM pg_extension, role, (SELECT EXISTS (SELECT FROM pg_settings WHERE name LIKE 'streams.%')) l (loaded)"
	 " WHERE extname = 'streams'"},

	{"Notifier",
	 "SELECT CASE WHEN last_error_at > now() - interval '2 min' THEN 'a worker has just failed: ' || last_error"
	 "  WHEN oldest_pending_age > '5 s' THEN 'the notifier is stuck' END,"
	 " coalesce('pid ' || worker_pid, CASE WHEN pg_is_in_recovery() THEN 'none on a standby' ELSE 'asleep' END) AS worker,"
	 " pending, " SECONDS("oldest_pending_age") " AS waiting,"
												" notifications_sent AS sent, overflows, " ERROR_TEXT("last_error") " AS \"last error\","
																													" " SECONDS("now() - last_error_at") " AS ago"
																																						 " FROM role LEFT JOIN @extschema@.stream_status ON database = current_database() WHERE sees_all"},

	{"Overdue",
	 "SELECT CASE WHEN age > '2 min' AND NOT pg_is_in_recovery() THEN what || ' are overdue' END,"
	 " what, count, " SECONDS("age") " AS \"for\""
									 " FROM (SELECT 'streams to trim or delete', * FROM @extschema@.stream_retention"
									 "  UNION ALL SELECT 'scheduled entries', * FROM @extschema@.stream_scheduled_overdue) o (what, count, age)"
									 " WHERE count > 0"},

	{"Groups",
	 "SELECT CASE WHEN parked_streams > 0 THEN format('group \"%s\" has parked streams; mend the cause, and call stream_retry_group', group_name)"
	 "  WHEN paused_at < now() - most.pause THEN format('group \"%s\" is still paused; stream_resume_group ends that', group_name)"
	 "  WHEN lag_time > most.lag AND paused_at IS NULL THEN format('group \"%s\" is behind', group_name) END,"
	 " group_name AS name, prefix, g.lag, " SECONDS("lag_time") " AS \"lag time\", ready_streams AS ready,"
																" claimed_streams AS working, retrying_streams AS retrying, parked_streams AS parked, nullif(missed, 0) AS missed,"
																" CASE WHEN isfinite(resumes_at) THEN 'for ' || " SECONDS("resumes_at - now()") " WHEN paused_at IS NOT NULL THEN 'yes' END AS paused"
																																				" FROM most, @extschema@.stream_groups g LEFT JOIN @extschema@.stream_paused_groups USING (group_name) ORDER BY 2"},

	{"Parked streams",
	 "SELECT NULL, group_name AS \"group\", s.stream, next_seq AS seq, s.attempts,"
	 " (SELECT " ERROR_TEXT("last_error") " FROM @extschema@.stream_lag(group_name, s.stream) WHERE kind = 'group') AS error"
										  " FROM @extschema@.stream_groups, @extschema@.stream_group_status(group_name, 'parked', 6) s ORDER BY 2",
	 .max_rows = 5},

	{"Consumers",
	 "SELECT CASE WHEN bool_or(state = 'trimmed') THEN format('consumer \"%s\" has lost entries to a trim; call stream_seek', consumer)"
	 "  WHEN max(lag_time) > (SELECT lag FROM most) THEN format('consumer \"%s\" is behind', consumer) END,"
	 " consumer AS name, count(*) AS streams, sum(lag) AS lag, " SECONDS("max(lag_time)") " AS \"lag time\""
																						  " FROM (SELECT DISTINCT consumer AS name FROM @extschema@.stream_consumers) n, @extschema@.stream_lag(name)"
																						  " WHERE kind = 'consumer' GROUP BY consumer ORDER BY 1, 4 DESC, 2",
	 .max_rows = 5},

	{"Feed consumers",
	 "SELECT CASE WHEN lag_time > most.lag THEN format('consumer \"%s\" of prefix \"%s\" is behind', consumer, prefix) END,"
	 " consumer AS name, prefix, " SECONDS("lag_time") " AS \"lag time\""
													   " FROM most, @extschema@.stream_feed_consumers ORDER BY lag_time DESC, 2, 3",
	 .max_rows = 5},

	{"Blockers: open transactions that have written to streams",
	 "SELECT CASE WHEN age > most.open THEN format('the transaction of pid %s holds back readers', pid) END,"
	 " pid, usename AS role, application_name AS application, state, " SECONDS("age") " AS \"open for\""
																					  " FROM most, writers ORDER BY age DESC NULLS LAST",
	 .max_rows = 5},

	{"Streams with open entries",
	 "SELECT NULL, s.stream, b.seq, b.pid"
	 " FROM @extschema@.stream_stats('', NULL, 1000000000) s, @extschema@.stream_blockers(s.stream) b"
	 " WHERE EXISTS (SELECT FROM writers, role WHERE sees_all) ORDER BY b.xact_start, 2",
	 .max_rows = 5, .is_costly = true},

	{"Largest streams",
	 "SELECT NULL, stream, entries, pg_size_pretty(bytes) AS payloads, array_to_string(held_by, ', ') AS \"ttl waits for\""
	 " FROM @extschema@.stream_usage('', NULL, 1000000000) ORDER BY bytes DESC, stream LIMIT 3",
	 .is_costly = true},
};

static int64_t max_lag_ms = 5 * 60 * 1000L;
static int64_t max_open_ms = 60 * 1000L;
static int64_t max_pause_ms = 30 * 60 * 1000L;

static const Option options[] = {
	{"max-lag", 0, "TIME", set_duration, &max_lag_ms, "how far a group or consumer may be behind\n(default: 5 min)"},
	{"max-open", 0, "TIME", set_duration, &max_open_ms, "how long a transaction may hold back readers\n(default: 1 min)"},
	{"max-pause", 0, "TIME", set_duration, &max_pause_ms, "how long a group may be paused (default: 30 min)"},
	{NULL},
};

static const Usage usage = {
	.synopsis = "[OPTION]...",
	.description = "Shows the notifier, each group, consumers, parked streams, blockers and disk.\n"
				   "The exit status is 1 if something needs a person, and 2 after an error.\n"
				   "A member of pg_monitor sees every stream.",
	.options = options,
	.connection_options = connection_options,
};

/* A cell as it is printed, in a new string.  Row -1 is the heading. */
static char *
cell_text(const PGresult *result, int row, int column)
{
	const char *value = row < 0 ? PQfname(result, column) : PQgetvalue(result, row, column);
	char *text;
	size_t length;
	FILE *file = checked(open_memstream(&text, &length));

	print_escaped(file, value, strlen(value));
	return checked(fclose(file) == 0 ? text : NULL);
}

static int
cell_width(const PGresult *result, int row, int column)
{
	char *text = cell_text(result, row, column);
	int width = u8_strwidth((const uint8_t *) text, "UTF-8");

	free(text);
	return width;
}

/* Print the first rows in columns, without those columns that are empty. */
static void
print_table(const PGresult *result, int rows)
{
	int widths[MAX_COLUMNS] = {0};
	int columns = Min(PQnfields(result), MAX_COLUMNS);

	for (int column = 1; column < columns; column++)
		for (int row = 0; row < rows; row++)
			if (PQgetlength(result, row, column) > 0)
				widths[column] = Max(widths[column], Max(cell_width(result, row, column), cell_width(result, -1, column)));

	for (int row = -1; row < rows; row++)
	{
		int padding = 0;

		for (int column = 1; column < columns; column++)
		{
			char *text;

			if (widths[column] == 0)
				continue;
			text = cell_text(result, row, column);
			padding += 2;
			if (text[0] != '\0')
			{
				printf("%*s%s", padding, "", text);
				padding = 0;
			}
			padding += widths[column] - cell_width(result, row, column);
			free(text);
		}
		putchar('\n');
	}
}

static char *
interval_text(int64_t ms)
{
	return xasprintf("%lld ms", (long long) ms);
}

/* Run a section's query in a transaction of its own, so that the settings stay out of a pooled connection. */
static PGresult *
query_section(PGconn *connection, const Section *section)
{
	char *limits[] = {interval_text(max_lag_ms), interval_text(max_open_ms), interval_text(max_pause_ms)};
	char *sql = xasprintf("%s%s", PRELUDE, section->sql);
	char *begin = xasprintf("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; SET LOCAL search_path = pg_catalog;"
							" SET LOCAL IntervalStyle = postgres; SET LOCAL jit = off; SET LOCAL %s",
							section->is_costly ? "statement_timeout = '2 s'" : "lock_timeout = '5 s'");
	PGresult *result;

	PQclear(PQexec(connection, begin));
	result = database_try(connection, sql, lengthof(limits), (const char *const *) limits);
	if (!result_ok(result) && !(section->is_costly && result_has_state(result, "57014")))
		fatal("%s", result_error(connection, result));
	PQclear(PQexec(connection, "ROLLBACK"));

	for (size_t i = 0; i < lengthof(limits); i++)
		free(limits[i]);
	free(sql);
	free(begin);
	return result;
}

static void
print_section(const Section *section, const PGresult *result)
{
	int rows = section->max_rows > 0 ? Min(PQntuples(result), section->max_rows) : PQntuples(result);

	if (!result_ok(result))
		printf("%s\n  left out: there is too much to look at in 2 seconds\n\n", section->title);
	else if (rows > 0)
	{
		puts(section->title);
		print_table(result, rows);
		puts(rows < PQntuples(result) ? "  and more\n" : "");
	}
	flush_output();
}

/* Print what the results' first columns say, and return how many problems that is. */
static int
print_problems(PGresult *const *results)
{
	int count = 0;

	for (size_t i = 0; i < lengthof(sections); i++)
		for (int row = 0; row < PQntuples(results[i]); row++)
		{
			if (PQgetisnull(results[i], row, 0) || ++count > MAX_PROBLEMS_SHOWN)
				continue;
			fputs(count == 1 ? "Needs attention\n  " : "  ", stdout);
			print_escaped(stdout, PQgetvalue(results[i], row, 0), PQgetlength(results[i], row, 0));
			putchar('\n');
		}
	if (count > MAX_PROBLEMS_SHOWN)
		printf("  and %d more\n", count - MAX_PROBLEMS_SHOWN);
	if (count == 0)
		puts("Nothing needs attention.");
	return count;
}

int
status_command(int argc, char **argv)
{
	PGresult *results[lengthof(sections)];
	PGconn *connection;
	int problems;

	parse_options(argc, argv, &usage);
	connection = database_connect();
	for (size_t i = 0; i < lengthof(sections); i++)
	{
		results[i] = query_section(connection, &sections[i]);
		print_section(&sections[i], results[i]);
	}
	problems = print_problems(results);

	for (size_t i = 0; i < lengthof(sections); i++)
		PQclear(results[i]);
	PQfinish(connection);
	return problems > 0 ? EXIT_ATTENTION : EXIT_SUCCESS;
}

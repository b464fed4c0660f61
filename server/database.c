/*
 * database.c
 *		Connecting as libpq's tools do, and finding the extension.
 */
#include "database.h"

#include <unistd.h>

/* The oldest version of the extension that has all that this program calls. */
#define OLDEST_EXTENSION "0.3.0"

#define SCHEMA_MARK "@extschema@"

static const char *dbname;
static const char *host;
static const char *port;
static const char *username;
static bool no_password;
static char *typed_password;

static char *quoted_schema;

/* Holds the text that the functions here return, until the next of them is called. */
static char message[1024];

const Option connection_options[] = {
	{"dbname", 'd', "DBNAME", set_text, &dbname, "a database's name, or a connection URL"},
	{"host", 'h', "HOST", set_text, &host, "the database server's host or socket folder"},
	{"port", 'p', "PORT", set_text, &port, "the database server's port"},
	{"username", 'U', "ROLE", set_text, &username, "the role to connect as"},
	{"no-password", 'w', NULL, set_flag, &no_password, "never ask for a password"},
	{NULL},
};

const char *const find_extension_sql =
	"SELECT pg_catalog.quote_ident(n.nspname), e.extversion"
	" FROM pg_catalog.pg_extension e JOIN pg_catalog.pg_namespace n ON n.oid = e.extnamespace"
	" WHERE e.extname = 'streams'";

static void
log_notice(void *argument, const char *notice)
{
	log_message("%s", notice);
}

/*
 * As with psql, what a connection string says overrides the other options.  By
 * default we give up on a host that is silent for some 25 s, where the kernel
 * would take hours.
 */
PGconn *
database_try_connect(void)
{
	const char *timeout = getenv("PGCONNECT_TIMEOUT") == NULL ? "10" : NULL;
	const char *keywords[] = {"connect_timeout", "keepalives_idle", "keepalives_interval", "tcp_user_timeout",
							  "host", "port", "user", "password", "dbname", "client_encoding", "fallback_application_name", NULL};
	const char *values[] = {timeout, "10", "5", "25000",
							host, port, username, typed_password, dbname, "UTF8", "pg_streams", NULL};
	PGconn *connection = checked(PQconnectdbParams(keywords, values, true));

	PQsetNoticeProcessor(connection, log_notice, NULL);
	return connection;
}

/* libpq's message about a malformed connection string quotes it, password and all. */
static void
check_connection_string(void)
{
	PQconninfoOption *parsed;

	if (dbname == NULL || (strstr(dbname, "://") == NULL && strchr(dbname, '=') == NULL))
		return;
	parsed = PQconninfoParse(dbname, NULL);
	if (parsed == NULL && (strchr(dbname, '@') != NULL || strstr(dbname, "password") != NULL))
		fatal("--dbname is not a valid connection string; a URL starts with postgresql://, "
			  "and has its password percent-encoded");
	PQconninfoFree(parsed);
}

PGconn *
database_connect(void)
{
	PGconn *connection;
	PGresult *result;
	const char *problem;

	check_connection_string();
	connection = database_try_connect();
	if (PQstatus(connection) != CONNECTION_OK && PQconnectionNeedsPassword(connection) &&
		!no_password && isatty(STDERR_FILENO))
	{
		const char *typed = getpass("Password: ");

		typed_password = xstrdup(typed ? typed : "");
		PQfinish(connection);
		connection = database_try_connect();
	}
	if (PQstatus(connection) != CONNECTION_OK)
		fatal("%s", connection_error(connection));

	result = PQexec(connection, find_extension_sql);
	problem = accept_extension(connection, result);
	PQclear(result);
	if (problem != NULL)
		fatal("%s", problem);
	return connection;
}

const char *
accept_extension(const PGconn *connection, const PGresult *result)
{
	if (!result_ok(result))
		return result_error(connection, result);
	if (PQntuples(result) == 0)
		snprintf(message, sizeof(message),
				 "the extension \"streams\" is not installed in database \"%s\"; run CREATE EXTENSION streams there",
				 PQdb(connection));
	else if (strverscmp(PQgetvalue(result, 0, 1), OLDEST_EXTENSION) < 0)
		snprintf(message, sizeof(message),
				 "the extension \"streams\" is at version %s in database \"%s\", and %s is needed; "
				 "run ALTER EXTENSION streams UPDATE there",
				 PQgetvalue(result, 0, 1), PQdb(connection), OLDEST_EXTENSION);
	else
	{
		free(quoted_schema);
		quoted_schema = xstrdup(PQgetvalue(result, 0, 0));
		return NULL;
	}
	return message;
}

char *
qualify_sql(const char *sql)
{
	char *qualified;
	size_t length;
	FILE *file = checked(open_memstream(&qualified, &length));

	for (const char *mark; (mark = strstr(sql, SCHEMA_MARK)) != NULL; sql = mark + strlen(SCHEMA_MARK))
		fprintf(file, "%.*s%s", (int) (mark - sql), sql, quoted_schema);
	fputs(sql, file);
	return checked(fclose(file) == 0 ? qualified : NULL);
}

/* Why a connection failed or was lost. */
const char *
connection_error(const PGconn *connection)
{
	return PQerrorMessage(connection);
}

/* Why a statement failed: the message with its detail and hint.  The result may be NULL. */
const char *
result_error(const PGconn *connection, const PGresult *result)
{
	const char *primary = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

	if (primary == NULL)
		return connection_error(connection);
	snprintf(message, sizeof(message), "%s%s%s%s%s%s", primary, detail || hint ? "." : "",
			 detail ? " " : "", detail ? detail : "", hint ? " " : "", hint ? hint : "");
	return message;
}

/* Whether the statement failed with this SQLSTATE, or with one of this class. */
bool
result_has_state(const PGresult *result, const char *sqlstate_prefix)
{
	const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	return sqlstate != NULL && strncmp(sqlstate, sqlstate_prefix, strlen(sqlstate_prefix)) == 0;
}

bool
result_ok(const PGresult *result)
{
	return PQresultStatus(result) == PGRES_TUPLES_OK || PQresultStatus(result) == PGRES_COMMAND_OK;
}

/* A column of a result in text format, as a number; 0 for NULL. */
int64_t
result_int(const PGresult *result, int row, int column)
{
	return strtoll(PQgetvalue(result, row, column), NULL, 10);
}

/* Run a statement, whose failure is for the caller to find with result_ok(). */
PGresult *
database_try(PGconn *connection, const char *sql, int count, const char *const *parameters)
{
	char *qualified = qualify_sql(sql);
	PGresult *result = PQexecParams(connection, qualified, count, NULL, parameters, NULL, NULL, 0);

	free(qualified);
	return result;
}

/* Run a statement, and end the program if it fails. */
PGresult *
database_query(PGconn *connection, const char *sql, int count, const char *const *parameters)
{
	PGresult *result = database_try(connection, sql, count, parameters);

	if (!result_ok(result))
		fatal("%s", result_error(connection, result));
	return result;
}

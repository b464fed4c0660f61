/*
 * database.h
 *		Connecting as libpq's tools do, and finding the extension.
 *
 * Connections use UTF-8.  Nothing here leaves state in a session, so all of it
 * works through a pooler in transaction mode.
 */
#ifndef DATABASE_H
#define DATABASE_H

#include <libpq-fe.h>

#include "options.h"

/* For Usage.connection_options.  The functions below connect as these say. */
extern const Option connection_options[];

/* For a command's start: blocks, checks the extension, and ends the program on failure. */
extern PGconn *database_connect(void);

/* For later connections, from any thread: blocks, and returns a connection that may have failed. */
extern PGconn *database_try_connect(void);

/*
 * database_connect() does these two itself.  An event loop can send the query,
 * and pass its result to the function, which returns NULL or says what is wrong.
 */
extern const char *const find_extension_sql;
extern const char *accept_extension(const PGconn *connection, const PGresult *result);

/* Once the extension is found: a new string, with its quoted schema for each "@extschema@". */
extern char *qualify_sql(const char *sql);

extern const char *connection_error(const PGconn *connection);
extern const char *result_error(const PGconn *connection, const PGresult *result);
extern bool result_has_state(const PGresult *result, const char *sqlstate_prefix);

/* Blocking statements, which these qualify.  The parameters are text, or NULL. */
extern PGresult *database_try(PGconn *connection, const char *sql, int count, const char *const *parameters);
extern PGresult *database_query(PGconn *connection, const char *sql, int count, const char *const *parameters);
extern bool result_ok(const PGresult *result);
extern int64_t result_int(const PGresult *result, int row, int column);

#endif /* DATABASE_H */

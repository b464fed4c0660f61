/*
 * client_encoding.c
 *	  Whether a text can be sent to the client.
 *
 * Postgres converts a value to the client's encoding as it sends the row, and
 * fails the whole statement if it cannot.  A function that serves many streams
 * asks here beforehand, so that one such entry does not stop all of them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"

#include "base/client_encoding.h"

/*
 * Can the client's statement return text?  If not, as with most CALLs, entries
 * are handled inside the server.  The active portal may be that of a PL/pgSQL
 * loop, so the unnamed one, in which most statements run, is asked first.
 */
static bool
statement_returns_text(void)
{
	Portal portal = GetPortalByName("");

	if (portal == NULL || portal->status != PORTAL_ACTIVE)
		portal = ActivePortal;
	if (whereToSendOutput != DestRemote || portal == NULL)
		return false;
	for (int i = 0; portal->tupDesc != NULL && i < portal->tupDesc->natts; i++)
		if (TupleDescAttr(portal->tupDesc, i)->attlen < 0 && TupleDescAttr(portal->tupDesc, i)->atttypid != NUMERICOID)
			return true;
	return portal->commandTag == CMDTAG_COPY;
}

/*
 * Return the conversion that the current statement's rows will go through.
 * The cases are those of pg_server_to_any().
 */
ClientEncoding
client_encoding_of_result(void)
{
	int client = pg_get_client_encoding();
	int server = GetDatabaseEncoding();

	if (client == server || client == PG_SQL_ASCII || !statement_returns_text())
		return (ClientEncoding){.restricts = false};
	return (ClientEncoding){true, server == PG_SQL_ASCII ? InvalidOid : FindDefaultConversionProc(server, client)};
}

/*
 * Can the string be sent to the client?  Call this only if
 * encoding->restricts.
 */
bool
client_encoding_holds(const ClientEncoding *encoding, const char *string, int length)
{
	unsigned char converted[8192];

	if (!OidIsValid(encoding->conversion))
		return pg_verify_mbstr(pg_get_client_encoding(), string, length, true);

	/*
	 * Each round converts as much as fits the buffer, and stops before a
	 * character that has no equivalent.
	 */
	while (length > 0)
	{
		int done = pg_do_encoding_conversion_buf(encoding->conversion, GetDatabaseEncoding(), pg_get_client_encoding(),
												 (unsigned char *) unconstify(char *, string), length,
												 converted, sizeof(converted), true);

		CHECK_FOR_INTERRUPTS();
		if (done == 0)
			return false;
		string += done;
		length -= done;
	}
	return true;
}

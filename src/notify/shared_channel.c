/*
 * shared_channel.c
 *	  The channel that announces every stream: its name, and who may listen.
 *
 * What counts is streams.shared_channel as the database's notifier has it.  A
 * session's own value can differ: by SET, by a setting of its role, or because
 * the database's setting has changed since the session connected.  So a
 * session works the name out as a new notifier would get it, from
 * pg_db_role_setting and from the server's value, which the postmaster keeps
 * in shared memory.
 *
 * The channel names every stream that is written, so listening on it takes a
 * privilege.  Postgres has no hook where it delivers a notification, which
 * makes LISTEN the one place for the check.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "mb/pg_wchar.h"
#include "port/atomics.h"
#include "utils/guc.h"
#include "utils/inval.h"

#include "acl/access.h"
#include "base/common.h"
#include "base/settings.h"
#include "notify/shared_channel.h"
#include "rel/tables.h"

#define SETTING_NAME "streams.shared_channel"

/*
 * The server's value of the setting.  Only the postmaster writes it, and the
 * postmaster may take no lock.  So "changes" is odd for the length of a write,
 * and a reader that sees it odd or changed tries again.
 */
typedef struct ServerChannel
{
	pg_atomic_uint32 changes;
	NameData name;
} ServerChannel;

char *streams_shared_channel = NULL;

static ServerChannel *server_channel = NULL;

static bool
check_name(char **value, void **extra, GucSource source)
{
	if (strlen(*value) < NAMEDATALEN)
		return true;

	GUC_check_errdetail("A channel name has at most %d bytes.", NAMEDATALEN - 1);
	return false;
}

/*
 * The setting's assign hook.  The postmaster reloads before it signals its
 * children, so no notifier has a new name before it is published.
 */
static void
publish_name(const char *value, void *extra)
{
	if (!IsPostmasterEnvironment || IsUnderPostmaster || server_channel == NULL)
		return;

	(void) pg_atomic_fetch_add_u32(&server_channel->changes, 1);
	strlcpy(NameStr(server_channel->name), value, NAMEDATALEN);
	(void) pg_atomic_fetch_add_u32(&server_channel->changes, 1);
}

void
shared_channel_define_setting(void)
{
	DefineCustomStringVariable(SETTING_NAME,
							   "Channel that announces every stream of a database.",
							   "An empty string turns it off.",
							   &streams_shared_channel, "streams",
							   PGC_SUSET, 0, check_name, publish_name, NULL);
}

Size
shared_channel_shmem_size(void)
{
	return sizeof(ServerChannel);
}

void
shared_channel_shmem_attach(void *area, bool initialize)
{
	server_channel = area;
	if (!initialize)
		return;

	pg_atomic_init_u32(&server_channel->changes, 0);
	strlcpy(NameStr(server_channel->name), streams_shared_channel, NAMEDATALEN);
}

/* Return a copy of the postmaster's value of the setting. */
static char *
name_on_server(void)
{
	for (;;)
	{
		uint32 before = pg_atomic_read_u32(&server_channel->changes);
		NameData name;

		pg_read_barrier();
		name = server_channel->name;
		pg_read_barrier();
		if (before % 2 == 0 && before == pg_atomic_read_u32(&server_channel->changes))
			return pstrdup(NameStr(name));
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * Return the name that the database's notifier uses, which is empty if the
 * channel is turned off.  The library must be preloaded, and a transaction
 * open.
 */
char *
shared_channel_of_database(void)
{
	/*
	 * A worker connects as the bootstrap superuser, and process_settings()
	 * gives its settings this precedence.
	 */
	const Oid scopes[][2] = {
		{MyDatabaseId, BOOTSTRAP_SUPERUSERID},
		{InvalidOid, BOOTSTRAP_SUPERUSERID},
		{MyDatabaseId, InvalidOid},
		{InvalidOid, InvalidOid},
	};

	for (Size i = 0; i < lengthof(scopes); i++)
	{
		char *name = settings_stored_value(scopes[i][0], scopes[i][1], SETTING_NAME);

		/* A worker, too, passes over a name that was stored unchecked. */
		if (name != NULL && strlen(name) < NAMEDATALEN)
			return name;
	}
	return name_on_server();
}

/* Raise an error if the current user may not listen on this channel. */
static void
check_listen(const char *channel)
{
	/* A standby refuses every LISTEN by itself. */
	if (RecoveryInProgress())
		return;

	/*
	 * A transaction that holds its locks already would not otherwise hear of
	 * an update of the extension, or of a new name for the channel.
	 */
	AcceptInvalidationMessages();
	if (!tables_exist())
		return;

	/*
	 * In SQL_ASCII, the parser can have cut a long name inside a character.  If
	 * the client cannot be sent that channel, raise now.  Otherwise the first
	 * notification would end its connection.
	 */
	(void) pg_server_to_client(channel, (int) strlen(channel));

	if (strcmp(channel, shared_channel_of_database()) != 0 || tables_schema_version() < SCHEMA_0_3)
		return;

	if (!access_allowed(PRIVILEGE_LISTEN, "") && !access_allowed(PRIVILEGE_READ, ""))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to listen on channel \"%s\"", channel),
				errdetail("The channel names every stream, and role \"%s\" has neither the \"listen\" grant nor a \"read\" grant on all streams.",
						  GetUserNameFromId(GetUserId(), false)),
				errhint("Wait with stream_wait instead, or have the database's owner call stream_grant(role, 'listen')."));
}

void
shared_channel_utility(Node *command, UtilityCall *call)
{
	if (IsA(command, ListenStmt))
		check_listen(castNode(ListenStmt, command)->conditionname);
	utility_continue(call);
}

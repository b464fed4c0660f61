/*
 * access_commands.c
 *	  Applies stream grants to Postgres's own commands.
 *
 * The shared channel names every stream that is written, so LISTEN on it takes
 * a privilege.  Postgres has no hook where it delivers a notification, which
 * makes LISTEN the one place for the check.
 *
 * DROP OWNED revokes what a role was granted in the database.  Postgres does
 * not know that the rows of stream_grants are part of that.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "mb/pg_wchar.h"
#include "tcop/utility.h"
#include "utils/inval.h"

#include "acl/access.h"
#include "acl/grants.h"
#include "base/common.h"
#include "notify/access_commands.h"
#include "notify/shared_channel.h"

static ProcessUtility_hook_type previous_hook = NULL;

static void
check_listen(const char *channel)
{
	/* A standby refuses every LISTEN by itself. */
	if (RecoveryInProgress())
		return;

	/* A transaction that holds its locks already would not hear of an update or a new name. */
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

/* Runs after the command, which has checked the roles and may have dropped the extension. */
static void
after_drop_owned(const List *roles)
{
	ListCell *cell;

	if (!tables_exist())
		return;
	foreach(cell, roles)
		grants_revoke_all(get_rolespec_oid(lfirst_node(RoleSpec, cell), false));
}

static void
run_command(PlannedStmt *statement, const char *text, bool read_only_tree, ProcessUtilityContext context,
			ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *destination,
			QueryCompletion *completion)
{
	ProcessUtility_hook_type next = previous_hook != NULL ? previous_hook : standard_ProcessUtility;
	Node *command = statement->utilityStmt;

	/* Not afterwards: some commands, such as ROLLBACK, free their statement. */
	const List *disowned = IsA(command, DropOwnedStmt) ? castNode(DropOwnedStmt, command)->roles : NIL;

	if (IsA(command, ListenStmt))
		check_listen(castNode(ListenStmt, command)->conditionname);
	next(statement, text, read_only_tree, context, parameters, environment, destination, completion);
	if (disowned != NIL)
		after_drop_owned(disowned);
}

/* Only while the library is being preloaded. */
void
access_commands_install_hook(void)
{
	previous_hook = ProcessUtility_hook;
	ProcessUtility_hook = run_command;
}

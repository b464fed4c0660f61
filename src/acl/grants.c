/*
 * grants.c
 *	  Changing the grants: stream_grant, stream_revoke, and our part of DROP OWNED.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "common/pg_prng.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "acl/access.h"
#include "acl/grants.h"
#include "base/arguments.h"
#include "xact/transaction.h"

/* A row of stream_grants. */
typedef struct Grant
{
	Oid role; /* ACL_ID_PUBLIC stands for all roles */
	const char *privilege;
	const char *prefix;
} Grant;

/* Check the arguments of stream_grant or stream_revoke. */
static Grant
grant_arguments(FunctionCallInfo fcinfo)
{
	const char *role;
	const char *name;
	Privilege privilege;
	Grant grant;

	require_argument(fcinfo, 0, "role");
	require_argument(fcinfo, 1, "privilege");
	grant.prefix = prefix_argument(fcinfo, 2);

	name = TextDatumGetCString(PG_GETARG_DATUM(1));
	privilege = access_privilege_named(name);
	if (privilege == NUM_PRIVILEGES)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unrecognized stream privilege \"%s\"", name),
				errhint("Use \"read\", \"append\", \"consume\", \"manage\" or \"listen\"."));
	if (privilege == PRIVILEGE_LISTEN && grant.prefix[0] != '\0')
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("stream privilege \"listen\" takes no prefix"),
				errdetail("The shared channel names every stream."));
	grant.privilege = access_privilege_name(privilege);

	/*
	 * "public" in any case means all roles, which get_role_oid() gives as 0.
	 * But a role can be named "PUBLIC", and then that role is meant.
	 */
	role = TextDatumGetCString(PG_GETARG_DATUM(0));
	grant.role = get_role_oid(role, pg_strcasecmp(role, "public") == 0);
	return grant;
}

/*
 * Check that the caller may change grants, and open the table.  Its lock allows
 * one changing transaction at a time, and does not hold up checks.
 */
static Relation
begin_grant_change(const char *function)
{
	if (!access_is_owner(GetUserId()))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to change stream grants"),
				errdetail("Only superusers and the database's owner may call %s.", function));
	PreventCommandIfReadOnly(function);
	transaction_require_durability();

	return tables_open(TABLE_GRANTS, ShareRowExclusiveLock);
}

/*
 * Delete the grants of dropped roles from one page, chosen at random.
 *
 * Nothing tells this database that a role was dropped.  So each change of a
 * grant clears a page, which is all of a small table.  The caller holds the
 * lock of begin_grant_change(), which makes SnapshotSelf exact.
 */
static void
clear_dropped_roles(Relation table)
{
	BlockNumber pages = RelationGetNumberOfBlocks(table);
	TableScanDesc scan;
	HeapTuple tuple;

	if (pages == 0)
		return;

	scan = table_beginscan_strat(table, SnapshotSelf, 0, NULL, false, false);
	heap_setscanlimits(scan, (BlockNumber) pg_prng_uint64_range(&pg_global_prng_state, 0, pages - 1), 1);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		bool isnull;
		Datum role = heap_getattr(tuple, GRANTS_ROLE + 1, RelationGetDescr(table), &isnull);

		if (DatumGetObjectId(role) != ACL_ID_PUBLIC && !SearchSysCacheExists1(AUTHOID, role))
			rows_delete(TABLE_GRANTS, &tuple->t_self);
	}
	table_endscan(scan);
}

/*
 * Close the table, and have all backends forget their cached grants at commit.
 *
 * One invalidation serves for the commit or rollback of a whole subtransaction.
 * Thousands would overflow the shared queue, and empty every backend's caches.
 */
static void
end_grant_change(Relation table)
{
	static FullTransactionId invalidated_in = {0};

	clear_dropped_roles(table);
	if (!FullTransactionIdEquals(invalidated_in, GetCurrentFullTransactionId()))
	{
		CacheInvalidateRelcache(table);
		invalidated_in = GetCurrentFullTransactionId();
	}
	access_forget();
	table_close(table, NoLock);
	CommandCounterIncrement();
}

/*
 * Does the grant exist?  Without a privilege, it stands for all grants of its
 * role.  With "delete" the rows found are deleted, for which the caller must
 * have called begin_grant_change().
 */
static bool
find_grants(const Grant *grant, bool delete)
{
	ScanKeyData keys[3];
	bool found = false;
	RowScan rows;

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(grant->role));
	if (grant->privilege != NULL)
	{
		key_text(&keys[1], 2, BTEqualStrategyNumber, grant->privilege);
		key_text(&keys[2], 3, BTEqualStrategyNumber, grant->prefix);
	}
	rows_begin(&rows, INDEX_GRANTS, LATEST, grant->privilege != NULL ? 3 : 1, keys);
	while (rows_next(&rows, ForwardScanDirection))
	{
		found = true;
		if (!delete)
			break;
		rows_delete(TABLE_GRANTS, &rows.tid);
	}
	rows_end(&rows);
	return found;
}

SQL_FUNCTION(stream_grant)
{
	Relation table = begin_grant_change("stream_grant()");
	Grant grant = grant_arguments(fcinfo);
	ItemPointerData tid;

	if (!find_grants(&grant, false))
	{
		Datum values[GRANTS_COLUMNS] = {
			[GRANTS_ROLE] = ObjectIdGetDatum(grant.role),
			[GRANTS_PRIVILEGE] = CStringGetTextDatum(grant.privilege),
			[GRANTS_PREFIX] = CStringGetTextDatum(grant.prefix),
		};
		const bool nulls[GRANTS_COLUMNS] = {false};

		rows_insert(TABLE_GRANTS, values, nulls, &tid);
	}
	end_grant_change(table);
	PG_RETURN_VOID();
}

SQL_FUNCTION(stream_revoke)
{
	Relation table = begin_grant_change("stream_revoke()");
	Grant grant = grant_arguments(fcinfo);

	if (!find_grants(&grant, true))
		ereport(WARNING,
				errcode(ERRCODE_WARNING_PRIVILEGE_NOT_REVOKED),
				errmsg("no \"%s\" grant on prefix \"%s\" to revoke", grant.privilege, grant.prefix),
				errhint("Name the role, privilege and prefix exactly as they were granted; see stream_grants."));
	end_grant_change(table);
	PG_RETURN_VOID();
}

/*
 * Revoke all of a role's grants, for DROP OWNED.  As with Postgres's own
 * privileges, a caller who may not revoke them gets a warning.
 */
static void
revoke_all(Oid role)
{
	Grant all = {.role = role};
	Relation table;

	if (!find_grants(&all, false))
		return;
	if (!access_is_owner(GetUserId()))
	{
		ereport(WARNING,
				errcode(ERRCODE_WARNING_PRIVILEGE_NOT_REVOKED),
				errmsg("stream grants of role \"%s\" could not be revoked", GetUserNameFromId(role, false)),
				errdetail("Only superusers and the database's owner may revoke them."));
		return;
	}

	table = begin_grant_change("DROP OWNED");
	(void) find_grants(&all, true);
	end_grant_change(table);
}

/*
 * DROP OWNED revokes what a role was granted in the database, but Postgres does
 * not know that the rows of stream_grants are part of that.  Revoke them after
 * the command, which has checked the roles and may have dropped the extension.
 */
void
grants_utility(Node *command, UtilityCall *call)
{
	const List *roles = IsA(command, DropOwnedStmt) ? castNode(DropOwnedStmt, command)->roles : NIL;
	ListCell *cell;

	utility_continue(call);
	if (roles == NIL || !tables_exist())
		return;
	foreach(cell, roles)
		revoke_all(get_rolespec_oid(lfirst_node(RoleSpec, cell), false));
}

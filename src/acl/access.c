/*
 * access.c
 *	  Who may do what to which streams.
 *
 * A grant gives a role one privilege on all streams whose name has a prefix.
 * Each backend caches the grants that apply to the roles it has acted as, and
 * reads no others: it goes from a role to the roles that it is a member of.
 *
 * Changing a grant invalidates stream_grants in the relation cache, which
 * reaches every backend, also on standbys, when the change commits.  A change
 * by SQL does so through the table's guard triggers.  While those are disabled,
 * nothing that was read from the table is kept from one check to the next.
 */
#include "postgres.h"

#include "catalog/pg_auth_members.h"
#include "catalog/pg_authid.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "acl/access.h"
#include "acl/prefix_set.h"
#include "rel/rows.h"

/*
 * A role inherits a set of prefixes from each role that it is a member of.  It
 * copies the sets of up to this size into one, and points to the larger ones.
 * So many memberships do not make a check slow, and many members do not make
 * the cache large.
 */
#define MAX_COPIED_PREFIXES 16

/* What was granted directly to one role, or to public. */
typedef struct Grantee
{
	Oid role;
	PrefixSet granted[NUM_PRIVILEGES];
} Grantee;

/* All that one role may do, including what it inherits. */
typedef struct RoleAccess
{
	Oid role;
	bool owner;	  /* may do everything; the fields below are then not set */
	bool monitor; /* has the privileges of pg_monitor */
	PrefixSet copied[NUM_PRIVILEGES];
	List *shared[NUM_PRIVILEGES]; /* of PrefixSet, each in a Grantee */
} RoleAccess;

static const char *const privilege_names[NUM_PRIVILEGES] = {"read", "append", "consume", "manage", "listen"};

static MemoryContext cache_context = NULL;
static HTAB *cached_grantees = NULL;  /* of Grantee */
static HTAB *cached_roles = NULL;	  /* of RoleAccess; NULL if nothing is cached */
static uint64 role_changes = 0;		  /* invalidations of roles and databases so far */
static uint64 cached_version = 0;	  /* access_version() when the cache was emptied */
static bool cached_unguarded = false; /* the cache holds grants that can change unannounced */

/* Does the role count as the database's owner?  A superuser always does. */
bool
access_is_owner(Oid role)
{
	return has_privs_of_role(role, ROLE_PG_DATABASE_OWNER);
}

static void
on_role_invalidation(Datum arg, int cache, uint32 hash)
{
	role_changes++;
}

static HTAB *
create_hash_table(const char *name, Size entry_size)
{
	HASHCTL options = {.keysize = sizeof(Oid), .entrysize = entry_size, .hcxt = cache_context};

	return hash_create(name, 8, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static void
reset_cache(uint64 version)
{
	if (cache_context == NULL)
	{
		cache_context = AllocSetContextCreate(TopMemoryContext, "streams grants", ALLOCSET_SMALL_SIZES);
		CacheRegisterSyscacheCallback(AUTHOID, on_role_invalidation, (Datum) 0);
		CacheRegisterSyscacheCallback(AUTHMEMROLEMEM, on_role_invalidation, (Datum) 0);
		CacheRegisterSyscacheCallback(DATABASEOID, on_role_invalidation, (Datum) 0);
	}
	cached_roles = NULL;
	MemoryContextReset(cache_context);
	cached_grantees = create_hash_table("streams grantees", sizeof(Grantee));
	cached_roles = create_hash_table("streams roles", sizeof(RoleAccess));
	cached_version = version;
	cached_unguarded = false;
}

/* Empty the cache, after a change of grants that no invalidation announces. */
void
access_forget(void)
{
	cached_roles = NULL;
}

const char *
access_privilege_name(Privilege privilege)
{
	return privilege_names[privilege];
}

/* Returns NUM_PRIVILEGES for an unknown name. */
Privilege
access_privilege_named(const char *name)
{
	Privilege privilege = 0;

	while (privilege < NUM_PRIVILEGES && pg_strcasecmp(name, privilege_names[privilege]) != 0)
		privilege++;
	return privilege;
}

/*
 * Read a role's own rows of stream_grants.  The prefixes go into the cache's
 * memory.
 */
static Grantee
load_grantee(Oid role)
{
	List *prefixes[NUM_PRIVILEGES] = {NIL};
	Grantee grantee = {.role = role};
	MemoryContext caller;
	ScanKeyData key;
	RowScan rows;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(role));
	rows_begin(&rows, INDEX_GRANTS, LATEST, 1, &key);
	while (rows_next(&rows, ForwardScanDirection))
	{
		Privilege privilege = access_privilege_named(TextDatumGetCString(rows.values[GRANTS_PRIVILEGE]));
		const char *prefix = TextDatumGetCString(rows.values[GRANTS_PREFIX]);

		if (privilege < NUM_PRIVILEGES)
			prefixes[privilege] = lappend(prefixes[privilege], MemoryContextStrdup(cache_context, prefix));
	}
	rows_end(&rows);

	caller = MemoryContextSwitchTo(cache_context);
	for (Privilege privilege = 0; privilege < NUM_PRIVILEGES; privilege++)
		grantee.granted[privilege] = prefix_set_make(prefixes[privilege]);
	MemoryContextSwitchTo(caller);
	return grantee;
}

/* Return a role's own grants.  An error in loading them leaves no entry behind. */
static Grantee *
grantee_of(Oid role)
{
	Grantee *grantee = hash_search(cached_grantees, &role, HASH_FIND, NULL);

	if (grantee == NULL)
	{
		Grantee loaded = load_grantee(role);

		grantee = hash_search(cached_grantees, &role, HASH_ENTER, NULL);
		*grantee = loaded;
	}
	return grantee;
}

/*
 * Return the role and all roles whose privileges it has.  Postgres keeps such a
 * list too, but does not export it.
 */
static List *
inherited_roles(Oid role)
{
	List *roles = list_make1_oid(role);
	ListCell *cell;

	/* The loop also reaches what it appends. */
	foreach(cell, roles)
	{
		CatCList *memberships = SearchSysCacheList1(AUTHMEMMEMROLE, ObjectIdGetDatum(lfirst_oid(cell)));

		for (int i = 0; i < memberships->n_members; i++)
		{
			Oid granted = ((Form_pg_auth_members) GETSTRUCT(&memberships->members[i]->tuple))->roleid;

			CHECK_FOR_INTERRUPTS();
			if (has_privs_of_role(role, granted))
				roles = list_append_unique_oid(roles, granted);
		}
		ReleaseSysCacheList(memberships);
	}
	return roles;
}

/* Fill in one privilege of *access from a list of Grantee. */
static void
gather_prefixes(RoleAccess *access, Privilege privilege, const List *grantees)
{
	MemoryContext caller = MemoryContextSwitchTo(cache_context);
	List *copied = NIL;
	ListCell *cell;

	foreach(cell, grantees)
	{
		PrefixSet *set = &((Grantee *) lfirst(cell))->granted[privilege];

		if (set->count > MAX_COPIED_PREFIXES)
			access->shared[privilege] = lappend(access->shared[privilege], set);
		else
			for (int i = 0; i < set->count; i++)
				copied = lappend(copied, unconstify(char *, set->prefixes[i]));
	}
	access->copied[privilege] = prefix_set_make(copied);
	MemoryContextSwitchTo(caller);
}

static RoleAccess
load_access(Oid role)
{
	RoleAccess access = {.role = role, .owner = access_is_owner(role)};
	List *grantees = NIL;
	ListCell *cell;
	List *roles;

	if (access.owner)
		return access;

	/* A stamp of 0 means that the table's guard triggers are disabled. */
	cached_unguarded |= tables_stamp(TABLE_GRANTS) == 0;
	access.monitor = has_privs_of_role(role, ROLE_PG_MONITOR);
	roles = lappend_oid(inherited_roles(role), ACL_ID_PUBLIC);
	foreach(cell, roles)
		grantees = lappend(grantees, grantee_of(lfirst_oid(cell)));
	for (Privilege privilege = 0; privilege < NUM_PRIVILEGES; privilege++)
		gather_prefixes(&access, privilege, grantees);
	return access;
}

/*
 * Return what the role may do, from the cache if that is current.  The result
 * is good until the next call.
 *
 * An invalidation that arrives while we load leaves cached_version behind, so
 * the next call loads again.
 */
static const RoleAccess *
access_of(Oid role)
{
	static RoleAccess *last = NULL;
	uint64 version;

	/* A transaction that holds its locks already would not hear of a revoke. */
	AcceptInvalidationMessages();
	version = access_version();
	if (cached_roles == NULL || version != cached_version)
	{
		last = NULL;
		reset_cache(version);
	}

	if (last == NULL || last->role != role)
		last = hash_search(cached_roles, &role, HASH_FIND, NULL);
	if (last == NULL)
	{
		RoleAccess loaded = load_access(role);

		last = hash_search(cached_roles, &role, HASH_ENTER, NULL);
		*last = loaded;
	}
	return last;
}

/*
 * Has the role this privilege on the stream?  Given a prefix in place of a
 * name, this answers whether it has the privilege on all names with that
 * prefix.
 */
bool
access_role_allowed(Oid role, Privilege privilege, const char *stream)
{
	const RoleAccess *access = access_of(role);
	ListCell *cell;

	if (access->owner || prefix_set_covers(&access->copied[privilege], stream))
		return true;
	foreach(cell, access->shared[privilege])
		if (prefix_set_covers(lfirst(cell), stream))
			return true;
	return false;
}

/* access_role_allowed() for the current user. */
bool
access_allowed(Privilege privilege, const char *stream)
{
	return access_role_allowed(GetUserId(), privilege, stream);
}

/*
 * May the current user see every row of the monitoring functions?  Those show
 * no stream's content.
 */
bool
access_may_monitor_all(void)
{
	const RoleAccess *access = access_of(GetUserId());

	return access->owner || access->monitor;
}

/* May the current user see this stream in the monitoring functions? */
bool
access_may_monitor(const char *stream)
{
	return access_may_monitor_all() || access_allowed(PRIVILEGE_READ, stream) || access_allowed(PRIVILEGE_CONSUME, stream);
}

static List *
append_prefixes(List *prefixes, const PrefixSet *set)
{
	for (int i = 0; i < set->count; i++)
		prefixes = lappend(prefixes, pstrdup(set->prefixes[i]));
	return prefixes;
}

/* Return copies of the prefixes of the grants by which access_may_monitor() lets the current user see a stream. */
List *
access_monitored_prefixes(void)
{
	static const Privilege privileges[] = {PRIVILEGE_READ, PRIVILEGE_CONSUME};
	const RoleAccess *access = access_of(GetUserId());
	List *prefixes = NIL;
	ListCell *cell;

	for (int i = 0; i < lengthof(privileges); i++)
	{
		prefixes = append_prefixes(prefixes, &access->copied[privileges[i]]);
		foreach(cell, access->shared[privileges[i]])
			prefixes = append_prefixes(prefixes, lfirst(cell));
	}
	return prefixes;
}

/* Raise an error unless access_role_allowed(). */
void
access_require_of(Oid role, Privilege privilege, const char *stream)
{
	if (access_role_allowed(role, privilege, stream))
		return;

	/*
	 * The tables of 0.1.0 have no guard triggers, so a grant that a restore or
	 * a subscription wrote has invalidated nothing.  Look again before refusing.
	 */
	if (tables_schema_version() == SCHEMA_0_1)
		access_forget();
	if (!access_role_allowed(role, privilege, stream))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for stream \"%s\"", stream),
				errdetail("Role \"%s\" has no \"%s\" grant that covers this name.",
						  GetUserNameFromId(role, false), privilege_names[privilege]),
				errhint("The database's owner can give one with stream_grant."));
}

void
access_require(Privilege privilege, const char *stream)
{
	access_require_of(GetUserId(), privilege, stream);
}

/*
 * Return a number that changes whenever a check may come out differently, as of
 * the invalidations that this backend has accepted.
 */
uint64
access_version(void)
{
	static uint64 unannounced_changes = 0;

	if (cached_unguarded)
		unannounced_changes++;
	return role_changes + unannounced_changes + tables_version(TABLE_GRANTS);
}

/*
 * compat.h
 *	  Every difference between the supported PostgreSQL versions.
 */
#ifndef STREAMS_COMPAT_H
#define STREAMS_COMPAT_H

#if PG_VERSION_NUM < 150000
#error "streams needs PostgreSQL 15 or later"
#endif

#include "access/heapam.h"
#include "access/nbtree.h"
#include "access/tableam.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lwlock.h"
#include "storage/proc.h"
#include "utils/acl.h"
#include "utils/backend_status.h"
#include "utils/rel.h"
#include "utils/wait_event.h"

/* libpq/libpq.h would need the headers of GSSAPI and OpenSSL. */
extern bool pq_check_connection(void);

/* Postgres has no wrapper for this. */
#ifdef __GNUC__
#define compat_prefetch(address) __builtin_prefetch(address, 1)
#else
#define compat_prefetch(address) ((void) (address))
#endif

#if PG_VERSION_NUM >= 160000

#include "catalog/pg_database.h"
#include "varatt.h"

typedef TU_UpdateIndexes IndexUpdates;

#define compat_updates_indexes(updates) ((updates) != TU_None)
#define compat_owns_database(dbid) object_ownercheck(DatabaseRelationId, dbid, GetUserId())
#define compat_owns_table(relid) object_ownercheck(RelationRelationId, relid, GetUserId())
#define compat_file_locator(rel) ((rel)->rd_locator)
#define compat_file_number(rel) ((rel)->rd_locator.relNumber)
#define compat_backend_status(n) pgstat_get_local_beentry_by_index(n)
#define compat_enable_trigger(table, name, when, mode) EnableDisableTrigger(table, name, InvalidOid, when, false, false, mode)
#define compat_btree_root(index, table) _bt_getroot(index, table, BT_READ)
#define UPDATE_ALL_INDEXES TU_All

#else

/* From 16 on, Postgres marks entry points itself and hides all other symbols. */
#ifdef __GNUC__
#undef PGDLLEXPORT
#define PGDLLEXPORT __attribute__((visibility("default")))
#endif

extern PGDLLEXPORT void _PG_init(void);

typedef bool IndexUpdates;

#define compat_updates_indexes(updates) (updates)
#define compat_owns_database(dbid) pg_database_ownercheck(dbid, GetUserId())
#define compat_owns_table(relid) pg_class_ownercheck(relid, GetUserId())
#define compat_file_locator(rel) ((rel)->rd_node)
#define compat_file_number(rel) ((rel)->rd_node.relNode)
#define compat_backend_status(n) pgstat_fetch_stat_local_beentry(n)
#define compat_enable_trigger(table, name, when, mode) EnableDisableTrigger(table, name, when, false, mode)
#define compat_btree_root(index, table) _bt_getroot(index, BT_READ)
#define UPDATE_ALL_INDEXES true

#endif

#if PG_VERSION_NUM >= 170000

#define compat_wait_event(name) WaitEventExtensionNew(name)
#define compat_proc_number() MyProcNumber
#define compat_lock_is_held(tag, mode) LockHeldByMe(tag, mode, false)
#define compat_test_for_old_snapshot(snapshot, rel, page) ((void) 0)

#else

#define compat_wait_event(name) ((void) (name), PG_WAIT_EXTENSION)
#define compat_proc_number() (MyProc->pgprocno)
#define compat_lock_is_held(tag, mode) LockHeldByMe(tag, mode)
#define compat_test_for_old_snapshot(snapshot, rel, page) TestForOldSnapshot(snapshot, rel, page)

#endif

#if PG_VERSION_NUM >= 180000
#define NORETURN pg_noreturn
#define COMPAT_EXECUTE_ONCE_PARAMETER
#define COMPAT_EXECUTE_ONCE_ARGUMENT
#else
#define NORETURN pg_attribute_noreturn()
#define COMPAT_EXECUTE_ONCE_PARAMETER , bool execute_once
#define COMPAT_EXECUTE_ONCE_ARGUMENT , execute_once
#endif

#if PG_VERSION_NUM >= 190000
#define compat_index_beginscan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, NULL, nkeys, 0, SO_NONE)
#elif PG_VERSION_NUM >= 180000
#define compat_index_beginscan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, NULL, nkeys, 0)
#else
#define compat_index_beginscan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, nkeys, 0)
#endif

#if PG_VERSION_NUM >= 190000
#define compat_find_leaf(index, table, key, buffer, access) ((void) _bt_search(index, table, key, buffer, access, false))
#elif PG_VERSION_NUM >= 170000
#define compat_find_leaf(index, table, key, buffer, access) _bt_freestack(_bt_search(index, table, key, buffer, access))
#elif PG_VERSION_NUM >= 160000
#define compat_find_leaf(index, table, key, buffer, access) _bt_freestack(_bt_search(index, table, key, buffer, access, NULL))
#else
#define compat_find_leaf(index, table, key, buffer, access) _bt_freestack(_bt_search(index, key, buffer, access, NULL))
#endif

#if PG_VERSION_NUM >= 190000
#define compat_index_row(info, slot, estate, updates) \
	ExecInsertIndexTuples(info, estate, (updates) == TU_Summarizing ? EIIT_ONLY_SUMMARIZING : 0, slot, NIL, NULL)
#define compat_index_unique_row(info, slot, estate, conflict) \
	ExecInsertIndexTuples(info, estate, EIIT_NO_DUPE_ERROR, slot, NIL, conflict)
#elif PG_VERSION_NUM >= 160000
#define compat_index_row(info, slot, estate, updates) \
	ExecInsertIndexTuples(info, slot, estate, false, false, NULL, NIL, (updates) == TU_Summarizing)
#define compat_index_unique_row(info, slot, estate, conflict) \
	ExecInsertIndexTuples(info, slot, estate, false, true, conflict, NIL, false)
#else
#define compat_index_row(info, slot, estate, updates) \
	((void) (updates), ExecInsertIndexTuples(info, slot, estate, false, false, NULL, NIL))
#define compat_index_unique_row(info, slot, estate, conflict) \
	ExecInsertIndexTuples(info, slot, estate, false, true, conflict, NIL)
#endif

#if PG_VERSION_NUM >= 190000

/* For passing on what a signal handler was called with. */
#define SIGNAL_ARG_NAMES postgres_signal_arg, pg_siginfo

#define compat_update_row(table, tid, slot, failure, mode, updates) \
	table_tuple_update(table, tid, slot, GetCurrentCommandId(true), 0, InvalidSnapshot, InvalidSnapshot, true, failure, mode, updates)
#define compat_delete_row(table, tid, wait, failure) \
	table_tuple_delete(table, tid, GetCurrentCommandId(true), 0, InvalidSnapshot, InvalidSnapshot, wait, failure)

/* A tranche's name is kept in shared memory, so no process needs to register it. */
#define compat_new_tranche(name) LWLockNewTrancheId(name)
#define compat_register_tranche(id, name) ((void) 0)

/* The one table that a REPACK statement names, with its options; else NULL. */
static inline const RangeVar *
compat_repacked_table(const Node *statement, const List **options)
{
	const RepackStmt *repack = (const RepackStmt *) statement;

	if (!IsA(statement, RepackStmt) || repack->relation == NULL)
		return NULL;
	*options = repack->params;
	return repack->relation->relation;
}

static inline void
compat_prune_page(Relation table, Buffer buffer)
{
	Buffer visibility_map = InvalidBuffer;

	heap_page_prune_opt(table, buffer, &visibility_map, false);
	if (BufferIsValid(visibility_map))
		ReleaseBuffer(visibility_map);
}

#else

#define SIGNAL_ARG_NAMES postgres_signal_arg
#define compat_update_row(table, tid, slot, failure, mode, updates) \
	table_tuple_update(table, tid, slot, GetCurrentCommandId(true), InvalidSnapshot, InvalidSnapshot, true, failure, mode, updates)
#define compat_delete_row(table, tid, wait, failure) \
	table_tuple_delete(table, tid, GetCurrentCommandId(true), InvalidSnapshot, InvalidSnapshot, wait, failure, false)
#define compat_new_tranche(name) LWLockNewTrancheId()
#define compat_register_tranche(id, name) LWLockRegisterTranche(id, name)
#define compat_repacked_table(statement, options) ((void) (options), NULL)
#define compat_prune_page(table, buffer) heap_page_prune_opt(table, buffer)

#endif

#endif /* STREAMS_COMPAT_H */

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
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/acl.h"
#include "utils/backend_status.h"
#include "utils/rel.h"
#include "utils/wait_event.h"

/* libpq/libpq.h would need the headers of GSSAPI and OpenSSL. */
extern bool pq_check_connection(void);

#if PG_VERSION_NUM >= 160000

#include "catalog/pg_database.h"
#include "varatt.h"

typedef TU_UpdateIndexes IndexUpdates;

#define compat_updates_indexes(updates) ((updates) != TU_None)
#define compat_index_row(info, slot, estate, updates) \
	ExecInsertIndexTuples(info, slot, estate, false, false, NULL, NIL, (updates) == TU_Summarizing)
#define compat_index_unique_row(info, slot, estate, conflict) \
	ExecInsertIndexTuples(info, slot, estate, false, true, conflict, NIL, false)
#define compat_owns_database(dbid) object_ownercheck(DatabaseRelationId, dbid, GetUserId())
#define compat_owns_table(relid) object_ownercheck(RelationRelationId, relid, GetUserId())
#define compat_file_number(rel) ((rel)->rd_locator.relNumber)
#define compat_backend_status(n) pgstat_get_local_beentry_by_index(n)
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
#define compat_index_row(info, slot, estate, updates) \
	((void) (updates), ExecInsertIndexTuples(info, slot, estate, false, false, NULL, NIL))
#define compat_index_unique_row(info, slot, estate, conflict) \
	ExecInsertIndexTuples(info, slot, estate, false, true, conflict, NIL)
#define compat_owns_database(dbid) pg_database_ownercheck(dbid, GetUserId())
#define compat_owns_table(relid) pg_class_ownercheck(relid, GetUserId())
#define compat_file_number(rel) ((rel)->rd_node.relNode)
#define compat_backend_status(n) pgstat_fetch_stat_local_beentry(n)
#define UPDATE_ALL_INDEXES true

#endif

#if PG_VERSION_NUM >= 170000

#define compat_wait_event(name) WaitEventExtensionNew(name)
#define compat_proc_number() MyProcNumber
#define compat_lock_is_held(tag, mode) LockHeldByMe(tag, mode, false)

#else

#define compat_wait_event(name) ((void) (name), PG_WAIT_EXTENSION)
#define compat_proc_number() (MyProc->pgprocno)
#define compat_lock_is_held(tag, mode) LockHeldByMe(tag, mode)

#endif

#if PG_VERSION_NUM >= 180000
#define NORETURN pg_noreturn
#define compat_fast_path_slots() FastPathLockSlotsPerBackend()
#define compat_index_beginscan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, NULL, nkeys, 0)
#else
#define NORETURN pg_attribute_noreturn()
#define compat_fast_path_slots() FP_LOCK_SLOTS_PER_BACKEND
#define compat_index_beginscan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, nkeys, 0)
#endif

#endif /* STREAMS_COMPAT_H */

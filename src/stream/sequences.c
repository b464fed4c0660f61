/*
 * sequences.c
 *	  The sequences of stream ids, of the retention gate and of feeds' numbers.
 *
 * All are driven by setval().  nextval() would change what lastval() returns
 * to the caller, and only on the rare append that creates a stream.  It also
 * logs values ahead, whereas a standby relies on knowing the last id exactly.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "commands/sequence.h"
#include "replication/logicalworker.h"
#include "storage/bufmgr.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"

#include "rel/rows.h"
#include "shmem/databases.h"
#include "shmem/segment.h"
#include "stream/append_lock.h"
#include "stream/features.h"
#include "stream/sequences.h"
#include "xact/cache_generation.h"

typedef struct CachedSequence
{
	const char *name;
	const char *name_at_0_1;
	Oid relid;
	uint64 version; /* of the catalog table, when relid was looked up */
} CachedSequence;

static CachedSequence last_id = {.name = "stream_last_id", .name_at_0_1 = "stream_last_id"};
static CachedSequence gate = {.name = "stream_activations", .name_at_0_1 = "stream_activated"};
static CachedSequence feed_bound = {.name = "stream_feed_last_seq"};
static CachedSequence feed_restore = {.name = "stream_feed_restore"};

/*
 * Look up a sequence's OID.  The sequences come and go with the catalog table,
 * so that table's version tells when to look again.
 */
static Oid
sequence_oid(CachedSequence *sequence)
{
	Relation catalog = tables_open(TABLE_CATALOG, AccessShareLock);

	if (sequence->version != tables_version(TABLE_CATALOG) || get_rel_relkind(sequence->relid) != RELKIND_SEQUENCE)
	{
		sequence->relid = tables_find_member(tables_schema_version() == SCHEMA_0_1 ? sequence->name_at_0_1 : sequence->name);
		sequence->version = tables_version(TABLE_CATALOG);
	}
	table_close(catalog, AccessShareLock);
	return sequence->relid;
}

/*
 * Set a sequence, and return the value.
 *
 * This acts as the bootstrap superuser, which is safe since setval() runs no
 * user code, and an abort restores the user id.  A logical replication worker
 * may do it in a read-only transaction, since it applies rows there too.
 */
static int64
set_value(Oid relid, int64 value)
{
	bool read_only = XactReadOnly;
	Oid user;
	int context;

	XactReadOnly = read_only && !IsLogicalWorker();
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, context | SECURITY_LOCAL_USERID_CHANGE);
	(void) DirectFunctionCall2(setval_oid, ObjectIdGetDatum(relid), Int64GetDatum(value));
	SetUserIdAndSecContext(user, context);
	XactReadOnly = read_only;
	return value;
}

/*
 * Read a sequence's one row.  Returns 0 if the sequence was restarted.
 * pg_sequence_last_value() would keep its lock to the end of the transaction,
 * and so through a wait.
 */
static int64
read_value(Relation relation)
{
	Buffer buffer = ReadBuffer(relation, 0);
	Page page = BufferGetPage(buffer);
	const FormData_pg_sequence_data *row;
	HeapTupleHeader header;
	int64 value;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	header = (HeapTupleHeader) PageGetItem(page, PageGetItemId(page, FirstOffsetNumber));
	row = (Form_pg_sequence_data) ((char *) header + header->t_hoff);
	value = row->is_called ? row->last_value : 0;
	UnlockReleaseBuffer(buffer);
	return value;
}

static int64
get_value(CachedSequence *sequence)
{
	Relation relation = relation_open(sequence_oid(sequence), AccessShareLock);
	int64 value = read_value(relation);

	relation_close(relation, AccessShareLock);
	return value;
}

/* Read the sequence of stream ids.  It can lag behind while streams are being created. */
int64
sequences_last_id(void)
{
	return get_value(&last_id);
}

/* Return the highest id that has been handed out beyond the sequence, or 0. */
static int64
unrecorded_id(void)
{
	const DatabaseSlot *slot;
	int64 id;

	if (!shmem_is_preloaded())
		return 0;
	slot = databases_my_slot();
	registry_lock(LW_SHARED);
	id = slot->unrecorded_stream_id;
	registry_unlock();
	return id;
}

/* Return the last stream id that was handed out.  An id is in the sequence before shared memory forgets it. */
int64
sequences_highest_id(void)
{
	int64 unrecorded = unrecorded_id();
	int64 recorded = sequences_last_id();

	return Max(unrecorded, recorded);
}

/*
 * Return the highest stream id above "last" in any table, or 0.  A new stream
 * must not inherit rows whose catalog row was deleted by hand.
 */
static int64
highest_id_above(int64 last)
{
	int64 highest = rows_highest_id(INDEX_CATALOG_ID, 0, last);

	highest = features_highest_stream_id(rows_highest_id(INDEX_ENTRIES_SEQ, 0, highest));
	return highest > last ? highest : 0;
}

/*
 * Return an id such that no row has one above both it and the sequence.
 *
 * Shared memory can have missed a row only before a restart, or if it was loaded.
 * So once we have found no such row, we search again only when SQL may have
 * changed a table.  Until then the last id that shared memory saw will do, even if
 * the sequence is set back.  No lock is needed.
 */
int64
sequences_id_in_use(void)
{
	static uint64 clear_at_version = PG_UINT64_MAX;
	static uint64 clear_at_generation = NO_GENERATION;
	uint64 version = tables_version(TABLE_CATALOG) + tables_version(TABLE_ENTRIES);
	uint64 generation = cache_generation();
	int64 highest;

	if (version == clear_at_version && generation == clear_at_generation && generation != NO_GENERATION && tables_stamp(TABLE_CATALOG) != 0)
		return databases_my_slot()->last_stream_id;

	highest = highest_id_above(sequences_last_id());
	clear_at_version = highest <= sequences_highest_id() ? version : PG_UINT64_MAX;
	clear_at_generation = generation;
	return highest;
}

/* Open the sequence of stream ids for sequences_next_id(), with the lock that setval() keeps. */
Relation
sequences_open_ids(void)
{
	return relation_open(sequence_oid(&last_id), RowExclusiveLock);
}

/*
 * Hand out a stream id, above "in_use" too.  The caller shares the id lock, so the
 * sequence stays as it is.
 */
int64
sequences_next_id(Relation ids, int64 in_use)
{
	DatabaseSlot *slot = databases_my_slot();
	int64 id = read_value(ids);

	registry_lock(LW_EXCLUSIVE);
	id = slot->unrecorded_stream_id = Max(Max(id, in_use), slot->unrecorded_stream_id) + 1;
	slot->last_stream_id = id;
	registry_unlock();
	return id;
}

/*
 * Move the sequence up to "id", and to all ids that have been handed out.  The
 * caller holds the id lock exclusively, so their rows have been inserted.
 */
static void
record_ids(Relation ids, int64 id)
{
	int64 unrecorded = unrecorded_id();

	Assert(id_lock_is_held());
	id = Max(id, unrecorded);
	if (read_value(ids) < id)
		(void) set_value(RelationGetRelid(ids), id);
	if (unrecorded == 0)
		return;
	registry_lock(LW_EXCLUSIVE);
	databases_my_slot()->unrecorded_stream_id = 0;
	registry_unlock();
}

/*
 * Record the ids that this call has taken, unless the id lock is in use: creators
 * never queue for the sequence.  A later creation or delete records them then.  If
 * the server stops first, sequences_id_in_use() finds the ids in the tables.
 */
void
sequences_record_ids(void)
{
	Relation ids = relation_open(last_id.relid, NoLock); /* sequences_open_ids() has kept its lock */
	LOCKTAG id_lock;

	if (id_lock_try(&id_lock))
	{
		record_ids(ids, 0);
		brief_lock_release(&id_lock);
	}
	relation_close(ids, NoLock);
}

/* Make sure that no new stream gets this id or a lower one, even once its rows are gone.  May take the id lock. */
void
sequences_skip_id(int64 id)
{
	LOCKTAG id_lock;
	Relation ids;

	if (sequences_last_id() >= id)
		return;
	ids = sequences_open_ids();
	id_lock_acquire(&id_lock);
	record_ids(ids, id);
	brief_lock_release(&id_lock);
	relation_close(ids, NoLock);
}

/* Read the retention gate.  retention_gate.c gives the value its meaning. */
int64
sequences_activation(void)
{
	return get_value(&gate);
}

void
sequences_set_activation(int64 value)
{
	(void) set_value(sequence_oid(&gate), value);
}

/* Read the bound on the numbers of feeds; see feed/feed_counter.c. */
int64
sequences_feed_bound(void)
{
	return get_value(&feed_bound);
}

void
sequences_set_feed_bound(int64 value)
{
	(void) set_value(sequence_oid(&feed_bound), value);
}

/* Read the state of a restore of feeds; see feed/restore_state.c. */
int64
sequences_feed_restore(void)
{
	return get_value(&feed_restore);
}

void
sequences_set_feed_restore(int64 value)
{
	(void) set_value(sequence_oid(&feed_restore), value);
}

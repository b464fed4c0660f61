/*
 * guard.c
 *	  stream_guard, the trigger on the extension's own tables.
 *
 * The extension's functions fire no triggers, so the guards cost them nothing
 * and see everyone else: DML by hand, test cleaners, restores and logical
 * replication.  Each change voids what is cached.  Then it is let through,
 * repaired (stream_repair.c) or refused, so that no seq is given out twice and
 * no reader is left stuck.  README.md has the rules.
 */
#include "postgres.h"

#include "access/table.h"
#include "commands/trigger.h"
#include "replication/logicalworker.h"
#include "replication/worker_internal.h"
#include "storage/lmgr.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/inval.h"

#include "base/common.h"
#include "base/intervals.h"
#include "guard/stream_repair.h"
#include "shmem/databases.h"
#include "stream/entries.h"
#include "stream/features.h"
#include "stream/rechecks.h"
#include "stream/retention_gate.h"
#include "stream/sequences.h"
#include "xact/cache_generation.h"
#include "xact/transaction.h"

#define COLUMN(n) (1U << (n))

/* The columns that an UPDATE may change.  A table that is not listed has none. */
static const uint32 updatable[NUM_TABLES] = {
	[TABLE_CATALOG] = ~(COLUMN(CATALOG_ID) | COLUMN(CATALOG_NAME) | COLUMN(CATALOG_TRIMMED_SEQ) |
						COLUMN(CATALOG_COUNTED_SEQ) | COLUMN(CATALOG_COUNTED_ENTRIES)),
	[TABLE_ENTRIES] = COLUMN(ENTRIES_CREATED_AT) | COLUMN(ENTRIES_DATA) | COLUMN(ENTRIES_BYTES) | COLUMN(ENTRIES_KEY),
	[TABLE_SCHEDULED] = COLUMN(SCHEDULED_DATA) | COLUMN(SCHEDULED_BYTES),
	[TABLE_GRANTS] = ~0U,
	[TABLE_FEEDS] = COLUMN(FEEDS_KEEP),
};

/*
 * What the row trigger remembers from one row of a statement to the next.  It
 * is kept in the trigger's fn_extra, so each table and each nested statement
 * has its own.
 */
typedef struct GuardStatement
{
	bool deleted_rows;	  /* after_rows_deleted() has run */
	bool copied_stream;	  /* a COPY has loaded a catalog row */
	bool found_entries;	  /* one of the copied streams has entries already */
	int64 empty_from;	  /* no stream with an id from here ... */
	int64 empty_to;		  /* ... to just below here has entries */
	int64 highest_linked; /* the highest stream id in the links loaded so far */
} GuardStatement;

static int64
int64_column(TupleTableSlot *row, int column)
{
	slot_getallattrs(row);
	return DatumGetInt64(row->tts_values[column]);
}

static bool
statement_is_copy(void)
{
	return ActivePortal != NULL && ActivePortal->commandTag == CMDTAG_COPY;
}

/* Refuse an UPDATE that has changed a column which "updatable" does not list. */
static void
check_update(TableId id, TupleTableSlot *old, TupleTableSlot *new)
{
	slot_getallattrs(old);
	slot_getallattrs(new);
	for (int i = 0; i < old->tts_tupleDescriptor->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(old->tts_tupleDescriptor, i);

		if ((updatable[id] & COLUMN(i)) || (old->tts_isnull[i] && new->tts_isnull[i]))
			continue;
		if (old->tts_isnull[i] || new->tts_isnull[i] ||
			!datum_image_eq(old->tts_values[i], new->tts_values[i], column->attbyval, column->attlen))
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot update column \"%s\" of a table of extension \"streams\"", NameStr(column->attname)),
					errdetail("Readers could lose entries, or get some twice."),
					errhint("Use the extension's functions."));
	}
}

/*
 * Check the settings in a stream's updated catalog row, and have retention look
 * at the stream, both as stream_configure would.
 */
static void
after_stream_updated(int64 id)
{
	const StreamSettings *settings;
	Stream stream;

	if (!catalog_find_id(id, LATEST, &stream))
		return;
	settings = &stream.settings;
	if (settings->max_entries < 0 || !interval_is_usable(&settings->ttl) ||
		!interval_is_usable(&settings->max_age) || !interval_is_usable(&settings->idle_timeout))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid setting for the stream with id %lld", (long long) id),
				errhint("Use stream_configure."));
	transaction_begin_write("UPDATE of stream_catalog");
	(void) rechecks_request(id);
}

NORETURN static void
raise_misplaced(const char *what, const Stream *stream, int64 seq)
{
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot insert %s at seq %lld of stream \"%s\"", what, (long long) seq, stream->name),
			errdetail("Readers would miss entries."),
			errhint("Use the extension's functions, or restore stream_catalog along with this table."));
}

/*
 * Find the stream that an inserted row belongs to, if the row can be checked.
 * Behind a closed retention gate it cannot: a restore loads rows in any order,
 * and only the whole makes sense.
 */
static bool
find_stream_in_use(int64 id, Stream *stream)
{
	return retention_gate_is_open() && catalog_find_id(id, LATEST, stream) && stream->name != NULL;
}

/*
 * Could readers have gone past the seq at which we have just inserted an entry?
 *
 * They could if another transaction wrote this seq, or a later one below the
 * next that we inserted ourselves.  That holds even if we have since updated or
 * deleted the other transaction's entry, so we look at all row versions.
 */
static bool
readers_may_have_passed(int64 stream_id, int64 seq)
{
	RowScan rows;
	bool found = false;

	entries_begin_versions(&rows, stream_id, seq, PG_INT64_MAX);
	while (!found && rows_next(&rows, ForwardScanDirection))
	{
		if (rows_is_inserted_by_us(&rows) && DatumGetInt64(rows.values[ENTRIES_SEQ]) > seq)
			break;
		found = !rows_is_own(&rows);
	}
	rows_end(&rows);
	return found;
}

/*
 * Refuse an entry that lies in the trimmed part of its stream, behind the end,
 * or in a gap that readers may have passed, and an end entry that is not last.
 */
static void
check_inserted_entry(TupleTableSlot *row)
{
	int64 seq = int64_column(row, ENTRIES_SEQ);
	LastEntry previous;
	LastEntry last;
	Stream stream;

	if (!find_stream_in_use(int64_column(row, ENTRIES_STREAM_ID), &stream))
		return;
	if (seq <= stream.trimmed_seq)
		raise_misplaced("an entry", &stream, seq);
	entries_last_written(&stream, seq - 1, &previous);
	entries_last_written(&stream, PG_INT64_MAX, &last);
	if (previous.kind == ENTRY_END ||
		(last.seq > seq && (!row->tts_isnull[ENTRIES_END_STATUS] || readers_may_have_passed(stream.id, seq))))
		raise_misplaced("an entry", &stream, seq);
}

/* Refuse a checkpoint past the last entry, whose consumer would skip entries. */
static void
check_inserted_checkpoint(TupleTableSlot *row)
{
	int64 seq = int64_column(row, CHECKPOINTS_SEQ);
	LastEntry last;
	Stream stream;

	if (!find_stream_in_use(int64_column(row, CHECKPOINTS_STREAM_ID), &stream))
		return;
	entries_last_visible(&stream, LATEST, &last);
	if (seq > last.seq)
		raise_misplaced("a checkpoint", &stream, seq);
}

/* Return the lowest stream id from "id" on that has an entry, even an open one. */
static int64
next_stream_with_entries(int64 id)
{
	SnapshotData dirty;
	ScanKeyData key;
	RowScan rows;

	InitDirtySnapshot(dirty);
	key_int64(&key, 1, BTGreaterEqualStrategyNumber, id);
	rows_begin(&rows, INDEX_ENTRIES_SEQ, &dirty, 1, &key);
	id = rows_next(&rows, ForwardScanDirection) ? DatumGetInt64(rows.values[ENTRIES_STREAM_ID]) : PG_INT64_MAX;
	rows_end(&rows);
	return id;
}

/*
 * Keep the retention gate shut until the entries of a copied stream have come,
 * unless it turns out that the entries were loaded first.
 *
 * We set the deadline before we look for entries.  So if another job of a
 * parallel restore loads them, either we see its rows, or its statement ends
 * later and cancels the deadline.
 */
static void
after_stream_copied(GuardStatement *statement, int64 id)
{
	if (!statement->copied_stream)
		retention_gate_await_entries(false);
	statement->copied_stream = true;

	if (statement->found_entries || (id >= statement->empty_from && id < statement->empty_to))
		return;
	statement->empty_from = id;
	statement->empty_to = next_stream_with_entries(id);
	statement->found_entries = statement->empty_to == id;
	if (statement->found_entries)
		retention_gate_entries_loaded();
}

static void
after_row_inserted(GuardStatement *statement, TableId id, TupleTableSlot *row)
{
	if (id == TABLE_CATALOG)
	{
		retention_gate_close();
		if (statement_is_copy())
			after_stream_copied(statement, int64_column(row, CATALOG_ID));
	}
	else if (id == TABLE_ENTRIES)
		check_inserted_entry(row);
	else if (id == TABLE_CHECKPOINTS)
		check_inserted_checkpoint(row);
	else if (id == TABLE_LINKS && int64_column(row, LINKS_STREAM_ID) > statement->highest_linked)
	{
		/* A link can outlive its stream, whose id no other stream may get. */
		statement->highest_linked = int64_column(row, LINKS_STREAM_ID);
		sequences_skip_id(statement->highest_linked);
	}
	features_row_loaded(id, row);
}

/* React, once, to a statement that has deleted rows of any table but stream_entries. */
static void
after_rows_deleted(TableId id)
{
	features_table_changed(id, ROWS_DELETED);
	if (id != TABLE_CATALOG)
		stream_repair_reschedule();
	else if (rows_table_is_empty(TABLE_CATALOG, LATEST))
		retention_gate_close(); /* a restore may follow, with triggers disabled */
}

/* AFTER ROW triggers fire only once the statement has changed all of its rows. */
static void
after_row(TableId id, const TriggerData *trigger, FmgrInfo *flinfo)
{
	TupleTableSlot *row = trigger->tg_trigslot;
	GuardStatement *statement;

	if (flinfo->fn_extra == NULL)
		flinfo->fn_extra = MemoryContextAllocZero(flinfo->fn_mcxt, sizeof(GuardStatement));
	statement = flinfo->fn_extra;

	/* The sequence may lag behind a row's id, which no other stream may get once the row is gone. */
	if (id == TABLE_CATALOG && TRIGGER_FIRED_BY_DELETE(trigger->tg_event))
		sequences_skip_id(int64_column(row, CATALOG_ID));

	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
		after_row_inserted(statement, id, row);
	else if (TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
	{
		check_update(id, row, trigger->tg_newslot);
		if (id == TABLE_CATALOG)
			after_stream_updated(int64_column(row, CATALOG_ID));
		else if (id == TABLE_FEEDS && shmem_is_preloaded())
		{
			/* A shorter "keep" can make links old at once. */
			transaction_begin_write("UPDATE of stream_feed_catalog");
			transaction_schedule_retention(GetCurrentTimestamp());
		}
	}
	else if (id == TABLE_ENTRIES)
		stream_repair_entry_deleted(int64_column(row, ENTRIES_STREAM_ID), int64_column(row, ENTRIES_SEQ));
	else if (!statement->deleted_rows)
	{
		statement->deleted_rows = true;
		after_rows_deleted(id);
	}
}

/*
 * Do we hold TRUNCATE's lock on the catalog?  If so, the TRUNCATE of
 * stream_entries probably names the catalog too, and no stream needs repair.
 * after_statement() refuses the command if that guess was wrong.
 */
static bool
has_catalog_locked(void)
{
	Relation catalog = tables_open(TABLE_CATALOG, AccessShareLock);
	bool locked = CheckRelationLockedByMe(catalog, AccessExclusiveLock, false);

	table_close(catalog, AccessShareLock);
	return locked;
}

static void
before_statement(TableId id, TriggerEvent event)
{
	if (TRIGGER_FIRED_BY_INSERT(event))
	{
		retention_gate_begin_load();
		features_loading(id);
	}
	else if (TRIGGER_FIRED_BY_TRUNCATE(event) && id == TABLE_CATALOG)
		sequences_skip_id(rows_highest_id(INDEX_CATALOG_ID, 0, 0));
	else if (TRIGGER_FIRED_BY_TRUNCATE(event) && id == TABLE_ENTRIES && !has_catalog_locked())
		stream_repair_before_truncating_entries();
}

static void
after_statement(TableId id, TriggerEvent event)
{
	if (TRIGGER_FIRED_BY_INSERT(event))
	{
		if (id == TABLE_ENTRIES)
			retention_gate_entries_loaded();
		else if (id == TABLE_CATALOG && statement_is_copy())
			retention_gate_await_entries(true); /* the row triggers can take long */
		features_table_changed(id, ROWS_LOADED);
	}
	else if (TRIGGER_FIRED_BY_TRUNCATE(event) && id == TABLE_ENTRIES)
	{
		features_table_changed(id, ROWS_DELETED);
		if (has_catalog_locked() && !rows_table_is_empty(TABLE_CATALOG, LATEST))
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot truncate stream_entries alone while stream_catalog is locked"),
					errhint("Name both tables in one TRUNCATE."));
	}
	else if (TRIGGER_FIRED_BY_TRUNCATE(event))
		after_rows_deleted(id);
}

/*
 * Accept a change that a subscription applies.  The publisher has kept the
 * rules, and sends each row that they made it change.  But nothing tells this
 * server's retention what is due, so we close the gate, and the first local
 * write starts retention anew.
 */
static void
after_replicated_change(TableId id, const TriggerData *trigger)
{
	retention_gate_close();
	if (id == TABLE_CATALOG && TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		sequences_skip_id(int64_column(trigger->tg_trigslot, CATALOG_ID));
	else if (id == TABLE_LINKS && TRIGGER_FIRED_FOR_ROW(trigger->tg_event) && TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
		sequences_skip_id(int64_column(trigger->tg_trigslot, LINKS_STREAM_ID));

	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event) && TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		features_replicated(id, trigger->tg_trigslot);
	else if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event) && TRIGGER_FIRED_BEFORE(trigger->tg_event))
		features_replicated(id, NULL);
}

/*
 * Refuse a role that a subscription has sent in binary format.  As text, a role
 * travels by its name.  In binary it is an OID, which is another role's on this
 * server, or nobody's.
 */
static void
check_replicated_roles(Relation table, TupleTableSlot *row)
{
	if (MySubscription == NULL || !MySubscription->binary)
		return;

	slot_getallattrs(row);
	for (int i = 0; i < row->tts_tupleDescriptor->natts; i++)
		if (TupleDescAttr(row->tts_tupleDescriptor, i)->atttypid == REGROLEOID && !row->tts_isnull[i] &&
			DatumGetObjectId(row->tts_values[i]) != ACL_ID_PUBLIC)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot replicate a role in table \"%s\" in binary format", RelationGetRelationName(table)),
					errdetail("Its OID can belong to another role on this server."),
					errhint("Run ALTER SUBSCRIPTION %s SET (binary = false).", quote_identifier(MySubscription->name)));
}

/*
 * The function of all three triggers on each guarded table: before each
 * statement, after each row, and after each statement.
 */
SQL_FUNCTION(stream_guard)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	TableId id = CALLED_AS_TRIGGER(fcinfo) ? tables_identify(RelationGetRelid(trigger->tg_relation)) : NUM_TABLES;

	if (id == NUM_TABLES || (TRIGGER_FIRED_FOR_ROW(trigger->tg_event) && !TRIGGER_FIRED_AFTER(trigger->tg_event)))
		ereport(ERROR,
				errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("stream_guard is only for the triggers that extension \"streams\" creates"));

	if (IsLogicalWorker() && TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		check_replicated_roles(trigger->tg_relation,
							   TRIGGER_FIRED_BY_UPDATE(trigger->tg_event) ? trigger->tg_newslot : trigger->tg_trigslot);

	/* Sessions cache the grants, but no stream depends on them. */
	if (id == TABLE_GRANTS)
	{
		CacheInvalidateRelcache(trigger->tg_relation);
		return PointerGetDatum(NULL);
	}

	/* Opening the table checks its shape, on which the code below relies. */
	table_close(tables_open(id, AccessShareLock), AccessShareLock);
	cache_generation_suspend();
	if (id == TABLE_GROUPS || id == TABLE_FEEDS)
		CacheInvalidateRelcache(trigger->tg_relation);

	if (IsLogicalWorker())
		after_replicated_change(id, trigger);
	else if (TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		after_row(id, trigger, fcinfo->flinfo);
	else if (TRIGGER_FIRED_BEFORE(trigger->tg_event))
		before_statement(id, trigger->tg_event);
	else
		after_statement(id, trigger->tg_event);
	return PointerGetDatum(NULL);
}

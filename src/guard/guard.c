/*
 * guard.c
 *	  stream_guard, the trigger on the extension's own tables.
 *
 * The functions fire no triggers, so these cost them nothing and see everyone
 * else: DML by hand, test cleaners, restores and logical replication.  Each
 * change voids what is cached.  Then it is let through, mended (stream_repair.c) or
 * refused, so that no seq is given out twice and no reader is left stuck.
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
#include "utils/lsyscache.h"

#include "base/common.h"
#include "base/intervals.h"
#include "guard/guard.h"
#include "guard/stream_repair.h"
#include "rel/table_checks.h"
#include "shmem/segment.h"
#include "stream/entries.h"
#include "stream/features.h"
#include "stream/rechecks.h"
#include "stream/retention_gate.h"
#include "stream/sequences.h"
#include "xact/cache_generation.h"
#include "xact/transaction.h"

#define COLUMN(n) (1U << (n))

/* What an UPDATE may change.  Nothing, for a table that is not listed. */
static const uint32 updatable[NUM_TABLES] = {
	[TABLE_CATALOG] = ~(COLUMN(CATALOG_ID) | COLUMN(CATALOG_NAME) | COLUMN(CATALOG_TRIMMED_SEQ) |
						COLUMN(CATALOG_COUNTED_SEQ) | COLUMN(CATALOG_COUNTED_ENTRIES)),
	[TABLE_ENTRIES] = COLUMN(ENTRIES_CREATED_AT) | COLUMN(ENTRIES_DATA) | COLUMN(ENTRIES_BYTES) | COLUMN(ENTRIES_KEY),
	[TABLE_GRANTS] = ~0U,
};

/* What the rows of the current statement leave for its end to do. */
static struct
{
	int64 low_id; /* of the streams inserted; above high_id if there are none */
	int64 high_id;
	bool rows_deleted;
} statement;

/* Sessions cache such a table whole, and no stream depends on it. */
static bool
holds_settings(TableId id)
{
	return id == TABLE_GRANTS;
}

static int64
int64_column(TupleTableSlot *row, int column)
{
	slot_getallattrs(row);
	return DatumGetInt64(row->tts_values[column]);
}

static bool
is_empty(IndexId index)
{
	RowScan rows;
	bool found;

	rows_begin(&rows, index, LATEST, 0, NULL);
	found = rows_next(&rows, ForwardScanDirection);
	rows_end(&rows);
	return !found;
}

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

/* As stream_configure would have it. */
static void
stream_updated(int64 id)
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

/* During a restore rows come in any order, and only the whole makes sense. */
static bool
find_stream_in_use(int64 id, Stream *stream)
{
	return retention_gate_is_open() && catalog_find_id(id, LATEST, stream) && stream->name != NULL;
}

/*
 * Did another transaction write this seq, or one before our own next?  Readers
 * may have gone past it, even if we have since updated or deleted that entry.
 */
static bool
is_passed_by_anothers(int64 stream_id, int64 seq)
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

static void
entry_inserted(TupleTableSlot *row)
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
		(last.seq > seq && (!row->tts_isnull[ENTRIES_END_STATUS] || is_passed_by_anothers(stream.id, seq))))
		raise_misplaced("an entry", &stream, seq);
}

static void
checkpoint_inserted(TupleTableSlot *row)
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

static void
row_inserted(TableId id, TupleTableSlot *row)
{
	if (id == TABLE_CATALOG)
	{
		retention_gate_close();
		statement.low_id = Min(statement.low_id, int64_column(row, CATALOG_ID));
		statement.high_id = Max(statement.high_id, int64_column(row, CATALOG_ID));
	}
	else if (id == TABLE_ENTRIES)
		entry_inserted(row);
	else if (id == TABLE_CHECKPOINTS)
		checkpoint_inserted(row);
}

static void
after_row(TableId id, const TriggerData *trigger)
{
	TupleTableSlot *row = trigger->tg_trigslot;

	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
		row_inserted(id, row);
	else if (TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
	{
		check_update(id, row, trigger->tg_newslot);
		if (id == TABLE_CATALOG)
			stream_updated(int64_column(row, CATALOG_ID));
	}
	else if (id == TABLE_ENTRIES)
		stream_repair_entry_deleted(int64_column(row, ENTRIES_STREAM_ID), int64_column(row, ENTRIES_SEQ));
	else
		statement.rows_deleted = true;
}

/* If so, the same TRUNCATE probably names the catalog too, and no stream needs mending. */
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
	statement.low_id = PG_INT64_MAX;
	statement.high_id = PG_INT64_MIN;
	statement.rows_deleted = TRIGGER_FIRED_BY_TRUNCATE(event);

	if (TRIGGER_FIRED_BY_INSERT(event))
		retention_gate_begin_load();
	else if (TRIGGER_FIRED_BY_TRUNCATE(event) && id == TABLE_ENTRIES && !has_catalog_locked())
		stream_repair_before_truncating_entries();
}

static void
after_statement(TableId id, TriggerEvent event)
{
	bool copy = ActivePortal != NULL && ActivePortal->commandTag == CMDTAG_COPY;

	if (statement.rows_deleted)
		features_table_changed(id, ROWS_DELETED);

	if (TRIGGER_FIRED_BY_INSERT(event))
	{
		if (id == TABLE_ENTRIES)
			retention_gate_entries_loaded();
		else if (id == TABLE_CATALOG && copy && statement.low_id <= statement.high_id)
			retention_gate_streams_restored(statement.low_id, statement.high_id);
		features_table_changed(id, ROWS_LOADED);
	}
	else if (TRIGGER_FIRED_BY_TRUNCATE(event) && id == TABLE_ENTRIES)
	{
		if (has_catalog_locked() && !is_empty(INDEX_CATALOG_ID))
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot truncate stream_entries alone while stream_catalog is locked"),
					errhint("Name both tables in one TRUNCATE."));
	}
	else if (statement.rows_deleted && id != TABLE_CATALOG)
		stream_repair_reschedule();
	else if (statement.rows_deleted && is_empty(INDEX_CATALOG_ID))
		retention_gate_close(); /* a restore may follow, with triggers disabled */
}

/*
 * The publisher has kept the rules, and sends each row that they made it change.
 * Retention is not told what is due, so the first write must start it anew.
 */
static void
row_replicated(TableId id, const TriggerData *trigger)
{
	retention_gate_close();
	if (id == TABLE_CATALOG && TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		sequences_skip_id(int64_column(trigger->tg_trigslot, CATALOG_ID));
}

/* As text, a role travels by its name.  In binary it is an OID, which is another role's here, or nobody's. */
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

	if (holds_settings(id))
	{
		CacheInvalidateRelcache(trigger->tg_relation);
		return PointerGetDatum(NULL);
	}

	/* We are about to trust its columns. */
	table_close(tables_open(id, AccessShareLock), AccessShareLock);
	cache_generation_suspend();
	if (id == TABLE_GROUPS)
		CacheInvalidateRelcache(trigger->tg_relation);

	if (IsLogicalWorker())
		row_replicated(id, trigger);
	else if (TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		after_row(id, trigger);
	else if (TRIGGER_FIRED_BEFORE(trigger->tg_event))
		before_statement(id, trigger->tg_event);
	else
		after_statement(id, trigger->tg_event);
	return PointerGetDatum(NULL);
}

/* pg_repack would put a copy in the table's place that lacks what the functions wrote meanwhile. */
void
guard_check_new_trigger(const FormData_pg_trigger *trigger)
{
	if (table_checks_is_repack_trigger(NameStr(trigger->tgname)) && tables_identify(trigger->tgrelid) != NUM_TABLES)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot repack table \"%s\" of extension \"streams\"", get_rel_name(trigger->tgrelid)),
				errdetail("The extension's functions fire no triggers, so their changes would be lost."),
				errhint("Run pg_repack with --exclude-extension=streams. VACUUM FULL and REINDEX CONCURRENTLY are safe."));
}

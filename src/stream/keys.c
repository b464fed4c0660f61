/*
 * keys.c
 *	  What a retry key has been used for.
 *
 * An append with a key is made only once.  The key is stored with the append's
 * last entry, and is free again when that entry is trimmed.  A repeat must have
 * the same payloads as the first append, which is checked here.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/names.h"
#include "rel/index_leaf.h"
#include "stream/entries.h"
#include "stream/keys.h"

typedef struct NewKey
{
	const char *key;
	const NewEntries *entries;
	int64 seq;
	char status;
} NewKey;

#define SH_PREFIX new_key
#define SH_ELEMENT_TYPE NewKey
#define SH_KEY_TYPE const char *
#define SH_KEY key
#define SH_HASH_KEY(table, key) ((uint32) hash_name(key))
#define SH_EQUAL(table, a, b) (strcmp(a, b) == 0)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* Add the key of an accepted append to the set, and return the set. */
NewKeys *
keys_add(NewKeys *new_keys, const NewEntries *entries, int64 seq)
{
	NewKey *added;
	bool found;

	if (new_keys == NULL)
		new_keys = new_key_create(CurrentMemoryContext, 8, NULL);
	added = new_key_insert(new_keys, entries->key, &found);
	added->entries = entries;
	added->seq = seq;
	return new_keys;
}

static bool
same_bytes(Datum a, Datum b)
{
	return DatumGetBool(DirectFunctionCall2(byteaeq, a, b));
}

/* Compare a retry with an earlier append of the same call. */
static KeyState
compare_with_new(const NewEntries *first, const NewEntries *retry)
{
	bool same = first->count == retry->count && first->column == retry->column;

	for (int i = 0; same && i < first->count; i++)
		same = same_bytes(first->values[i], retry->values[i]);
	return same ? KEY_SAME_DATA : KEY_OTHER_DATA;
}

/* Compare payload n of a retry with the scan's current entry. */
static KeyState
compare_with_row(const RowScan *rows, const NewEntries *retry, int64 n)
{
	bool same = !rows->nulls[retry->column] && same_bytes(rows->values[retry->column], retry->values[n]);

	return same ? KEY_SAME_DATA : KEY_OTHER_DATA;
}

/*
 * Compare a retry with as much of the stored batch as is still kept.  If that
 * is nothing, a trim has just committed, and the result is KEY_FREED.
 */
static KeyState
compare_with_batch(int64 stream_id, int64 last_seq, const NewEntries *retry)
{
	int64 first_seq = last_seq - retry->count + 1;
	KeyState state = KEY_FREED;
	RowScan rows;

	entries_begin_range(&rows, LATEST, stream_id, first_seq, last_seq);
	while (state != KEY_OTHER_DATA && rows_next(&rows, ForwardScanDirection))
		state = compare_with_row(&rows, retry, DatumGetInt64(rows.values[ENTRIES_SEQ]) - first_seq);
	rows_end(&rows);
	return state;
}

/*
 * Look the key up in the table.  Returns false if its entry was trimmed during
 * the comparison: the trimming transaction may have used the key again.
 *
 * A dirty scan would miss both versions of an entry whose UPDATE commits during
 * the scan, and would take an open UPDATE for an open append.  A LATEST scan
 * shows exactly one version of a committed entry.
 */
static bool
find_stored(int64 stream_id, const NewEntries *entries, KeyUse *use)
{
	ScanKeyData keys[2];
	RowScan rows;
	bool found;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_text(&keys[1], 2, BTEqualStrategyNumber, entries->key);
	rows_begin(&rows, INDEX_ENTRIES_KEY, LATEST, 2, keys);
	found = rows_next(&rows, ForwardScanDirection);
	if (found)
	{
		int batch_size = rows.nulls[ENTRIES_BATCH_SIZE] ? 1 : DatumGetInt32(rows.values[ENTRIES_BATCH_SIZE]);

		*use = (KeyUse){.state = KEY_OTHER_DATA, .seq = DatumGetInt64(rows.values[ENTRIES_SEQ])};
		if (batch_size == entries->count)
			use->state = batch_size == 1 ? compare_with_row(&rows, entries, 0) : compare_with_batch(stream_id, use->seq, entries);
	}
	else
		*use = (KeyUse){.state = TransactionIdIsValid(rows.pending) ? KEY_OPEN : KEY_FREED, .writer = rows.pending};
	rows_end(&rows);
	return !found || use->state != KEY_FREED;
}

/*
 * Find out what the key of "entries" has been used for, in "new_keys" or in the
 * table.  The caller holds the stream's append lock.
 */
KeyUse
keys_find(RowBatch *batch, int64 stream_id, NewKeys *new_keys, const NewEntries *entries)
{
	const NewKey *first = new_keys != NULL ? new_key_lookup(new_keys, entries->key) : NULL;
	Datum key[2] = {Int64GetDatum(stream_id), CStringGetTextDatum(entries->key)};
	KeyUse use;

	if (first != NULL)
		return (KeyUse){.state = compare_with_new(first->entries, entries), .seq = first->seq};
	if (stream_id == ANY_STREAM_ID || !index_leaf_may_have(row_batch_index(batch, INDEX_ENTRIES_KEY), batch->table, key))
		return (KeyUse){.state = KEY_UNUSED};
	while (!find_stored(stream_id, entries, &use))
		CHECK_FOR_INTERRUPTS();
	return use;
}

/*
 * index_leaf.c
 *	  Going straight to the B-tree leaf on which a key belongs.
 *
 * Postgres remembers an index's rightmost leaf, and inserts there without a
 * descent.  Our indexes have such a place for each stream, so we remember a leaf
 * for each value of an index's first column.  That takes two thirds off an
 * insertion, and a third off an element of stream_append_many.
 *
 * What is remembered is only a guess.  The page is locked, and must itself prove
 * that the key belongs there; see find_place().  Only the simplest case is done
 * here: the key is new, and the page has room.  An equal key, a split, and all
 * else are left to index_insert().
 *
 * Postgres has no function that inserts on a given leaf, so add_item() does what
 * _bt_insertonpg() does in that case.  test/t/rel_index_leaf.pl fails if the two
 * come to differ, in the page or in the WAL.  The indexes must be those of
 * tables.c, which checks their order and collation.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/nbtxlog.h"
#include "access/xloginsert.h"
#include "common/hashfn.h"
#include "storage/buf_internals.h"
#include "storage/predicate.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"

#include "base/common.h"
#include "rel/index_leaf.h"

/* In 1 MB, for all indexes.  Consecutive stream ids do not displace each other. */
#define NUM_GUESSES 65536

/*
 * ReadRecentBuffer() does not count as a use of the buffer, which would then be
 * evicted however busy it is.  So one insertion in this many pins it the usual way.
 */
#define INSERTS_PER_TOUCH 4

/* A key is usually next to the last one, unless streams that share the page have moved that. */
#define NEARBY_STEPS 4

/* No lock covers a guess.  Each field is written whole, and a mix of two guesses is merely wrong. */
typedef struct LeafGuess
{
	uint32 owner; /* the number that it was stored under */
	BlockNumber block;
	Buffer buffer;
	OffsetNumber offset;	/* where the last key belonged */
	LocationIndex free_end; /* of the page's free space, where the last item was put */
} LeafGuess;

/* The search for one key, none of whose columns is null. */
typedef struct LeafSearch
{
	Relation index;
	Datum *values;
	int columns;
	bool is_text[INDEX_MAX_KEYS]; /* else it is a bigint or a timestamptz */

	/* Where it has led: the locked leaf, and the first item that is not below the key. */
	Buffer buffer;
	OffsetNumber offset;
} LeafSearch;

typedef enum Place
{
	PLACE_UNPROVEN, /* the key may belong on another page */
	PLACE_FREE,		/* it belongs at "offset", and the index has no equal key */
	PLACE_TAKEN		/* the item at "offset" has an equal key, if only for a dead row */
} Place;

static volatile LeafGuess *guesses = NULL;

Size
index_leaf_shmem_size(void)
{
	return NUM_GUESSES * sizeof(LeafGuess);
}

void
index_leaf_shmem_attach(void *area, bool initialize)
{
	guesses = area;
}

/* Returns false if the index has a column that compare_key() cannot compare. */
static bool
begin_search(LeafSearch *search, Relation index, Datum *values)
{
	search->index = index;
	search->values = values;
	search->columns = IndexRelationGetNumberOfAttributes(index);
	search->buffer = InvalidBuffer;
	search->offset = InvalidOffsetNumber;
	for (int i = 0; i < search->columns; i++)
	{
		RegProcedure order = index_getprocid(index, i + 1, BTORDER_PROC);

		search->is_text[i] = order == F_BTTEXTCMP;
		if (!search->is_text[i] && order != F_BTINT8CMP && order != F_TIMESTAMPTZ_CMP)
			return false;
	}

	/* A temporary index's file number can also be that of a shared buffer. */
	return guesses != NULL && !RelationUsesLocalBuffers(index);
}

static inline int
compare_text(Datum left, Datum right)
{
	const text *a = (const text *) DatumGetPointer(left);
	const text *b = (const text *) DatumGetPointer(right);
	int order;

	if (unlikely(VARATT_IS_COMPRESSED(a) || VARATT_IS_EXTERNAL(a) || VARATT_IS_COMPRESSED(b)))
	{
		a = DatumGetTextPP(left);
		b = DatumGetTextPP(right);
	}
	order = memcmp(VARDATA_ANY(a), VARDATA_ANY(b), Min(VARSIZE_ANY_EXHDR(a), VARSIZE_ANY_EXHDR(b)));
	return order != 0 ? order : (int) VARSIZE_ANY_EXHDR(a) - (int) VARSIZE_ANY_EXHDR(b);
}

static inline IndexTuple
item_at(Page page, OffsetNumber offset)
{
	return (IndexTuple) PageGetItem(page, PageGetItemId(page, offset));
}

/*
 * Compares the key with an item that has so many columns, as _bt_compare() does.
 * A null sorts last, and a column that a high key lacks sorts first.
 */
static inline int
compare_key(const LeafSearch *search, IndexTuple item, int item_columns)
{
	for (int i = 0; i < item_columns; i++)
	{
		bool isnull;
		Datum theirs = index_getattr(item, i + 1, RelationGetDescr(search->index), &isnull);
		Datum ours = search->values[i];
		int order;

		if (isnull)
			return -1;
		if (search->is_text[i])
			order = compare_text(ours, theirs);
		else
			order = DatumGetInt64(ours) == DatumGetInt64(theirs) ? 0 : DatumGetInt64(ours) < DatumGetInt64(theirs) ? -1 :
																													 1;
		if (order != 0)
			return order;
	}
	return item_columns < search->columns ? 1 : 0;
}

/*
 * Finds the key's place on the locked page, which may by now be any page of the
 * index.  The key belongs on a live leaf if it is below the next item or the high
 * key, and above the lower bound.  A page does not store that bound, so unless a
 * descent has led here, the page must have a lower item.
 *
 * An equal key would be the next item or the high key, so this also shows that
 * the key is unique.  The search looks first around search->offset.
 */
static Place
find_place(LeafSearch *search, bool descended)
{
	Page page = BufferGetPage(search->buffer);
	BTPageOpaque opaque = PageIsNew(page) ? NULL : BTPageGetOpaque(page);
	int nearby = search->offset;
	int low;
	int high;

	if (opaque == NULL || !P_ISLEAF(opaque) || P_IGNORE(opaque) || P_INCOMPLETE_SPLIT(opaque))
		return PLACE_UNPROVEN;

	/* A split that has failed leaves what looks like a leaf, outside the tree and never logged. */
	if (!descended && PageGetLSN(page) == InvalidXLogRecPtr)
		return PLACE_UNPROVEN;
	_bt_checkpage(search->index, search->buffer);

	low = P_FIRSTDATAKEY(opaque);
	high = OffsetNumberNext(PageGetMaxOffsetNumber(page));
	for (int step = 0; low < high; step++)
	{
		int middle = step < NEARBY_STEPS ? Min(Max(nearby, low), high - 1) : low + (high - low) / 2;
		int order = compare_key(search, item_at(page, middle), search->columns);

		search->offset = middle;
		if (order == 0)
			return PLACE_TAKEN;
		if (order > 0)
			low = middle + 1;
		else
			high = middle;
	}
	search->offset = low;

	if (low == P_FIRSTDATAKEY(opaque) && !descended)
		return PLACE_UNPROVEN;
	if (low > PageGetMaxOffsetNumber(page) && !P_RIGHTMOST(opaque))
	{
		IndexTuple high_key = item_at(page, P_HIKEY);

		if (compare_key(search, high_key, BTreeTupleGetNAtts(high_key, search->index)) >= 0)
			return PLACE_UNPROVEN;
	}
	return PLACE_FREE;
}

static void
release_leaf(LeafSearch *search)
{
	if (BufferIsValid(search->buffer))
		_bt_relbuf(search->index, search->buffer);
	search->buffer = InvalidBuffer;
}

static inline uint32
owner_for_index(Relation index)
{
	return murmurhash32(RelationGetRelid(index) + murmurhash32(MyDatabaseId));
}

/* The number for the keys that have this first column. */
static inline uint32
owner_for_run(Relation index, Datum first)
{
	if (RelationGetNumberOfAttributes(index) == 1)
		return owner_for_index(index);
	return owner_for_index(index) + (TupleDescAttr(RelationGetDescr(index), 0)->attlen == -1 ? datum_image_hash(first, false, -1) : (uint32) DatumGetInt64(first));
}

/*
 * Looks on the page that is stored under this number.  ReadRecentBuffer() pins a
 * buffer only if it holds that block of our index, so a wrong guess reads nothing.
 */
static Place
try_guess(LeafSearch *search, uint32 owner, int access)
{
	LeafGuess guess = guesses[owner % NUM_GUESSES];
	Place place;

	if (guess.owner != owner || guess.buffer == InvalidBuffer ||
		!ReadRecentBuffer(compat_file_locator(search->index), MAIN_FORKNUM, guess.block, guess.buffer))
		return PLACE_UNPROVEN;
	search->buffer = guess.buffer;
	search->offset = guess.offset;
	_bt_lockbuf(search->index, search->buffer, access);
	place = find_place(search, false);
	if (place == PLACE_UNPROVEN)
		release_leaf(search);
	return place;
}

static void
remember_leaf(const LeafSearch *search, uint32 owner)
{
	if (!BufferIsValid(search->buffer))
		return;
	guesses[owner % NUM_GUESSES] = (LeafGuess){
		.owner = owner,
		.block = BufferGetBlockNumber(search->buffer),
		.buffer = search->buffer,
		.offset = search->offset,
		.free_end = ((PageHeader) BufferGetPage(search->buffer))->pd_upper,
	};
}

static IndexTuple
form_item(const LeafSearch *search)
{
	bool nulls[INDEX_MAX_KEYS] = {false};

	return index_form_tuple(RelationGetDescr(search->index), search->values, nulls);
}

/* Has Postgres find the first leaf that can have the key.  An empty index has none to read. */
static Place
descend(LeafSearch *search, Relation table, int access)
{
	IndexTuple item = form_item(search);
	BTScanInsert key = _bt_mkscankey(search->index, item);

	key->scantid = NULL;
	compat_find_leaf(search->index, table, key, &search->buffer, access);
	pfree(key);
	pfree(item);
	return BufferIsValid(search->buffer) ? find_place(search, true) : PLACE_FREE;
}

/*
 * Locks the key's leaf.  Tries the last one for the key's first column, and then
 * the index's last of all, which serves keys that only rise.
 */
static Place
lock_leaf(LeafSearch *search, Relation table, int access)
{
	uint32 of_index = owner_for_index(search->index);
	uint32 of_run = owner_for_run(search->index, search->values[0]);
	Place place = of_run != of_index ? try_guess(search, of_run, access) : PLACE_UNPROVEN;

	if (place == PLACE_UNPROVEN && (place = try_guess(search, of_index, access)) == PLACE_UNPROVEN)
	{
		place = descend(search, table, access);
		remember_leaf(search, of_index);
	}
	remember_leaf(search, of_run);
	return place;
}

/*
 * Returns false if the index has no item with this key, not even a dead one.  That
 * is far cheaper to tell than what the item stands for.  It takes no predicate lock.
 */
bool
index_leaf_may_have(Relation index, Relation table, Datum *values)
{
	LeafSearch search;
	Place place = begin_search(&search, index, values) ? lock_leaf(&search, table, BT_READ) : PLACE_UNPROVEN;

	release_leaf(&search);
	return place != PLACE_FREE;
}

/*
 * Returns a copy of an item with the highest key that is not above this one.  Returns
 * NULL if there is none on the key's leaf.  It takes no predicate lock.
 */
IndexTuple
index_leaf_at_or_below(Relation index, Relation table, Datum *values)
{
	LeafSearch search;
	Place place = begin_search(&search, index, values) ? lock_leaf(&search, table, BT_READ) : PLACE_UNPROVEN;
	IndexTuple item = NULL;

	if (place != PLACE_UNPROVEN && BufferIsValid(search.buffer))
	{
		Page page = BufferGetPage(search.buffer);
		int offset = place == PLACE_TAKEN ? search.offset : search.offset - 1;

		if (offset >= P_FIRSTDATAKEY(BTPageGetOpaque(page)))
			item = CopyIndexTuple(item_at(page, offset));
	}
	release_leaf(&search);
	return item;
}

/* Puts the item on the locked leaf, and logs that. */
static void
add_item(const LeafSearch *search, IndexTuple item)
{
	Page page = BufferGetPage(search->buffer);
	xl_btree_insert record = {.offnum = search->offset};
	XLogRecPtr lsn;

	CheckForSerializableConflictIn(search->index, NULL, BufferGetBlockNumber(search->buffer));

	START_CRIT_SECTION();
	if (PageAddItem(page, (char *) item, MAXALIGN(IndexTupleSize(item)), search->offset, false, false) == InvalidOffsetNumber)
		elog(PANIC, "could not add an item to index \"%s\"", RelationGetRelationName(search->index));
	MarkBufferDirty(search->buffer);

	XLogBeginInsert();
	XLogRegisterData((char *) &record, SizeOfBtreeInsert);
	XLogRegisterBuffer(0, search->buffer, REGBUF_STANDARD);
	XLogRegisterBufData(0, (char *) item, IndexTupleSize(item));
	lsn = XLogInsert(RM_BTREE_ID, XLOG_BTREE_INSERT_LEAF);
	PageSetLSN(page, lsn);
	END_CRIT_SECTION();
}

/*
 * Inserts a key that has no null, if the index has no equal one and the leaf has
 * room.  Otherwise returns false, and the caller calls index_insert().
 */
bool
index_leaf_try_insert(Relation index, Relation table, Datum *values, ItemPointer tid)
{
	BlockNumber to_touch = InvalidBlockNumber;
	LeafSearch search;
	IndexTuple item;
	bool fits;

	if (!RelationNeedsWAL(index) || !begin_search(&search, index, values))
		return false;
	item = form_item(&search);
	item->t_tid = *tid;

	/* A quarter of a page is within Postgres's limit on an item, which it alone checks. */
	fits = IndexTupleSize(item) <= BLCKSZ / 4 && lock_leaf(&search, table, BT_WRITE) == PLACE_FREE &&
		   PageGetFreeSpace(BufferGetPage(search.buffer)) >= MAXALIGN(IndexTupleSize(item));
	if (fits)
	{
		add_item(&search, item);
		if (PageGetMaxOffsetNumber(BufferGetPage(search.buffer)) % INSERTS_PER_TOUCH == 0)
			to_touch = BufferGetBlockNumber(search.buffer);
	}
	release_leaf(&search);
	pfree(item);

	if (BlockNumberIsValid(to_touch))
		ReleaseBuffer(ReadBuffer(index, to_touch));
	return fits;
}

/*
 * Has the CPU begin to fetch what an insertion with this first column will touch.
 * Each stream's leaf was last written by some other core, and waiting for those
 * lines one after the other costs a seventh of stream_append_many's time.
 */
void
index_leaf_prefetch(Relation index, Datum first)
{
	uint32 owner = owner_for_run(index, first);
	LeafGuess guess = guesses[owner % NUM_GUESSES];
	PageHeader page;

	if (guess.owner != owner || guess.buffer == InvalidBuffer)
		return;
	page = (PageHeader) BufferGetPage(guess.buffer);
	compat_prefetch(GetBufferDescriptor(guess.buffer - 1));
	compat_prefetch(page);
	compat_prefetch(&page->pd_linp[guess.offset]);
	compat_prefetch((char *) page + guess.free_end - 1);
	compat_prefetch((char *) page + guess.free_end - 65);
	compat_prefetch((char *) page + BLCKSZ - 1);
}

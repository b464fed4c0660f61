/*
 * claim_parts.c
 *	  Finding one stream's part of a claim by the stream's name.
 *
 * A worker may acknowledge a claim of thousands of streams one at a time, and
 * reading the claim's row for each would take quadratic time.  So a backend
 * keeps the parts of the last few wide claims in hash tables.  What a claim has
 * handed out never changes and its id is never reused, so they cannot go stale.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "group/claim_parts.h"

/*
 * With fewer runs than this, reading the row costs less than the rest of the
 * call.
 */
#define WIDE_CLAIM 200

/*
 * A backend that works on more wide claims than this in turn reads their rows
 * again.
 */
#define MAX_CACHED_CLAIMS 8

typedef struct NamedPart
{
	const char *stream;
	ClaimPart part;
	char status;
} NamedPart;

#define SH_PREFIX named_part
#define SH_ELEMENT_TYPE NamedPart
#define SH_KEY_TYPE const char *
#define SH_KEY stream
#define SH_HASH_KEY(table, key) ((uint32) hash_name(key))
#define SH_EQUAL(table, a, b) (strcmp(a, b) == 0)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct CachedClaim
{
	pg_uuid_t id;
	named_part_hash *parts; /* in a memory context of its own; NULL if the place is free */
} CachedClaim;

static CachedClaim cached[MAX_CACHED_CLAIMS];
static int next_victim = 0;

static CachedClaim *
find_cached(const pg_uuid_t *id)
{
	for (CachedClaim *claim = cached; claim < cached + MAX_CACHED_CLAIMS; claim++)
		if (claim->parts != NULL && memcmp(&claim->id, id, sizeof(pg_uuid_t)) == 0)
			return claim;
	return NULL;
}

/* Frees a place in the cache.  "claim" may be NULL. */
static void
evict(CachedClaim *claim)
{
	if (claim != NULL && claim->parts != NULL)
	{
		MemoryContextDelete(claim->parts->ctx);
		claim->parts = NULL;
	}
}

/*
 * Builds the hash table of a claim.  Its memory context outlives the call only
 * once it is complete, so an error leaks nothing.
 */
static CachedClaim *
add_to_cache(const Claim *claim)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "streams claim", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	named_part_hash *parts = named_part_create(context, claim->count, NULL);
	SeqRun *runs = memcpy(palloc(claim->count * sizeof(SeqRun)), claim->runs, claim->count * sizeof(SeqRun));
	CachedClaim *place = &cached[next_victim];
	ClaimPart part = {0};
	bool found;

	while (claim_next_part(claim, &part))
		named_part_insert(parts, TextDatumGetCString(part.stream), &found)->part = (ClaimPart){
			.stream_id = part.stream_id,
			.last_seq = part.last_seq,
			.runs = runs + (part.runs - claim->runs),
			.count = part.count,
		};
	MemoryContextSwitchTo(caller);

	evict(place);
	MemoryContextSetParent(context, TopMemoryContext);
	*place = (CachedClaim){claim->id, parts};
	next_victim = (next_victim + 1) % MAX_CACHED_CLAIMS;
	return place;
}

/* If the claim is cached, claim_parts_find() does not need its runs. */
bool
claim_parts_are_cached(const pg_uuid_t *id)
{
	return find_cached(id) != NULL;
}

/*
 * Finds a stream's part by the name that the stream had when it was claimed,
 * and so never that of a later stream of that name.  The result's "stream" is
 * not to be used.
 */
bool
claim_parts_find(const Claim *claim, const char *stream, ClaimPart *part)
{
	const CachedClaim *known = find_cached(&claim->id);
	Size length = strlen(stream);

	if (known == NULL && claim->count >= WIDE_CLAIM)
		known = add_to_cache(claim);
	if (known != NULL)
	{
		const NamedPart *named = named_part_lookup(known->parts, stream);

		if (named != NULL)
			*part = named->part;
		return named != NULL;
	}

	for (*part = (ClaimPart){0}; claim_next_part(claim, part);)
	{
		const text *name = (const text *) DatumGetPointer(part->stream);

		if (VARSIZE_ANY_EXHDR(name) == length && memcmp(VARDATA_ANY(name), stream, length) == 0)
			return true;
	}
	return false;
}

/* Frees the memory of a claim that has ended. */
void
claim_parts_forget(const pg_uuid_t *id)
{
	evict(find_cached(id));
}

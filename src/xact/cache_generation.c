/*
 * cache_generation.c
 *	  Invalidates caches when plain SQL changes the extension's tables.
 *
 * Whatever is cached about rows, above all in the tail cache, carries the
 * database's cache generation.  While a transaction that has changed the
 * tables by SQL is open, the database has no generation, and the end of that
 * transaction starts a new one.  So no cached fact outlives the rows that it
 * describes, not even between the commit and its callbacks.
 */
#include "postgres.h"

#include "replication/logicalworker.h"

#include "shmem/databases.h"
#include "xact/cache_generation.h"

static bool counted = false; /* in slot->direct_changes */

/*
 * Leave the database without a generation until this transaction ends.  Call
 * this before a direct change can commit.  Without shared memory nothing is
 * cached, so there is nothing to do.
 */
void
cache_generation_suspend(void)
{
	DatabaseSlot *slot;

	if (counted || !shmem_is_preloaded())
		return;
	slot = databases_my_slot();
	registry_lock(LW_EXCLUSIVE);
	slot->direct_changes++;
	registry_unlock();
	counted = true;
}

/*
 * Return the generation, or NO_GENERATION.  What is read from the tables after
 * this call holds for as long as the result stays the same.  No lock is taken:
 * the barrier pairs with that in cache_generation_at_end().
 */
uint64
cache_generation(void)
{
	const volatile DatabaseSlot *slot = databases_my_slot();

	if (slot->direct_changes > 0)
		return NO_GENERATION;
	pg_read_barrier();
	return slot->generation;
}

/*
 * Refuse to prepare a direct change, because COMMIT PREPARED would leave the
 * generation as it is.  A logical subscriber has no choice but to prepare, and
 * nothing else is meant to write to its tables.
 */
void
cache_generation_pre_prepare(void)
{
	if (counted && !IsLogicalWorker())
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has changed a table of extension \"streams\""),
				errhint("Commit the transaction directly."));
}

/* Start a new generation if this transaction made a direct change. */
void
cache_generation_at_end(XactEvent event)
{
	DatabaseSlot *slot;

	if (!counted)
		return;
	slot = databases_my_slot();
	registry_lock(LW_EXCLUSIVE);
	slot->generation = ++streams_registry->last_generation;
	pg_write_barrier();
	slot->direct_changes--;
	registry_unlock();
	counted = false;
}

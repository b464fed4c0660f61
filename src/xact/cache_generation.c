/*
 * cache_generation.c
 *	  Transactions that change the extension's tables by SQL.
 *
 * What is remembered about the rows, above all in the tail cache, carries the
 * database's generation.  While such a transaction is open there is none, and its
 * end starts a new one.  So nothing outlives the rows that it describes, not
 * even between the commit and its callbacks.
 */
#include "postgres.h"

#include "access/xact.h"
#include "replication/logicalworker.h"

#include "shmem/databases.h"
#include "xact/cache_generation.h"

static bool counted = false; /* this transaction is among slot->direct_changes */

/* Comes before the change can commit.  Without shared memory nothing is cached. */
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

/* What is read from the tables after this call holds while the result is the same. */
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
 * COMMIT PREPARED would leave the generation as it is.  A subscriber has no choice,
 * but nothing else is to write there.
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

/*
 * transaction.c
 *	  What a writing function needs of its transaction, and what its end does.
 *
 * The callbacks for commit and abort run after the transaction has left the
 * proc array, and after any wait for a synchronous standby.  So whoever they
 * wake sees the outcome.  They must not raise or allocate; they only copy into
 * shared memory and set latches.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_control.h"
#include "tcop/utility.h"

#include "notify/pending_messages.h"
#include "shmem/databases.h"
#include "stream/changes.h"
#include "xact/transaction.h"

static TimestampTz retention_due = NEVER;
static bool has_written = false;
static bool must_be_durable = false;

/* For functions that queue something, even in a read-only transaction. */
void
transaction_join_queue(const char *function)
{
	if (!shmem_is_preloaded())
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot execute %s because the streams library is not preloaded", function),
				errhint("Add streams to shared_preload_libraries, and restart the server."));

	(void) databases_my_slot();
}

/* For those whose finding nothing to do promises nothing: consumers and workers. */
void
transaction_begin_attempt(const char *function)
{
	PreventCommandIfReadOnly(function);
	transaction_join_queue(function);
	has_written = true;
}

void
transaction_begin_write(const char *function)
{
	transaction_begin_attempt(function);
	transaction_require_durability();
}

/*
 * A call can find its work done by a transaction that did not wait for the disk
 * or for a standby.  Its own success must still mean what synchronous_commit
 * says, so its commit has to wait even if it wrote nothing.
 */
void
transaction_require_durability(void)
{
	must_be_durable = true;
}

/*
 * RecordTransactionCommit() waits only if there is an xid and some WAL besides
 * the commit record.  That record follows the commit of all that we have seen.
 */
static void
make_commit_wait(void)
{
	char nothing = 0;

	(void) GetTopTransactionId();
	if (XactLastRecEnd != InvalidXLogRecPtr)
		return;
	XLogBeginInsert();
	XLogRegisterData(&nothing, sizeof(nothing));
	(void) XLogInsert(RM_XLOG_ID, XLOG_NOOP);
}

/* Once this commits, retention has work in this database at "due". */
void
transaction_schedule_retention(TimestampTz due)
{
	retention_due = Min(retention_due, due);
}

static void
end_transaction(bool committed)
{
	changes_at_end(committed);
	pending_messages_at_end(committed);
	if (committed && retention_due != NEVER)
		databases_schedule_retention(retention_due);

	retention_due = NEVER;
	has_written = false;
	must_be_durable = false;
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
			if (must_be_durable)
				make_commit_wait();
			changes_pre_commit();
			pending_messages_pre_commit();
			break;

		case XACT_EVENT_PRE_PREPARE:
			/* COMMIT PREPARED runs elsewhere, and would wake nobody. */
			if (has_written || pending_messages_exist())
				ereport(ERROR,
						errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot PREPARE a transaction that has written to a stream or called stream_notify"),
						errhint("Commit the transaction directly."));
			break;

		case XACT_EVENT_COMMIT:
		case XACT_EVENT_PREPARE:
			end_transaction(true);
			break;

		case XACT_EVENT_ABORT:
			end_transaction(false);
			break;

		default:
			break;
	}
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId subxact, SubTransactionId parent, void *arg)
{
	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;

	changes_at_subabort(subxact);
	pending_messages_at_subabort(subxact);
}

void
transaction_install_callbacks(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
}

/*
 * transaction.c
 *	  What a writing function needs of its transaction, and what its end does.
 *
 * This file has the library's only transaction callbacks, which run those of
 * the modules that streams.c lists.  README.md says what may run after commit.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_control.h"
#include "tcop/utility.h"

#include "shmem/databases.h"
#include "xact/transaction.h"

static TimestampTz retention_due = NEVER;
static bool has_written = false;
static bool must_be_durable = false;

/*
 * Check that the library is preloaded, and give the database its slot in
 * shared memory now, so that the commit need not.  This is enough for a
 * function that only queues a message, which a read-only transaction may do.
 */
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

/*
 * Begin a function that may write, but that promises nothing if it finds
 * nothing to do, as a consumer's read does.
 */
void
transaction_begin_attempt(const char *function)
{
	PreventCommandIfReadOnly(function);
	transaction_join_queue(function);
	has_written = true;
}

/* Begin a function whose success means that its effect is durable. */
void
transaction_begin_write(const char *function)
{
	transaction_begin_attempt(function);
	transaction_require_durability();
}

/*
 * Make the commit wait as synchronous_commit says, even if the transaction
 * writes nothing.  A call can find its work done by another transaction that
 * did not wait for the disk or for a standby, and the call's success must
 * still mean what the setting says.
 */
void
transaction_require_durability(void)
{
	must_be_durable = true;
}

/*
 * Do what transaction_require_durability() asked for.
 *
 * RecordTransactionCommit() waits only if the transaction has an xid, and some
 * WAL besides the commit record.  That record then follows the commits of all
 * that this transaction has seen.
 */
void
transaction_pre_commit(void)
{
	char nothing = 0;

	if (!must_be_durable)
		return;
	(void) GetTopTransactionId();
	if (XactLastRecEnd != InvalidXLogRecPtr)
		return;
	XLogBeginInsert();
	XLogRegisterData(&nothing, sizeof(nothing));
	(void) XLogInsert(RM_XLOG_ID, XLOG_NOOP);
}

/* Once this transaction commits, retention has work here at "due". */
void
transaction_schedule_retention(TimestampTz due)
{
	retention_due = Min(retention_due, due);
}

/*
 * Refuse PREPARE TRANSACTION.  COMMIT PREPARED may run in another session,
 * which would wake nobody.
 */
void
transaction_refuse_prepare(void)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot PREPARE a transaction that has written to a stream or called stream_notify"),
			errhint("Commit the transaction directly."));
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	const TransactionCallbacks *callbacks = arg;

	if (event == XACT_EVENT_PRE_COMMIT)
	{
		for (int i = 0; callbacks->pre_commit[i] != NULL; i++)
			callbacks->pre_commit[i]();
	}
	else if (event == XACT_EVENT_PRE_PREPARE)
	{
		for (int i = 0; callbacks->pre_prepare[i] != NULL; i++)
			callbacks->pre_prepare[i]();
		if (has_written)
			transaction_refuse_prepare();
	}
	else if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
	{
		for (int i = 0; callbacks->at_end[i] != NULL; i++)
			callbacks->at_end[i](event);
		if (event != XACT_EVENT_ABORT && retention_due != NEVER)
			databases_schedule_retention(retention_due);
		retention_due = NEVER;
		has_written = false;
		must_be_durable = false;
	}
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId subxact, SubTransactionId parent, void *arg)
{
	const TransactionCallbacks *callbacks = arg;

	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	for (int i = 0; callbacks->at_subabort[i] != NULL; i++)
		callbacks->at_subabort[i](subxact);
}

void
transaction_install_callbacks(const TransactionCallbacks *callbacks)
{
	Assert(callbacks->pre_commit[MAX_CALLBACKS - 1] == NULL && callbacks->pre_prepare[MAX_CALLBACKS - 1] == NULL);
	Assert(callbacks->at_end[MAX_CALLBACKS - 1] == NULL && callbacks->at_subabort[MAX_CALLBACKS - 1] == NULL);
	RegisterXactCallback(on_transaction_event, unconstify(TransactionCallbacks *, callbacks));
	RegisterSubXactCallback(on_subtransaction_event, unconstify(TransactionCallbacks *, callbacks));
}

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

#include "shmem/databases.h"
#include "xact/transaction.h"

/* The list in streams.c. */
static const TransactionCallbacks *first_module = NULL;
static const TransactionCallbacks *end_of_modules = NULL;

/* Run the next statement for each "module" that has this callback, in order. */
#define foreach_module(module, callback)                                                                   \
	for (const TransactionCallbacks *module = first_module, *end = end_of_modules; module < end; module++) \
		if (module->callback != NULL)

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

/* Once this commits, retention has work in this database at "due". */
void
transaction_schedule_retention(TimestampTz due)
{
	retention_due = Min(retention_due, due);
}

/* COMMIT PREPARED runs in another session, and would wake nobody. */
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
	if (event == XACT_EVENT_PRE_COMMIT)
	{
		foreach_module(module, pre_commit)
			module->pre_commit();
	}
	else if (event == XACT_EVENT_PRE_PREPARE)
	{
		foreach_module(module, pre_prepare)
			module->pre_prepare();
		if (has_written)
			transaction_refuse_prepare();
	}
	else if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
	{
		foreach_module(module, at_end)
			module->at_end(event);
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
	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	foreach_module(module, at_subabort)
		module->at_subabort(subxact);
}

void
transaction_install_callbacks(const TransactionCallbacks *list, int count)
{
	first_module = list;
	end_of_modules = list + count;
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
}

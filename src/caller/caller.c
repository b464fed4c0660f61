/*
 * caller.c
 *	  What a call that waits must know of its transaction and its client.
 *
 * A wait can last for hours, so a procedure gives up its snapshot and its table
 * locks before it sleeps.  It must end nothing that belongs to its caller.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "executor/spi.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "utils/snapmgr.h"

#include "base/common.h"
#include "caller/caller.h"
#include "caller/handover.h"

/* Ends the session if the client has closed its socket.  Resets the latch. */
void
caller_require_connection(void)
{
	if (whereToSendOutput == DestRemote && MyProcPort != NULL && WaitEventSetCanReportClosed() &&
		!pq_check_connection())
	{
		ClientConnectionLost = true;
		InterruptPending = true;
	}
	CHECK_FOR_INTERRUPTS();
}

/* Raises 0A000 if the transaction has one snapshot for all its statements. */
void
caller_require_read_committed(void)
{
	if (IsolationUsesXactSnapshot())
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot wait for a stream at this isolation level"),
				errdetail("The transaction's snapshot would never show new entries."),
				errhint("Use READ COMMITTED, or leave out \"wait\"."));
}

/* Is the transaction the CALL's alone, with no write by one of its arguments? */
static bool
may_commit(const WaitingCall *call)
{
	return call->alone && !TransactionIdIsValid(GetTopTransactionIdIfAny());
}

/* Commits the transaction of a CALL, and starts the next. */
static void
commit(WaitingCall *call)
{
	MemoryContext caller = CurrentMemoryContext;

	(void) SPI_connect_ext(SPI_OPT_NONATOMIC);
	SPI_commit();
	(void) SPI_finish();
	MemoryContextSwitchTo(caller);
	call->committed = true;
}

/*
 * Finds out how a procedure was called, before its wait begins.  The procedure
 * must have copied its arguments, since no snapshot will protect their TOAST
 * data.
 *
 * Above READ COMMITTED, the transaction's snapshot is older than the watches
 * that the wait will register.  A commit between the two would be neither seen
 * nor announced.  So this ends the transaction, or raises 0A000 if it may not.
 */
WaitingCall
caller_begin_wait(FunctionCallInfo fcinfo, const char *procedure, bool will_wait)
{
	const CallContext *context = (CallContext *) fcinfo->context;
	WaitingCall call = {
		.procedure = procedure,
		.atomic = context == NULL || !IsA(context, CallContext) || context->atomic || IsSubTransaction(),
	};

	/*
	 * A DO block or procedure calls through SPI, and a pipeline shares a
	 * transaction up to its next Sync.
	 */
	call.alone = !call.atomic && !SPI_inside_nonatomic_context() && (MyXactFlags & XACT_FLAGS_PIPELINING) == 0;

	if (will_wait && IsolationUsesXactSnapshot() && may_commit(&call))
		commit(&call);
	else if (will_wait)
		caller_require_read_committed();
	return call;
}

/*
 * Drops the statement's snapshots, as a commit would.  The portal holds one of
 * its own for the sake of INOUT arguments.
 */
static void
release_snapshots(void)
{
	ForgetPortalSnapshots();
	if (ActivePortal != NULL && ActivePortal->holdSnapshot != NULL && ActivePortal->resowner != NULL)
	{
		UnregisterSnapshotFromOwner(ActivePortal->holdSnapshot, ActivePortal->resowner);
		ActivePortal->holdSnapshot = NULL;
	}
}

/*
 * Must be called before each sleep.  Leaves the backend with no snapshot or
 * table lock if it can, and warns once if it cannot.
 *
 * Releasing the statement's snapshots ends nothing of the caller's.  But three
 * things go only with the transaction: its own snapshot above READ COMMITTED,
 * its locks on tables, and on a standby its virtual xid, for which a recovery
 * conflict that met one read goes on waiting.  Only a CALL that has the
 * transaction to itself commits to be rid of those.
 *
 * Such a CALL always commits before its first sleep.  Its arguments may have
 * taken locks, and Postgres lists a backend's locks only by locking every
 * partition of the lock table, which costs more than an empty commit.
 */
void
caller_before_sleep(WaitingCall *call)
{
	bool needs_commit = IsolationUsesXactSnapshot() || RecoveryInProgress() || handover_transaction_used_table();
	bool commits = (needs_commit || !call->committed) && may_commit(call);

	if (commits)
		commit(call);
	else if (!call->atomic)
		release_snapshots();
	InvalidateCatalogSnapshot();

	if (call->warned ||
		((commits || !needs_commit) && !TransactionIdIsValid(MyProc->xmin) && !TransactionIdIsValid(MyProc->xid)))
		return;
	call->warned = true;
	ereport(WARNING,
			errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			errmsg("%s is waiting inside a transaction", call->procedure),
			errdetail("That can hold back vacuum and DDL, and on a standby replay."),
			errhint("Call it in autocommit, as a statement of its own. In a procedure, COMMIT before it."));
}

/*
 * caller.c
 *	  What a call that waits must know of its transaction and its client.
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

static bool
holds_lock(Oid relid, LOCKMODE mode)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	return compat_lock_is_held(&tag, mode);
}

/*
 * Postgres has no cheap list of our locks, but a query's normally go through
 * the fast path, whose slots only we fill.
 */
static bool
holds_relation_lock(void)
{
	for (int i = 0; i < compat_fast_path_slots(); i++)
		for (LOCKMODE mode = AccessShareLock; mode <= RowExclusiveLock; mode++)
			if (OidIsValid(MyProc->fpRelId[i]) && holds_lock(MyProc->fpRelId[i], mode))
				return true;
	return false;
}

/* Is the transaction the CALL's alone, with no write by one of its arguments? */
static bool
may_commit(const Detachment *detachment)
{
	return detachment->alone && !TransactionIdIsValid(GetTopTransactionIdIfAny());
}

static void
commit(void)
{
	MemoryContext caller = CurrentMemoryContext;

	(void) SPI_connect_ext(SPI_OPT_NONATOMIC);
	SPI_commit();
	(void) SPI_finish();
	MemoryContextSwitchTo(caller);
}

/*
 * The procedure must have copied its arguments: nothing will protect TOAST.
 *
 * A transaction's own snapshot is older than the watches that follow.  A commit
 * between the two would be neither seen nor announced, so that snapshot must go.
 */
Detachment
caller_prepare_to_detach(FunctionCallInfo fcinfo, const char *procedure, bool will_wait)
{
	const CallContext *context = (CallContext *) fcinfo->context;
	Detachment detachment = {
		.procedure = procedure,
		.atomic = context == NULL || !IsA(context, CallContext) || context->atomic || IsSubTransaction(),
	};

	/* A DO block or procedure calls through SPI, and a pipeline shares a transaction up to its next Sync. */
	detachment.alone = !detachment.atomic && !SPI_inside_nonatomic_context() && (MyXactFlags & XACT_FLAGS_PIPELINING) == 0;

	if (will_wait && IsolationUsesXactSnapshot() && may_commit(&detachment))
		commit();
	else if (will_wait)
		caller_require_read_committed();
	return detachment;
}

/* What a commit does to snapshots.  The portal's own is there for the sake of INOUT arguments. */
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
 * Comes before each sleep.  Leaves the backend with no snapshot or table lock if
 * it can, and warns once if it cannot.
 *
 * Releasing the statement's snapshots is usually enough, and ends nothing of the
 * caller's.  Three things go only with the transaction: its own snapshot above
 * READ COMMITTED, the locks on tables that it has used, and on a standby its
 * virtual xid, for which a recovery conflict that met one look goes on waiting.
 * Only a CALL that has the transaction to itself commits to be rid of those.
 */
void
caller_detach(Detachment *detachment)
{
	bool needs_commit = IsolationUsesXactSnapshot() || RecoveryInProgress() || holds_relation_lock();
	bool commits = needs_commit && may_commit(detachment);

	if (commits)
		commit();
	else if (!detachment->atomic)
		release_snapshots();
	InvalidateCatalogSnapshot();

	if (detachment->warned ||
		(commits == needs_commit && !TransactionIdIsValid(MyProc->xmin) && !TransactionIdIsValid(MyProc->xid)))
		return;
	detachment->warned = true;
	ereport(WARNING,
			errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			errmsg("%s is waiting inside a transaction", detachment->procedure),
			errdetail("That can hold back vacuum and DDL, and on a standby replay."),
			errhint("Call it in autocommit, as a statement of its own. In a procedure, COMMIT before it."));
}

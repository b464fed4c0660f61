/*
 * caller.c
 *	  What a call that waits must know of its statement and its client.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "executor/spi.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "utils/snapmgr.h"

#include "api/caller.h"
#include "base/common.h"

/* Is this the target of an INSERT at the top of the plan? */
static bool
is_insert_target(const Plan *plan, Index position)
{
	const ModifyTable *modify = (const ModifyTable *) plan;

	return plan != NULL && IsA(plan, ModifyTable) && modify->operation == CMD_INSERT &&
		   (modify->nominalRelation == position || modify->exclRelRTI == position);
}

static bool
is_only_inserted_into(const PlannedStmt *statement, Index position)
{
	ListCell *cell;

	foreach(cell, statement->subplans)
		if (is_insert_target(lfirst(cell), position))
			return true;
	return is_insert_target(statement->planTree, position);
}

/*
 * Does the statement that calls this set-returning function read any table?  It
 * does so with its own snapshot, and would miss the rows that committed along
 * with a newer entry.  What other functions read cannot be seen.
 */
bool
caller_reads_tables(FunctionCallInfo fcinfo)
{
	const EState *estate = castNode(ReturnSetInfo, fcinfo->resultinfo)->econtext->ecxt_estate;
	ListCell *cell;

	if (estate == NULL || estate->es_plannedstmt == NULL)
		return false;
	foreach(cell, estate->es_range_table)
	{
		const RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind == RTE_RELATION && entry->relkind != RELKIND_VIEW &&
			!is_only_inserted_into(estate->es_plannedstmt, foreach_current_index(cell) + 1))
			return true;
	}
	return false;
}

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

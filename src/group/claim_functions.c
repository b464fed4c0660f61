/*
 * claim_functions.c
 *	  stream_claim, stream_ack, stream_fail, stream_release and stream_extend.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "caller/handover.h"
#include "caller/joined_tables.h"
#include "group/claim_finish.h"
#include "group/dispatch.h"
#include "group/group_functions.h"
#include "stream/logical_copy.h"
#include "stream/read_result.h"
#include "stream/retention_gate.h"
#include "xact/transaction.h"

/* A longer error is cut: reporting a failure must not fail. */
#define MAX_ERROR_BYTES (1024 * 1024)

typedef struct ClaimOutput
{
	ReadResult result;
	ClaimRequest request;
} ClaimOutput;

/* An EntryReceiver that adds a row to the result of stream_claim. */
static bool
receive_entry(void *arg, Datum stream, const EntryScan *scan, int64 attempt, bool suspect)
{
	ClaimOutput *output = arg;
	const Datum extra[MAX_EXTRA_COLUMNS] = {UUIDPGetDatum(&output->request.claim), Int64GetDatum(attempt), BoolGetDatum(suspect)};

	read_result_add_entry(&output->result, stream, scan, extra);
	return output->result.bytes < MAX_RESULT_BYTES;
}

/* Returns an interval argument in microseconds. */
static int64
duration_argument(FunctionCallInfo fcinfo, int n, const char *what)
{
	Interval interval = interval_argument(fcinfo, n, what, NULL);

	return interval_microseconds(&interval);
}

/*
 * Returns a lease in microseconds.  With none, a claim would be another's as
 * soon as it was made.
 */
static int64
lease_argument(FunctionCallInfo fcinfo, int n)
{
	int64 lease = duration_argument(fcinfo, n, "lease");

	if (lease == 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid lease"),
				errdetail("The value is zero."),
				errhint("Use a positive interval. To hand entries back, call stream_release."));
	return lease;
}

/*
 * Returns a random UUID of version 4.  gen_random_uuid() asks the random generator
 * for each one, and a request for sixteen costs about the same.
 */
static pg_uuid_t
new_claim_id(void)
{
	static pg_uuid_t drawn[16];
	static int unused;
	pg_uuid_t id;

	if (unused == 0)
	{
		if (!pg_strong_random(drawn, sizeof(drawn)))
			elog(ERROR, "could not generate a random claim id");
		unused = lengthof(drawn);
	}
	id = drawn[--unused];
	id.data[6] = (id.data[6] & 0x0f) | 0x40;
	id.data[8] = (id.data[8] & 0x3f) | 0x80;
	return id;
}

static Datum
claim(PG_FUNCTION_ARGS)
{
	const char *name = name_argument(fcinfo, 0, "group name");
	ClaimOutput output = {.request = {.receive = receive_entry, .arg = &output, .max_streams = PG_INT64_MAX}};
	const StreamGroup *group;
	GroupCall call;

	output.request.max_entries = limit_argument(fcinfo, 1, NULL);
	output.request.lease = lease_argument(fcinfo, 2);
	if (!PG_ARGISNULL(3))
		output.request.max_streams = checked_number(PG_GETARG_INT64(3), 1, "max_streams", NULL);
	read_result_begin(&output.result, fcinfo, output.request.max_entries);

	group = groups_find_to_consume(name);
	transaction_begin_attempt("stream_claim()");
	if (IsolationUsesXactSnapshot())
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot claim at this isolation level"),
				errdetail("The transaction's snapshot would not show what other workers have done."),
				errhint("Claim in READ COMMITTED. The acknowledgement can be at any level."));
	if (logical_copy_is_subscribed())
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot claim on a logical copy"),
				errdetail("A subscriber cannot tell whether missing entries were rolled back or are still to come."),
				errhint("Claim on the publisher, or drop the subscription first."));
	retention_gate_note_write();
	output.request.claim = new_claim_id();

	joined_tables_push_snapshot();
	group_call_begin(&call, group, GetActiveSnapshot());
	dispatch_claim(&call, &output.request);
	group_call_end(&call);
	PopActiveSnapshot();
	return (Datum) 0;
}

SQL_FUNCTION(stream_claim)
{
	return handover_call(fcinfo, "stream_claim", claim, 1);
}

/*
 * Checks the caller and the claim, which is the first argument, and begins a
 * call on the claim's group.
 */
static const pg_uuid_t *
begin_call(FunctionCallInfo fcinfo, const char *function, GroupCall *call)
{
	const pg_uuid_t *id;
	int64 group_id;

	require_argument(fcinfo, 0, "claim");
	id = PG_GETARG_UUID_P(0);
	transaction_begin_write(function);
	retention_gate_note_write();

	group_call_begin(call, NULL, LATEST);
	if (!claims_find_group(&call->scans, id, &group_id) || (call->group = group_list_find_id(group_id)) == NULL)
		claim_finish_raise_over();
	if (!access_allowed(PRIVILEGE_CONSUME, call->group->prefix))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for this claim"),
				errdetail("Role \"%s\" has no \"consume\" grant that covers its group's prefix.",
						  GetUserNameFromId(GetUserId(), false)));
	return id;
}

SQL_FUNCTION(stream_ack)
{
	const char *stream = PG_ARGISNULL(1) ? NULL : name_argument(fcinfo, 1, "stream name");
	int64 through_seq = seq_argument(fcinfo, 2, "through_seq", stream);
	const pg_uuid_t *id;
	int64 count;
	GroupCall call;

	if (stream == NULL && through_seq != NO_SEQ)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("through_seq needs a stream"));

	id = begin_call(fcinfo, "stream_ack()", &call);
	count = stream == NULL ? claim_finish_ack_all(&call, id) : claim_finish_ack_part(&call, id, stream, through_seq);
	group_call_end(&call);
	PG_RETURN_INT64(count);
}

/* Returns the error text of stream_fail, cut between characters, or NULL. */
static const char *
error_argument(FunctionCallInfo fcinfo, int n)
{
	const text *error;

	if (PG_ARGISNULL(n))
		return NULL;
	error = PG_GETARG_TEXT_PP(n);
	return pnstrdup(VARDATA_ANY(error), pg_mbcliplen(VARDATA_ANY(error), VARSIZE_ANY_EXHDR(error), MAX_ERROR_BYTES));
}

SQL_FUNCTION(stream_fail)
{
	FailureReport report = {.stream = name_argument(fcinfo, 1, "stream name"), .error = error_argument(fcinfo, 3)};
	const pg_uuid_t *id;
	bool last;
	GroupCall call;

	require_argument(fcinfo, 2, "seq");
	require_argument(fcinfo, 5, "give_up");
	report.seq = checked_number(PG_GETARG_INT64(2), 1, "seq", report.stream);
	report.retry_in = PG_ARGISNULL(4) ? USUAL_BACK_OFF : duration_argument(fcinfo, 4, "retry_in");
	report.give_up = PG_GETARG_BOOL(5);

	id = begin_call(fcinfo, "stream_fail()", &call);
	report.at = call.now;
	last = claim_finish_fail(&call, id, &report);
	group_call_end(&call);
	PG_RETURN_BOOL(last);
}

SQL_FUNCTION(stream_release)
{
	int64 retry_in = duration_argument(fcinfo, 1, "retry_in");
	GroupCall call;
	const pg_uuid_t *id = begin_call(fcinfo, "stream_release()", &call);
	int64 count = claim_finish_release(&call, id, call.now + retry_in);

	group_call_end(&call);
	PG_RETURN_INT64(count);
}

SQL_FUNCTION(stream_extend)
{
	int64 lease = lease_argument(fcinfo, 1);
	GroupCall call;
	const pg_uuid_t *id = begin_call(fcinfo, "stream_extend()", &call);

	claim_finish_extend(&call, id, call.now + lease);
	group_call_end(&call);
	PG_RETURN_TIMESTAMPTZ(call.now + lease);
}

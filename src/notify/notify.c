/*
 * notify.c
 *	  The SQL functions stream_notify and stream_channel.
 */
#include "postgres.h"

#include "tcop/utility.h"
#include "utils/builtins.h"

#include "base/arguments.h"
#include "notify/message.h"
#include "notify/pending_messages.h"
#include "xact/transaction.h"

/*
 * Raise pg_notify's errors now, because the notifier would raise them too
 * late.
 */
static void
check_message(const char *channel, const char *payload)
{
	if (channel[0] == '\0')
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("channel name cannot be empty"));
	if (strlen(channel) >= NAMEDATALEN)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("channel name too long"),
				errdetail("It has %zu bytes, and the limit is %d.", strlen(channel), NAMEDATALEN - 1));
	if (strlen(payload) > MAX_NOTIFY_PAYLOAD)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("payload string too long"),
				errdetail("It has %zu bytes, and the limit is %d.", strlen(payload), MAX_NOTIFY_PAYLOAD),
				errhint("Use stream_append for larger payloads."));
}

SQL_FUNCTION(stream_notify)
{
	const char *channel = PG_ARGISNULL(0) ? "" : TextDatumGetCString(PG_GETARG_DATUM(0));
	const char *payload = PG_ARGISNULL(1) ? "" : TextDatumGetCString(PG_GETARG_DATUM(1));

	check_message(channel, payload);
	PreventCommandDuringRecovery("stream_notify()");
	transaction_join_queue("stream_notify()");
	pending_messages_add(channel, payload);
	PG_RETURN_VOID();
}

SQL_FUNCTION(stream_channel)
{
	PG_RETURN_TEXT_P(cstring_to_text(channel_of_stream(name_argument(fcinfo, 0, "stream name"))));
}

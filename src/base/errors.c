/*
 * errors.c
 *	  The extension's own SQLSTATEs, and its errors about streams and cursors.
 */
#include "postgres.h"

#include "base/common.h"
#include "base/errors.h"

/*
 * An errmsg() for a bad argument.  "stream" is NULL unless the call is about
 * just one stream.
 */
int
errmsg_invalid(const char *what, const char *stream)
{
	if (stream == NULL)
		return errmsg("invalid %s", what);
	return errmsg("invalid %s for stream \"%s\"", what, stream);
}

void
raise_closed(const char *stream, int64 end_seq, const char *status)
{
	ereport(ERROR,
			errcode(ERRCODE_STREAM_CLOSED),
			errmsg("stream \"%s\" is closed", stream),
			errdetail("It ended at seq %lld with status \"%s\".", (long long) end_seq, status),
			errhint("Stop writing to it. To use the name again, call stream_delete first."));
}

void
raise_unexpected_seq(const char *stream, int64 expected_seq, int64 last_seq)
{
	ereport(ERROR,
			errcode(ERRCODE_UNEXPECTED_SEQ),
			errmsg("stream \"%s\" is not at the expected seq", stream),
			errdetail("Expected seq %lld, but the last seq is %lld.", (long long) expected_seq, (long long) last_seq),
			errhint("Read the entries that were appended meanwhile, then try again."));
}

void
raise_key_reused(const char *stream, const char *key, int64 seq)
{
	ereport(ERROR,
			errcode(ERRCODE_KEY_REUSED),
			errmsg("key \"%s\" was used with other data in stream \"%s\"", key, stream),
			errdetail("The first call with this key returned seq %lld.", (long long) seq),
			errhint("Use a new key for new data, and the same data for a retry."));
}

void
raise_would_wait(const char *stream)
{
	ereport(ERROR,
			errcode(ERRCODE_LOCK_NOT_AVAILABLE),
			errmsg("could not append to stream \"%s\" without waiting for another transaction", stream));
}

void
raise_null_payload(const char *stream)
{
	ereport(ERROR,
			errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			errmsg("cannot append null to stream \"%s\"", stream),
			errhint("Append an empty string, or a JSON null."));
}

void
raise_trimmed(const char *stream, int64 after, int64 trimmed_seq)
{
	ereport(ERROR,
			errcode(ERRCODE_CURSOR_TRIMMED),
			errmsg("entries of stream \"%s\" after the cursor were trimmed", stream),
			errdetail("The cursor is at seq %lld, and entries through seq %lld are gone.",
					  (long long) after, (long long) trimmed_seq),
			errhint("To go on from the oldest entry kept, pass after => NULL to the read or to stream_seek."));
}

/*
 * Report that no stream has this name, or none with this id unless that is
 * ANY_STREAM_ID.
 */
void
raise_gone(const char *stream, int64 stream_id)
{
	if (stream_id == ANY_STREAM_ID)
		ereport(ERROR,
				errcode(ERRCODE_STREAM_GONE),
				errmsg("stream \"%s\" does not exist", stream),
				errdetail("It was deleted, has expired or was never created."),
				errhint("An append or stream_create starts it anew, at seq 1."));

	ereport(ERROR,
			errcode(ERRCODE_STREAM_GONE),
			errmsg("stream \"%s\" is gone", stream),
			errdetail("No stream of that name has stream_id %lld.", (long long) stream_id),
			errhint("Call stream_info to see whether the name is in use again."));
}

void
raise_past_end(const char *stream, int64 after, int64 last_seq)
{
	ereport(ERROR,
			errcode(ERRCODE_STREAM_GONE),
			errmsg("cursor is past the end of stream \"%s\"", stream),
			errdetail("The cursor is at seq %lld, and the last seq is %lld.",
					  (long long) after, (long long) last_seq),
			errhint("The stream may have been deleted and created again. Start over with after => NULL."));
}

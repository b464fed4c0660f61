/*
 * errors.h
 *	  The extension's own SQLSTATEs, and its errors about streams and cursors.
 */
#ifndef STREAMS_ERRORS_H
#define STREAMS_ERRORS_H

#include "base/compat.h"

#define ERRCODE_STREAM_CLOSED MAKE_SQLSTATE('S', 'T', '0', '0', '1')
#define ERRCODE_UNEXPECTED_SEQ MAKE_SQLSTATE('S', 'T', '0', '0', '2')
#define ERRCODE_CURSOR_TRIMMED MAKE_SQLSTATE('S', 'T', '0', '0', '3')
#define ERRCODE_STREAM_GONE MAKE_SQLSTATE('S', 'T', '0', '0', '4')
#define ERRCODE_KEY_REUSED MAKE_SQLSTATE('S', 'T', '0', '0', '5')
#define ERRCODE_CLAIM_OVER MAKE_SQLSTATE('S', 'T', '0', '0', '6')
#define ERRCODE_PRODUCER_FENCED MAKE_SQLSTATE('S', 'T', '0', '0', '7')
#define ERRCODE_PRODUCER_GAP MAKE_SQLSTATE('S', 'T', '0', '0', '8')
#define ERRCODE_ORDER_KEY_PASSED MAKE_SQLSTATE('S', 'T', '0', '0', '9')

extern int errmsg_invalid(const char *what, const char *stream);

NORETURN extern void raise_closed(const char *stream, int64 end_seq, const char *status);
NORETURN extern void raise_unexpected_seq(const char *stream, int64 expected_seq, int64 last_seq);
NORETURN extern void raise_key_reused(const char *stream, const char *key, int64 seq);
NORETURN extern void raise_would_wait(const char *stream);
NORETURN extern void raise_null_payload(const char *stream);
NORETURN extern void raise_trimmed(const char *stream, int64 after, int64 trimmed_seq);
NORETURN extern void raise_gone(const char *stream, int64 stream_id);
NORETURN extern void raise_past_end(const char *stream, int64 after, int64 last_seq);

#endif /* STREAMS_ERRORS_H */

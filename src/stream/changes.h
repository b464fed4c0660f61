/*
 * changes.h
 *	  The streams that a transaction has changed, and waking their readers.
 */
#ifndef STREAMS_CHANGES_H
#define STREAMS_CHANGES_H

#include "access/xact.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

/* Call these after transaction_begin_write(), and before the change itself. */
extern void changes_note_append(const char *stream, int64 stream_id, int64 first_seq, int64 last_seq, bool tombstone);
extern void changes_note_checkpoint(const char *stream, const char *consumer);
extern void changes_note_numbers(uint64 key, int64 first, int64 last, bool everyone);
extern void changes_note_linked(const char *stream, int64 stream_id);
extern void changes_note_deadline(const char *stream, int64 stream_id, TimestampTz deadline);
extern bool changes_have_appended(const char *stream);
extern bool changes_rollback_released(int64 stream_id, int64 aborted_seq);

extern List *changes_past_deadline(void);
extern void changes_pre_commit(void);
extern void changes_at_end(XactEvent event);
extern void changes_at_subabort(SubTransactionId subxact);

#endif /* STREAMS_CHANGES_H */

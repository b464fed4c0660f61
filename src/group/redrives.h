/*
 * redrives.h
 *	  Rows of stream_group_redrives: entries of dead letters that are to come again.
 */
#ifndef STREAMS_REDRIVES_H
#define STREAMS_REDRIVES_H

#include "group/failures.h"
#include "group/ready_queue.h"

/*
 * The time of the item of a stream whose next redrive is parked.  Unlike NEVER,
 * it keeps the low-water mark from saying that the queue is empty.
 */
#define REDRIVE_PARKED (FIRST_LETTER_ITEM - 1)

/* Its datums may point into TOAST, and last until the call's scans are cleared. */
typedef struct Redrive
{
	int64 id;
	const char *stream;
	TimestampTz created_at; /* of the entry */
	TimestampTz redriven_at;
	Payload payload;

	Failure failure; /* has the entry's stream_id and seq; its due_at is DT_NOBEGIN while it is ready */
	Datum error;	 /* or 0 */
	bool suspect;

	TransactionId writer; /* of this row version */
	bool being_replaced;  /* another open transaction is changing the row */
	ItemPointerData tid;
} Redrive;

/* The time that the stream's item has while this is its next redrive. */
static inline TimestampTz
redrive_item_time(const Redrive *redrive, TimestampTz now)
{
	return Min(Max(redrive->failure.due_at, now), REDRIVE_PARKED);
}

extern void redrives_insert(GroupCall *call, Redrive *redrive);
extern bool redrives_first(GroupCall *call, int64 stream_id, Redrive *redrive, TransactionId *pending);
extern int64 redrives_count(GroupCall *call, int64 stream_id, Redrive *first);
extern bool redrives_lock(GroupCall *call, int64 id, bool wait, Redrive *redrive);
extern bool redrives_requeue(GroupCall *call, int64 stream_id);
extern void redrives_erase(int64 id);
extern void redrives_drop_records(GroupCall *call, int64 id);

/* The caller of the following has locked the row, and calls redrives_requeue() afterwards. */
extern void redrives_store(GroupCall *call, Redrive *redrive);
extern void redrives_delete(GroupCall *call, Redrive *redrive);
extern void redrives_clear_attempts(Redrive *redrive);
extern bool redrives_fail(GroupCall *call, Redrive *redrive, const FailureReport *report);
extern LetterResult redrives_retry_letter(GroupCall *call, Redrive *redrive);

#endif /* STREAMS_REDRIVES_H */

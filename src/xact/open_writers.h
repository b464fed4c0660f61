/*
 * open_writers.h
 *	  Which streams each open transaction may have appended to.
 */
#ifndef STREAMS_OPEN_WRITERS_H
#define STREAMS_OPEN_WRITERS_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "utils/snapshot.h"

/* A filter has 512 bits.  A false hit only makes a reader walk further. */
#define FILTER_WORDS 8

/* The streams that one open transaction may have appended to. */
typedef struct WrittenStreams
{
	TimestampTz since; /* none of its entries is older */
	TransactionId xid;

	/* Private. */
	int proc_number;
	int64 lowest_id;
	int64 highest_id;
	uint64 filter[FILTER_WORDS];
} WrittenStreams;

extern Size open_writers_shmem_size(void);
extern void open_writers_shmem_attach(void *area, bool initialize);

extern void open_writers_note(int64 stream_id);
extern TransactionId open_writers_bystander(int proc_number, int64 stream_id);
extern List *open_writers_before(TimestampTz moment);
extern bool open_writers_list(const WrittenStreams *written, List **ids);
extern int64 open_writers_next_id(const WrittenStreams *written, int64 id);
extern TimestampTz open_writers_oldest(void);
extern bool open_writers_has_ended(const WrittenStreams *written);
extern void open_writers_woke_waiters(void);
extern bool open_writers_wake_pending(Snapshot snapshot);

#endif /* STREAMS_OPEN_WRITERS_H */

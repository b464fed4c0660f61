/*
 * open_writers.h
 *	  Which streams each open transaction may have appended to.
 */
#ifndef STREAMS_OPEN_WRITERS_H
#define STREAMS_OPEN_WRITERS_H

#include "datatype/timestamp.h"
#include "utils/snapshot.h"

extern Size open_writers_shmem_size(void);
extern void open_writers_shmem_attach(void *area, bool initialize);

extern void open_writers_note(int64 stream_id);
extern TransactionId open_writers_bystander(int proc_number, int64 stream_id);
extern TimestampTz open_writers_oldest(void);
extern void open_writers_woke_waiters(void);
extern bool open_writers_wake_pending(Snapshot snapshot);

#endif /* STREAMS_OPEN_WRITERS_H */

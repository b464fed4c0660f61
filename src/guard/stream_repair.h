/*
 * stream_repair.h
 *	  Keeping streams whole after SQL has removed some of their rows.
 */
#ifndef STREAMS_STREAM_REPAIR_H
#define STREAMS_STREAM_REPAIR_H

extern void stream_repair_entry_deleted(int64 stream_id, int64 seq);
extern void stream_repair_before_truncating_entries(void);
extern void stream_repair_reschedule(void);

#endif /* STREAMS_STREAM_REPAIR_H */

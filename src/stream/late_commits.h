/*
 * late_commits.h
 *	  Restarts a stream's clocks when a write to it commits long after it was made.
 */
#ifndef STREAMS_LATE_COMMITS_H
#define STREAMS_LATE_COMMITS_H

#include "stream/catalog.h"

extern int32 late_commits_grace_ms(const StreamSettings *settings);
extern void late_commits_note_write(const char *stream, int64 stream_id, TimestampTz now, int32 grace_ms);
extern void late_commits_pre_commit(void);

#endif /* STREAMS_LATE_COMMITS_H */

/*
 * notifier.h
 *	  The worker that sends a database's notifications.
 */
#ifndef STREAMS_NOTIFIER_H
#define STREAMS_NOTIFIER_H

#include "base/common.h"

/*
 * Does a committed entry follow one that was rolled back?  Only stream/, which
 * lies above this folder, can tell.
 */
typedef bool (*RollbackCheck)(int64 stream_id, int64 aborted_seq);

extern void notifier_define(RollbackCheck check);
extern PGDLLEXPORT void streams_notifier_main(Datum dbid);

#endif /* STREAMS_NOTIFIER_H */

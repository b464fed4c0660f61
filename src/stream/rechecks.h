/*
 * rechecks.h
 *	  Rows of stream_rechecks.
 */
#ifndef STREAMS_RECHECKS_H
#define STREAMS_RECHECKS_H

extern bool rechecks_request(int64 stream_id);
extern bool rechecks_exist(int64 stream_id);
extern void rechecks_clear(int64 stream_id);

#endif /* STREAMS_RECHECKS_H */

/*
 * databases.h
 *	  Which database has which slot of the registry.
 */
#ifndef STREAMS_DATABASES_H
#define STREAMS_DATABASES_H

#include "shmem/registry.h"

/* The caller of these holds the registry lock exclusively. */
extern DatabaseSlot *databases_claim(Oid dbid);
extern bool databases_try_free(DatabaseSlot *slot);

extern void databases_on_free(void (*callback)(DatabaseSlot *slot));
extern DatabaseSlot *databases_my_slot(void);
extern void databases_schedule_retention(TimestampTz due);
extern void databases_await_stream(int64 stream_id);
extern void databases_give_way_to_retention(int64 stream_id);

#endif /* STREAMS_DATABASES_H */

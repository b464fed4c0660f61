/*
 * producers.h
 *	  Rows of stream_producers: how far each producer of a stream has got.
 */
#ifndef STREAMS_PRODUCERS_H
#define STREAMS_PRODUCERS_H

#include "rel/rows.h"

/* In place of a producer's name: the row that has the stream's last order key. */
#define ORDER_KEY_ROW ""

/* The last write that a stream has accepted from one producer. */
typedef struct Producer
{
	int64 stream_id;
	const char *name;
	bool exists;
	int64 epoch;
	int64 seq;
	int64 entry_seq;  /* of the write's last payload */
	bool closed;	  /* the write closed the stream */
	bytea *order_key; /* only in ORDER_KEY_ROW */
	ItemPointerData tid;
} Producer;

/* The table, kept open over a call from its first use on.  All fields are private. */
typedef struct Producers
{
	MemoryContext context;
	bool open;
	RowScan rows;
	RowWriter writer;
} Producers;

extern void producers_begin(Producers *producers);
extern void producers_open(Producers *producers);
extern bool producers_find(Producers *producers, int64 stream_id, const char *name, Producer *producer);
extern void producers_store(Producers *producers, Producer *producer);
extern void producers_end(Producers *producers);

#endif /* STREAMS_PRODUCERS_H */

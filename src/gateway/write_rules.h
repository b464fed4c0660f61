/*
 * write_rules.h
 *	  Deciding on the writes of stream_write, and making those that pass.
 */
#ifndef STREAMS_WRITE_RULES_H
#define STREAMS_WRITE_RULES_H

#include "gateway/producers.h"
#include "stream/tail.h"

/* One element of stream_write, checked as far as that goes without the stream. */
typedef struct Write
{
	const char *stream;
	int64 required_id;	/* or ANY_STREAM_ID */
	NewEntries entries; /* there may be none */
	bool closes;

	const char *producer; /* or NULL */
	int64 epoch;
	int64 producer_seq;
	bytea *order_key; /* or NULL */

	/* A write that has a content type creates the stream. */
	const char *content_type;
	const Interval *ttl; /* or NULL */

	TimestampTz deadline; /* the new stream's, or that which the caller knows an old one to have; or NEVER */

	/* The answer. */
	int error;			  /* an SQLSTATE, or 0 */
	int64 stream_id;	  /* ANY_STREAM_ID if the stream was not found */
	int64 seq;			  /* or NO_SEQ */
	bool repeated;		  /* its work had been done before */
	bool closed;		  /* the stream is closed */
	Producer last_stored; /* the producer, after the write or its refusal */
} Write;

extern void writes_run(Tail *tail, Producers *producers, Write **writes, int count);

#endif /* STREAMS_WRITE_RULES_H */

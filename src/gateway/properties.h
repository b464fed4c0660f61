/*
 * properties.h
 *	  Rows of stream_properties: a stream's content type, deadline and renewals.
 */
#ifndef STREAMS_PROPERTIES_H
#define STREAMS_PROPERTIES_H

#include "stream/catalog.h"
#include "stream/features.h"

typedef struct Properties
{
	const char *content_type; /* NULL if the stream has no row */
	TimestampTz deadline;	  /* or NEVER */
	bool sliding;			  /* stream_renew restarts the ttl */
	TimestampTz renewed_at;	  /* of a sliding stream */
	ItemPointerData tid;
} Properties;

extern const Feature gateway_feature;

extern void properties_create(int64 stream_id, const char *content_type, TimestampTz deadline, bool sliding);
extern Properties properties_find(int64 stream_id, Snapshot snapshot);
extern bool properties_renew(int64 stream_id);
extern TimestampTz properties_expiry(const Properties *properties, const Stream *stream, TimestampTz by_ttl);

#endif /* STREAMS_PROPERTIES_H */

/*
 * lifecycle.h
 *	  Deleting a stream.
 */
#ifndef STREAMS_LIFECYCLE_H
#define STREAMS_LIFECYCLE_H

#include "stream/catalog.h"

extern void lifecycle_delete(Stream *stream);

#endif /* STREAMS_LIFECYCLE_H */

/*
 * erase_copies.h
 *	  The groups' part of stream_erase.
 */
#ifndef STREAMS_ERASE_COPIES_H
#define STREAMS_ERASE_COPIES_H

#include "stream/features.h"

extern void erase_copies(const Erasure *erasure);

#endif /* STREAMS_ERASE_COPIES_H */

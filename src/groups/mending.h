/*
 * mending.h
 *	  Keeping groups whole after SQL has changed the tables.
 */
#ifndef STREAMS_MENDING_H
#define STREAMS_MENDING_H

#include "store/rows.h"

/* For the guard triggers. */
extern bool mending_concerns(TableId id);
extern void mending_after_delete(TableId id);
extern void mending_after_load(void);

#endif /* STREAMS_MENDING_H */

/*
 * low_water.h
 *	  Low-water marks: where a walk over one of a group's lists may start.
 */
#ifndef STREAMS_LOW_WATER_H
#define STREAMS_LOW_WATER_H

#include "datatype/timestamp.h"

/*
 * A mark can rise past rows that this many open transactions hold back, and
 * stops before those of any more.
 */
#define MAX_HOLDS 32

/* The lists that a group walks, each in order of time. */
typedef enum WalkedList
{
	LIST_READY,	  /* the ready queue */
	LIST_CLAIMS,  /* the deadlines that claims were made with */
	LIST_LEASES,  /* the deadlines of extensions */
	LIST_LETTERS, /* items of the streams that wait for a dead letter to be written */
	LIST_FUTURE,  /* items that are not due, which are checked once after the clock was set back */
	NUM_WALKED_LISTS
} WalkedList;

/* Rows from "key" on were passed over because of this transaction. */
typedef struct XactHold
{
	TransactionId xid;
	TimestampTz key;
} XactHold;

typedef struct XactHolds
{
	int count;
	XactHold holds[MAX_HOLDS];
} XactHolds;

/*
 * Tells which rows a mark describes; see cache_generation() and tables_stamp().
 * If either is 0, no mark is kept.
 */
typedef struct LowWaterOrigin
{
	uint64 generation;
	uint64 stamp;
} LowWaterOrigin;

typedef struct LowWaterScan
{
	TimestampTz from;	   /* where to start */
	TimestampTz rested_at; /* as last given to low_water_rest() */
	bool held;			   /* something waits for an open transaction */
	bool unsure;		   /* something may be free at any moment, and nobody will say so */

	struct LowWater *mark; /* NULL if nothing that the scan learns is kept */

	/* Private. */
	uint64 ticket;
	TimestampTz pinned;
	XactHolds holds;
} LowWaterScan;

extern Size low_water_shmem_size(void);
extern void low_water_shmem_attach(void *area, bool initialize);

extern void low_water_begin(LowWaterScan *scan, int64 group_id, WalkedList list, LowWaterOrigin origin);
extern void low_water_pin(LowWaterScan *scan, TimestampTz key);
extern void low_water_hold(LowWaterScan *scan, TransactionId xid, TimestampTz key);
extern void low_water_rest(LowWaterScan *scan, TimestampTz now);
extern TimestampTz low_water_end(LowWaterScan *scan, TimestampTz reached);
extern void low_water_lower(int64 group_id, WalkedList list, TimestampTz key);

#endif /* STREAMS_LOW_WATER_H */

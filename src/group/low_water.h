/*
 * low_water.h
 *	  Where a scan of a group's markers or leases may start.
 */
#ifndef STREAMS_LOW_WATER_H
#define STREAMS_LOW_WATER_H

#include "datatype/timestamp.h"

/* Open transactions that a floor can wait for.  It stops short of any more. */
#define MAX_HOLDS 32

/* The lists that a group walks, each in order of time. */
typedef enum WalkedList
{
	LIST_READY,
	LIST_CLAIMS,
	LIST_LEASES,
	LIST_LETTERS, /* markers of the streams that wait for a dead letter to be written */
	LIST_FUTURE,  /* markers that are not due, which are checked once after the clock was set back */
	NUM_WALKED_LISTS
} WalkedList;

/* Rows from "key" on were passed over because of this transaction. */
typedef struct Hold
{
	TransactionId xid;
	TimestampTz key;
} Hold;

typedef struct Holds
{
	int count;
	Hold holds[MAX_HOLDS];
} Holds;

/* Which rows a floor is about.  With a zero in it, none is kept. */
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
	bool unsure;		   /* and something may be free at any moment, unannounced */

	struct LowWater *floor; /* NULL if nothing that the scan learns is kept */

	/* Private. */
	uint64 ticket;
	TimestampTz pinned;
	Holds holds;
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

/*
 * floors.h
 *	  Where a scan of a group's markers or leases may start.
 */
#ifndef STREAMS_FLOORS_H
#define STREAMS_FLOORS_H

#include "datatype/timestamp.h"

/* Open transactions that a floor can wait for.  It stops short of any more. */
#define MAX_HOLDS 32

/* The lists that a group walks, each in order of time. */
typedef enum Lane
{
	LANE_MARKERS,
	LANE_LEASES,
	LANE_LETTERS, /* markers of the streams that wait for a dead letter to be written */
	LANE_FUTURE,  /* markers that are not due, which are checked once after the clock was set back */
	NUM_LANES
} Lane;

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
typedef struct FloorOrigin
{
	uint64 epoch;
	uint64 stamp;
} FloorOrigin;

typedef struct FloorScan
{
	TimestampTz from;	   /* where to start */
	TimestampTz rested_at; /* as last given to floors_rest() */
	bool held;			   /* something waits for an open transaction */
	bool unsure;		   /* and something may be free at any moment, unannounced */

	struct Floor *floor; /* NULL if nothing that the scan learns is kept */

	/* Private. */
	uint64 ticket;
	TimestampTz pinned;
	Holds holds;
} FloorScan;

extern Size floors_shmem_size(void);
extern void floors_shmem_attach(void *area, bool initialize);

extern void floors_begin(FloorScan *scan, int64 group_id, Lane lane, FloorOrigin origin);
extern void floors_pin(FloorScan *scan, TimestampTz key);
extern void floors_hold(FloorScan *scan, TransactionId xid, TimestampTz key);
extern void floors_rest(FloorScan *scan, TimestampTz now);
extern TimestampTz floors_end(FloorScan *scan, TimestampTz reached);
extern void floors_lower(int64 group_id, Lane lane, TimestampTz key);

#endif /* STREAMS_FLOORS_H */

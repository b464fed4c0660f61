/*
 * feed_sweep.h
 *	  Forgetting the links of removed entries, and the rows of dropped feeds.
 */
#ifndef STREAMS_FEED_SWEEP_H
#define STREAMS_FEED_SWEEP_H

extern bool feed_sweep_all(void);

#endif /* STREAMS_FEED_SWEEP_H */

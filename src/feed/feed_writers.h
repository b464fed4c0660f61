/*
 * feed_writers.h
 *	  Which transactions have open links, and from which number on.
 */
#ifndef STREAMS_FEED_WRITERS_H
#define STREAMS_FEED_WRITERS_H

/* The numbers up to which no other transaction has an open link in a feed, and in one of its parts. */
typedef struct FeedMarks
{
	int64 feed;
	int64 part;
} FeedMarks;

extern Size feed_writers_shmem_size(void);
extern void feed_writers_shmem_attach(void *area, bool initialize);

extern void feed_writers_note(int64 number, uint64 feed_key, uint64 part_key);
extern FeedMarks feed_writers_marks(int64 number, uint64 feed_key, uint64 part_key);
extern void feed_writers_clear(void);

#endif /* STREAMS_FEED_WRITERS_H */

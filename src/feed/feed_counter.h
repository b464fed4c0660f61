/*
 * feed_counter.h
 *	  The counter from which a database's feeds draw their numbers.
 */
#ifndef STREAMS_FEED_COUNTER_H
#define STREAMS_FEED_COUNTER_H

extern Size feed_counter_shmem_size(void);
extern void feed_counter_shmem_attach(void *area, bool initialize);

extern void feed_counter_prepare(void);
extern int64 feed_counter_delay(int64 count);
extern void feed_counter_wait(int64 count);
extern int64 feed_counter_draw(int64 count);
extern bool feed_counter_may_have_drawn(int64 number);
extern void feed_counter_note_load(void);
extern void feed_counter_note_serving(void);

#endif /* STREAMS_FEED_COUNTER_H */

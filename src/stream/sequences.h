/*
 * sequences.h
 *	  The sequences that hold the last stream id and the retention gate.
 */
#ifndef STREAMS_SEQUENCES_H
#define STREAMS_SEQUENCES_H

extern int64 sequences_last_id(void);
extern int64 sequences_id_in_use(void);
extern int64 sequences_next_id(int64 in_use);
extern void sequences_skip_id(int64 id);

extern int64 sequences_activation(void);
extern void sequences_set_activation(int64 value);

#endif /* STREAMS_SEQUENCES_H */

/*
 * feed_changes.h
 *	  What a transaction has done to feeds, and what its end does about it.
 */
#ifndef STREAMS_FEED_CHANGES_H
#define STREAMS_FEED_CHANGES_H

#include "access/xact.h"

#include "shmem/registry.h"

/* In place of a number of removals: more than any feed has links. */
#define ALL_LINKS (INT64CONST(1) << 40)

extern void feed_changes_note_list(void);
extern void feed_changes_note_built(void);
extern void feed_changes_note_checkpoint_lowered(void);
extern bool feed_changes_checkpoint_lowered(void);
extern void feed_changes_want_history_worker(void);
extern void feed_changes_count_removals(int64 feed_id, int64 count);
extern void feed_changes_note_trim(int64 count);
extern void feed_changes_count_everywhere(void);
extern const Removals *feed_changes_take_removals(void);
extern int64 feed_changes_removals_of(const Removals *removals, int64 feed_id);
extern void feed_changes_note_survey(uint64 tables_state);

extern void feed_changes_at_end(XactEvent event);
extern void feed_changes_at_subabort(SubTransactionId subxact);

#endif /* STREAMS_FEED_CHANGES_H */

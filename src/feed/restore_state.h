/*
 * restore_state.h
 *	  What a restore of feeds must remember over a restart, or show to a standby.
 */
#ifndef STREAMS_RESTORE_STATE_H
#define STREAMS_RESTORE_STATE_H

#include "datatype/timestamp.h"

#include "rel/tables.h"

extern TimestampTz restore_state_appended_since(void);
extern void restore_state_raise_appended_since(TimestampTz since);

extern bool restore_state_awaits(TableId table);
extern void restore_state_note_table(TableId table, bool may_be_first);
extern void restore_state_await_nothing(void);

extern bool restore_state_is_loading(void);
extern void restore_state_note_loading(void);
extern void restore_state_check_loaders(void);

#endif /* STREAMS_RESTORE_STATE_H */

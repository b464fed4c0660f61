/*
 * activation.h
 *	  Whether retention may run in this database.
 */
#ifndef STREAMS_ACTIVATION_H
#define STREAMS_ACTIVATION_H

extern void activation_note_write(void);
extern bool activation_is_active(void);
extern bool activation_allows_retention(void);

/* For the guard triggers. */
extern bool activation_note_restore(void);
extern void activation_begin_load(void);
extern void activation_pause(void);
extern void activation_streams_restored(int64 low_id, int64 high_id);
extern void activation_entries_loaded(void);

#endif /* STREAMS_ACTIVATION_H */

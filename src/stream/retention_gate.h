/*
 * retention_gate.h
 *	  Whether retention may run in this database.
 */
#ifndef STREAMS_RETENTION_GATE_H
#define STREAMS_RETENTION_GATE_H

extern void retention_gate_note_write(void);
extern bool retention_gate_is_open(void);
extern bool retention_gate_allows_work(void);

/* For the guard triggers. */
extern bool retention_gate_note_restore(void);
extern void retention_gate_begin_load(void);
extern void retention_gate_close(void);
extern void retention_gate_streams_restored(int64 low_id, int64 high_id);
extern void retention_gate_entries_loaded(void);

#endif /* STREAMS_RETENTION_GATE_H */

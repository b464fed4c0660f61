/*
 * retention_gate.h
 *	  Whether retention may run in this database.
 */
#ifndef STREAMS_RETENTION_GATE_H
#define STREAMS_RETENTION_GATE_H

extern void retention_gate_note_write(void);
extern bool retention_gate_is_open(void);
extern bool retention_gate_allows_work(void);
extern void retention_gate_wait_for_loads(void);
extern bool retention_gate_others_are_loading(void);
extern bool retention_gate_met_write(void);
extern bool retention_gate_awaits_write(void);

/* For src/guard, which sees rows being loaded. */
extern bool retention_gate_begin_restore(void);
extern void retention_gate_check_restore_ended(void);
extern void retention_gate_begin_load(void);
extern void retention_gate_close(void);
extern void retention_gate_await_entries(bool only_renew);
extern void retention_gate_entries_loaded(void);

#endif /* STREAMS_RETENTION_GATE_H */

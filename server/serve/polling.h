/*
 * polling.h
 *		Staying awake through the short waits around a lone write.
 */
#ifndef POLLING_H
#define POLLING_H

extern void polling_note_sent(int writes);
extern void polling_note_finished(void);

#endif /* POLLING_H */

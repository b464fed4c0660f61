/*
 * new_triggers.h
 *	  Checks each trigger as it is created.
 */
#ifndef STREAMS_NEW_TRIGGERS_H
#define STREAMS_NEW_TRIGGERS_H

extern void new_triggers_install_hook(void);

#endif /* STREAMS_NEW_TRIGGERS_H */

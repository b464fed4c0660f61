/*
 * enabled_triggers.h
 *	  Makes up for DISABLE and ENABLE TRIGGER on the guard triggers.
 */
#ifndef STREAMS_ENABLED_TRIGGERS_H
#define STREAMS_ENABLED_TRIGGERS_H

extern void enabled_triggers_install_hook(void);

#endif /* STREAMS_ENABLED_TRIGGERS_H */

/*
 * enabled_triggers.h
 *	  Makes up for DISABLE and ENABLE TRIGGER on the guard triggers.
 */
#ifndef STREAMS_ENABLED_TRIGGERS_H
#define STREAMS_ENABLED_TRIGGERS_H

#include "base/utility_hook.h"

extern void enabled_triggers_utility(Node *command, UtilityCall *call);

#endif /* STREAMS_ENABLED_TRIGGERS_H */

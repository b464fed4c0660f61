/*
 * capture_creator.h
 *	  Capture triggers that someone creates on another role's table.
 */
#ifndef STREAMS_CAPTURE_CREATOR_H
#define STREAMS_CAPTURE_CREATOR_H

#include "base/utility_hook.h"

extern void capture_creator_utility(Node *command, UtilityCall *call);
extern void capture_creator_install_hook(void);

#endif /* STREAMS_CAPTURE_CREATOR_H */

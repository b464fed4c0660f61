/*
 * listener.h
 *		The addresses on which the server accepts connections.
 */
#ifndef LISTENER_H
#define LISTENER_H

#include "common.h"

typedef struct Listener Listener;

extern Listener *listener_open(const char *address, bool for_metrics);
extern const char *listener_authority(const Listener *listener);
extern void listener_close(Listener *listener);

#endif /* LISTENER_H */

/*
 * connection.h
 *		Clients' connections.
 */
#ifndef CONNECTION_H
#define CONNECTION_H

#include "common.h"

/* So many connections beyond --max-connections are kept long enough to get a proper refusal. */
#define SPARE_CONNECTIONS 128

extern void connection_accept(int socket, bool for_metrics);
extern void connections_stop(void);

#endif /* CONNECTION_H */

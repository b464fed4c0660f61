/*
 * utility.h
 *	  Keeps workers out of the way of commands on a whole database.
 */
#ifndef STREAMS_UTILITY_H
#define STREAMS_UTILITY_H

extern void utility_install_hook(void);

#endif /* STREAMS_UTILITY_H */

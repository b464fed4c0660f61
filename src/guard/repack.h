/*
 * repack.h
 *	  Refuses REPACK (CONCURRENTLY) of the extension's tables.
 */
#ifndef STREAMS_REPACK_H
#define STREAMS_REPACK_H

extern void repack_install_hook(void);

#endif /* STREAMS_REPACK_H */

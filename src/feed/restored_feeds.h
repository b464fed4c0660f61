/*
 * restored_feeds.h
 *	  Refusing to restore a feed that would lack what was appended during the restore.
 */
#ifndef STREAMS_RESTORED_FEEDS_H
#define STREAMS_RESTORED_FEEDS_H

extern void restored_feeds_note_load(void);
extern void restored_feeds_check(const char *prefix);

#endif /* STREAMS_RESTORED_FEEDS_H */

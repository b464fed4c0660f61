/*
 * group_list.h
 *	  Rows of stream_group_catalog, and each backend's copy of them.
 */
#ifndef STREAMS_GROUP_LIST_H
#define STREAMS_GROUP_LIST_H

#include "rel/rows.h"

typedef struct StreamGroup
{
	int64 id; /* random, so never reused, and the same in no two databases by chance */
	TimestampTz created_at;
	TimestampTz since; /* older entries are not the group's; DT_NOBEGIN with from_start */
	const char *prefix;
	const char *name;		  /* NULL once dropped */
	int64 max_attempts;		  /* 0 for no limit */
	const char *dead_letters; /* or NULL */
	Oid dead_letters_role;	  /* whose grants each letter needs, if anyone's */
	ItemPointerData tid;
} StreamGroup;

/* The following return copies of the backend's groups, in the latest state. */
extern StreamGroup *group_list_find(const char *name);
extern StreamGroup *group_list_find_id(int64 id);
extern List *group_list_covering(const char *stream);
extern List *group_list_all(void);

/* The following read and write the table itself. */
extern StreamGroup *group_list_read_row(const RowScan *rows);
extern List *group_list_read(Snapshot snapshot, const char *name);
extern StreamGroup *group_list_lock(const char *name, bool lock_row);
extern void group_list_unlock(void);
extern void group_list_store(StreamGroup *group);

#endif /* STREAMS_GROUP_LIST_H */

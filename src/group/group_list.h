/*
 * group_list.h
 *	  Rows of stream_group_catalog, and each backend's copy of them.
 */
#ifndef STREAMS_GROUP_LIST_H
#define STREAMS_GROUP_LIST_H

#include "rel/rows.h"

typedef struct StreamGroup
{
	int64 id;	   /* random, so never reused, and the same in no two databases by chance */
	int64 lineage; /* its first id, which keys what outlasts a reset; or NO_LINEAGE */
	TimestampTz created_at;
	TimestampTz since; /* older entries are not the group's; DT_NOBEGIN with from_start */
	const char *prefix;
	const char *name;		  /* NULL once dropped */
	int64 max_attempts;		  /* 0 for no limit */
	const char *dead_letters; /* or NULL */
	Oid dead_letters_role;	  /* whose grants each letter needs, if anyone's */
	TimestampTz paused_at;	  /* DT_NOBEGIN if it was never paused, or has been resumed */
	TimestampTz resumes_at;	  /* the end of its last pause, or DT_NOBEGIN */
	bool has_old_letters;	  /* its row is from 0.2.0, and its dead letters are not on record yet */
	ItemPointerData tid;
} StreamGroup;

/* The lineage of the dropped group that a reset leaves behind. */
#define NO_LINEAGE 0

static inline bool
group_is_paused(const StreamGroup *group, TimestampTz now)
{
	return group->paused_at != DT_NOBEGIN && group->resumes_at > now;
}

/*
 * The streams in which a group has redrives form a ready queue of their own,
 * which has this in place of the group's id.
 */
static inline int64
group_redrive_queue(const StreamGroup *group)
{
	return -group->lineage;
}

/* The following return copies of the backend's groups, in the latest state. */
extern StreamGroup *group_list_find(const char *name);
extern StreamGroup *group_list_find_id(int64 id);
extern StreamGroup *group_list_find_lineage(int64 lineage);
extern List *group_list_covering(const char *stream);
extern List *group_list_all(void);
extern bool group_list_has_old_letters(void);

/* The following read and write the table itself. */
extern StreamGroup *group_list_read_row(const RowScan *rows);
extern List *group_list_read(Snapshot snapshot, const char *name);
extern StreamGroup *group_list_lock(const char *name, bool lock_row);
extern void group_list_unlock(void);
extern void group_list_store(StreamGroup *group);
extern void group_list_replace(StreamGroup *dropped, StreamGroup *successor);
extern int64 group_list_random_id(void);

#endif /* STREAMS_GROUP_LIST_H */

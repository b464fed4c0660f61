/*
 * group_changes.h
 *	  What a transaction has done to groups' lists, and what its end does
 *	  about that.
 */
#ifndef STREAMS_GROUP_CHANGES_H
#define STREAMS_GROUP_CHANGES_H

#include "group/low_water.h"

#include "access/xact.h"

extern void group_changes_pre_commit(void);
extern void group_changes_at_end(XactEvent event);
extern void group_changes_at_subabort(SubTransactionId subxact);

/* Each of the following is called before the change that it notes. */
extern void group_changes_define(int64 group_id);
extern bool group_changes_are_announced(int64 group_id, bool wait);

extern void group_changes_alert(int64 group_id);
extern void group_changes_touch(int64 group_id);
extern void group_changes_add(int64 group_id, WalkedList list, TimestampTz key);
extern void group_changes_take(int64 group_id, WalkedList list, TimestampTz key);

extern void group_changes_begin_scan(LowWaterScan *scan, int64 group_id, WalkedList list, uint64 stamp);
extern void group_changes_end_scan(LowWaterScan *scan, int64 group_id, WalkedList list, TimestampTz reached);

#endif /* STREAMS_GROUP_CHANGES_H */

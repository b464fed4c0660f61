# Nothing ever follows the end entry, and readers reach it last.

setup		{ SELECT stream_append('s', 'first'); }
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session s1
setup				{ BEGIN; }
step close1			{ SELECT stream_close('s', 'cancelled'); }
step append1		{ SELECT stream_append('s', 'one'); }
step configure1		{ SELECT stream_configure('s', ttl => '1 day'); }
step commit1		{ COMMIT; }
step rollback1		{ ROLLBACK; }

session s2
step snapshot2		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT last_seq FROM stream_info('s'); }
step append2		{ SELECT stream_append('s', 'two'); }
step touch2			{ SELECT stream_touch('s'); }
step same2			{ SELECT stream_close('s', 'cancelled'); }
step done2			{ SELECT stream_close('s'); }
step if_open2		{ SELECT stream_close('s', if_open => true); }
step commit2		{ COMMIT; }

session reader
step read			{ SELECT seq, data, end_status FROM stream_read('s'); }

# The close comes first.
permutation close1 append2 read commit1 read
permutation close1 append2 rollback1 read
permutation close1 touch2 commit1
permutation close1 touch2 rollback1
permutation snapshot2 close1 commit1 append2 commit2 read

# The closer also needs the catalog row that a touch locks.
permutation close1 touch2 configure1 commit1
permutation configure1 touch2 close1 commit1

# The append comes first.
permutation append1 done2 read commit1 read
permutation append1 done2 read rollback1 read

# Two closes.
permutation close1 same2 commit1 read
permutation close1 done2 commit1 read
permutation close1 done2 rollback1 read
permutation close1 if_open2 commit1 read
permutation close1 if_open2 rollback1 read

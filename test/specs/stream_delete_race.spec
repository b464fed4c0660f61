# An append that races with a delete lands in the old stream and goes with it,
# or in a new one.  It never lands in a stream that is already gone.

setup		{ SELECT stream_append('s', 'first'); }
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session s1
setup				{ BEGIN; }
step delete1		{ SELECT stream_delete('s'); }
step append1		{ SELECT stream_append('s', 'one'); }
step consume1		{ SELECT seq FROM stream_consume('c', 's'); }
step commit1		{ COMMIT; }
step rollback1		{ ROLLBACK; }

session s2
step snapshot2		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT last_seq FROM stream_info('s'); }
step append2		{ SELECT stream_append('s', 'two'); }
step guarded2		{ SELECT stream_append('s', 'two', stream_id => 1); }
step create2		{ SELECT stream_create('s'); }
step configure2		{ SELECT stream_configure('s', ttl => '1 day'); }
step delete2		{ SELECT stream_delete('s'); }
step consume2		{ SELECT seq FROM stream_consume('c', 's'); }
step commit2		{ COMMIT; }

session reader
step read			{ SELECT stream_id, seq, data, end_status FROM stream_read('s'); }
step consumers		{ SELECT * FROM stream_consumers; }

# The delete comes first.  Readers never see its marker.
permutation delete1 append2 read commit1 read
permutation delete1 append2 rollback1 read
permutation delete1 guarded2 commit1 read
permutation delete1 guarded2 rollback1 read
permutation delete1 append1 append2 commit1 read
permutation delete1 create2 commit1
permutation delete1 create2 rollback1
permutation delete1 configure2 commit1
permutation delete1 delete2 commit1
permutation delete1 delete2 rollback1

# A first consume has no time to wait for the outcome, and stores nothing.
permutation delete1 consume2 rollback1 consumers consume2

# The appender has used the old stream before, or has it in its snapshot.
permutation append2 delete1 commit1 append2 read
permutation snapshot2 delete1 commit1 append2 commit2 read

# The append, or a first consume, comes first.
permutation append1 delete2 commit1 read append2 read
permutation append1 delete2 rollback1 read append2 read
permutation consume1 delete2 commit1 append2 consumers

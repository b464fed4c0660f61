# Of writers that expect the same seq, exactly one wins.

setup		{ SELECT stream_append('s', 'first'); }
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session s1
setup				{ BEGIN; }
step at_1			{ SELECT stream_append('s', 'one', expected_seq => 1); }
step plain1			{ SELECT stream_append('s', 'one'); }
step new1			{ SELECT stream_append('new', 'one', expected_seq => 0); }
step commit1		{ COMMIT; }
step rollback1		{ ROLLBACK; }

session s2
step snapshot2		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT last_seq FROM stream_info('s'); }
step also_at_1		{ SELECT stream_append_batch('s', ARRAY['two', 'two'], expected_seq => 1); }
step at_2			{ SELECT stream_append('s', 'two', expected_seq => 2); }
step new2			{ SELECT stream_append('new', 'two', expected_seq => 0); }
step commit2		{ COMMIT; }

session s3
step plain3			{ SELECT stream_append('s', 'three'); }
step read			{ SELECT stream, seq, data FROM stream_read_many(ARRAY['s', 'new']) ORDER BY 1, 2; }

permutation at_1 also_at_1 commit1 read
permutation at_1 also_at_1 rollback1 read
permutation new1 new2 commit1 read
permutation new1 new2 rollback1 read

# Expecting an open entry succeeds only if that commits.
permutation plain1 at_2 commit1 read
permutation plain1 at_2 rollback1 read

# The waiter keeps nobody else waiting, and looks again afterwards.
permutation at_1 also_at_1 plain3 rollback1 read

# The comparison is with the latest state, not with the snapshot.
permutation snapshot2 at_1 commit1 also_at_1 commit2 read
permutation snapshot2 at_1 commit1 at_2 commit2 read

# A retry that overtakes the first attempt waits for its outcome.

setup		{ SELECT stream_append('s', 'first'); }
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session s1
setup				{ BEGIN; SAVEPOINT p; }
step attempt		{ SELECT stream_append_batch('s', ARRAY['a', 'b'], key => 'k'); }
step attempt_new	{ SELECT stream_append('new', 'a', key => 'k'); }
step close			{ SELECT stream_close('s'); }
step undo			{ ROLLBACK TO p; }
step commit			{ COMMIT; }
step rollback		{ ROLLBACK; }

session s2
step snapshot2		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT last_seq FROM stream_info('s'); }
step retry			{ SELECT stream_append_batch('s', ARRAY['a', 'b'], key => 'k', expected_seq => 1); }
step retry_plain	{ SELECT stream_append_batch('s', ARRAY['a', 'b'], key => 'k'); }
step retry_new		{ SELECT stream_append('new', 'a', key => 'k'); }
step other_data		{ SELECT stream_append_batch('s', ARRAY['x', 'b'], key => 'k'); }
step commit2		{ COMMIT; }

session s3
step other_key		{ SELECT stream_append('s', 'c', key => 'l'); }
step read			{ SELECT stream, seq, data, end_status FROM stream_read_many(ARRAY['s', 'new']) ORDER BY 1, 2; }

permutation attempt retry commit read
permutation attempt retry rollback read
permutation attempt retry undo read commit
permutation attempt_new retry_new commit read
permutation attempt_new retry_new rollback read

permutation attempt other_data commit read
permutation attempt other_data rollback read

# The attempt closed the stream as well.
permutation attempt close retry_plain commit read

# Another key waits neither for the attempt nor for the retry.
permutation attempt retry_plain other_key commit read
permutation attempt retry_plain other_key rollback read

# The attempt committed after the retry's snapshot.
permutation snapshot2 attempt commit retry commit2 read

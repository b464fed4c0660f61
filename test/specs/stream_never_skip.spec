# A reader stops before the first entry whose transaction is open, and steps
# over one that rolled back.

setup		{ SELECT stream_append('s', 'first'); }
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session slow
step slow_append	{ BEGIN; SAVEPOINT p; SELECT stream_append('s', 'slow'); }
step slow_batch		{ BEGIN; SELECT stream_append_batch('s', ARRAY['lost', 'lost']); }
step slow_undo		{ ROLLBACK TO p; }
step slow_release	{ RELEASE p; }
step slow_commit	{ COMMIT; }
step slow_rollback	{ ROLLBACK; }

session other
step other_append	{ BEGIN; SELECT stream_append('s', 'other'); }
step other_read		{ SELECT seq, data FROM stream_read('s'); }
step other_commit	{ COMMIT; }

session fast
step fast_append	{ SELECT stream_append('s', 'fast'); }
step trim_first		{ SELECT stream_trim('s', 2); }
step trim_slow		{ SELECT stream_trim('s', 3); }
step vacuum			{ VACUUM stream_entries; }

session reader
step snapshot		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT last_seq FROM stream_info('s'); }
step read			{ SELECT seq, data FROM stream_read('s'); }
step read_on		{ SELECT seq, data FROM stream_read('s', after => 1); }
step read_many		{ SELECT seq, data FROM stream_read_many(ARRAY['s'], ARRAY[0]); }
step consume		{ SELECT seq, data FROM stream_consume('c', 's'); }
step finish			{ COMMIT; }

# All three reads hold back "fast" until "slow" is decided.
permutation slow_append fast_append read read_on read_many consume slow_commit read consume
permutation slow_append fast_append read slow_rollback read read_on read_many consume vacuum read

# A subtransaction decides only by rolling back.
permutation slow_append fast_append slow_release read slow_commit read
permutation slow_append fast_append slow_undo read slow_commit

# One hole holds entries that rolled back and, after them, an open one.
permutation slow_batch other_append fast_append slow_rollback read other_commit read

# A transaction does not skip to its own entry either.
permutation slow_append other_append other_read slow_commit other_read other_commit

# The open entry is the oldest that is kept.
permutation trim_first slow_append fast_append read consume slow_commit read consume

# The snapshot has "fast" but not "slow", which then commits, and is even trimmed.
permutation slow_append fast_append snapshot slow_commit read trim_slow read vacuum read finish read
permutation slow_append fast_append snapshot slow_rollback read finish

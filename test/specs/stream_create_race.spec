# Two transactions create one name: the second waits, and there is one stream.

teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session s1
setup				{ BEGIN; }
step append1		{ SELECT stream_append('s', 'one'); }
step create1		{ SELECT stream_create('s', max_entries => 111); }
step commit1		{ COMMIT; }
step rollback1		{ ROLLBACK; }

session s2
step serializable2	{ BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM stream_list(); }
step append2		{ SELECT stream_append('s', 'two'); }
step create2		{ SELECT stream_create('s', max_entries => 222); }
step close2			{ SELECT stream_close('s'); }
step elsewhere2		{ SELECT stream_append('t', 'two'); }
step commit2		{ COMMIT; }

session reader
step read			{ SELECT seq, data, end_status FROM stream_read('s'); }
step list			{ SELECT stream, last_seq, max_entries FROM stream_list(); }

permutation append1 append2 read commit1 read
permutation append1 append2 rollback1 read

# stream_create is true for one caller, whose settings hold.
permutation create1 create2 commit1 list
permutation create1 create2 rollback1 list
permutation append1 create2 commit1 list

# A cancel that races with the producer's first append.
permutation append1 close2 commit1 read
permutation append1 close2 rollback1 read

# The loser's snapshot is older than the stream.
permutation serializable2 append1 append2 commit1 commit2 read
permutation serializable2 append1 append2 rollback1 commit2 read
permutation serializable2 create1 commit1 create2 commit2 list

# Other names do not wait.
permutation append1 elsewhere2 commit1 list

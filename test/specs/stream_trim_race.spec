# A trim never passes an open entry, and numbering survives it.

setup		{ SELECT stream_append_batch('s', ARRAY['a', 'b']); }
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session s1
setup				{ BEGIN; }
step append1		{ SELECT stream_append('s', 'open'); }
step trim1			{ SELECT stream_trim('s', 100); }
step commit1		{ COMMIT; }
step rollback1		{ ROLLBACK; }

session s2
step snapshot2		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT last_seq FROM stream_info('s'); }
step append2		{ SELECT stream_append('s', 'later'); }
step trim2			{ SELECT stream_trim('s', 100); }
step commit2		{ COMMIT; }

session reader
step read			{ SELECT seq, data FROM stream_read('s'); }
step read_on		{ SELECT seq, data FROM stream_read('s', after => 2); }

permutation append1 append2 trim2 read commit1 read_on trim2
permutation append1 append2 trim2 rollback1 read_on trim2

# The open entry is the last: its seq must stay free after a rollback.
permutation append1 trim2 rollback1 append2 read_on

# An open trim hides nothing and holds up no append.
permutation trim1 append2 read commit1 read
permutation trim1 append2 rollback1 read

# Two trims count each entry once.
permutation trim1 trim2 commit1
permutation trim1 trim2 rollback1

# The appender's snapshot is older than the last entry and than its removal.
permutation snapshot2 append1 trim1 commit1 append2 commit2 read

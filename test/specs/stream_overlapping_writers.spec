# Plain appends to existing streams never wait for each other, deadlock or fail
# to serialize, at any isolation level.

setup		{ SELECT stream_create('a'), stream_create('b'); }
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session s1
step committed1		{ BEGIN ISOLATION LEVEL READ COMMITTED; }
step repeatable1	{ BEGIN ISOLATION LEVEL REPEATABLE READ; }
step serializable1	{ BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a1				{ SELECT stream_append('a', 'one'); }
step b1				{ SELECT stream_append_batch('b', ARRAY['one', 'one']); }
step configure1		{ SELECT stream_configure('a', ttl => '1 day'), stream_touch('b'); }
step consume1		{ SELECT seq FROM stream_consume('c', 'a'); }
step commit1		{ COMMIT; }
step rollback1		{ ROLLBACK; }

session s2
step committed2		{ BEGIN ISOLATION LEVEL READ COMMITTED; }
step repeatable2	{ BEGIN ISOLATION LEVEL REPEATABLE READ; }
step serializable2	{ BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a2				{ SELECT stream_append('a', 'two'); }
step b2				{ SELECT stream_append('b', 'two'); }
step commit2		{ COMMIT; }
step read			{ SELECT stream, seq, data FROM stream_read_many(ARRAY['a', 'b']) ORDER BY 1, 2; }

# Two streams in opposite orders, and an append after the other's commit.
permutation committed1 committed2 a1 b2 b1 a2 commit1 a2 commit2 read
permutation repeatable1 repeatable2 a1 b2 b1 a2 commit1 a2 commit2 read
permutation serializable1 serializable2 a1 b2 b1 a2 commit1 a2 commit2 read

# A rollback leaves a gap only in front of the other's entry.
permutation committed1 committed2 a1 b2 b1 a2 rollback1 b2 commit2 read
permutation repeatable1 repeatable2 a1 b2 b1 a2 rollback1 b2 commit2 read
permutation serializable1 serializable2 a1 b2 b1 a2 rollback1 b2 commit2 read

# Nor do appends wait for a change of settings, a touch or a consumer.
permutation committed1 configure1 consume1 a2 b2 commit1 a2 b2 read

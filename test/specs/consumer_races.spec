# Callers that share a consumer name never both get an entry.

setup
{
	SELECT stream_append_batch('s', ARRAY['a', 'b', 'c']), stream_seek('old', 's', 0);
}
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session s1
setup				{ BEGIN; SAVEPOINT p; }
step take1			{ SELECT seq FROM stream_consume('old', 's', 2); }
step take_new1		{ SELECT seq FROM stream_consume('new', 's', 2); }
step drop1			{ SELECT stream_drop_consumer('old', 's'); }
step undo1			{ ROLLBACK TO p; }
step commit1		{ COMMIT; }
step rollback1		{ ROLLBACK; }

session s2
step snapshot2		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT last_seq FROM stream_info('s'); }
step take2			{ SELECT seq FROM stream_consume('old', 's'); }
step take_new2		{ SELECT seq FROM stream_consume('new', 's'); }
step briefly2		{ SELECT seq FROM stream_consume('old', 's', wait => '20 ms'); }
step briefly_new2	{ SELECT seq FROM stream_consume('new', 's', wait => '20 ms'); }
step seek2			{ SELECT stream_seek('old', 's', 1); }
step drop2			{ SELECT stream_drop_consumer('old', 's'); }
step commit2		{ COMMIT; }
step consumers		{ SELECT * FROM stream_consumers ORDER BY 1; }

# Without a wait, or when it runs out, the second caller gets no rows.
permutation take1 take2 commit1 take2 consumers
permutation take1 take2 rollback1 take2 consumers
permutation take1 undo1 take2 commit1 consumers
permutation take1 briefly2 consumers commit1

# The same while the first caller is still registering the name.
permutation take_new1 take_new2 commit1 take_new2 consumers
permutation take_new1 take_new2 rollback1 take_new2 consumers
permutation take_new1 briefly_new2 consumers commit1

# Another name is not held up.
permutation take1 take_new2 commit1 consumers

# A seek waits its turn; a dropped consumer starts afresh.
permutation take1 seek2 commit1 consumers
permutation take1 drop1 take2 commit1 take2

# An old snapshot must not deliver again what was acknowledged since.
permutation snapshot2 take1 commit1 take2 commit2 consumers
permutation snapshot2 take1 rollback1 take2 commit2 consumers
permutation snapshot2 take_new1 commit1 take_new2 commit2 consumers

# Nor may it move or drop a checkpoint that it has not seen.
permutation snapshot2 take1 commit1 seek2 commit2 consumers
permutation snapshot2 take1 commit1 drop2 commit2 consumers
permutation snapshot2 take1 rollback1 seek2 consumers drop2 commit2 consumers

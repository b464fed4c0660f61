# Scheduling beside other transactions.  Nothing here falls due; the races with
# the writer are in test/t/schedule_writer.pl.

setup		{ SELECT stream_schedule('s', 'old', '2900-01-01', 'old'); }
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session s1
setup				{ BEGIN; }
step new1			{ SELECT stream_schedule('s', 'one', '2901-01-01', 'new'); }
step replace1		{ SELECT stream_schedule('s', 'one', '2901-01-01', 'old'); }
step create1		{ SELECT stream_schedule('t', 'one', '2901-01-01'); }
step unschedule1	{ SELECT stream_unschedule('s', 'old'); }
step close1			{ SELECT stream_close('s'); }
step delete1		{ SELECT stream_delete('s'); }
step commit1		{ COMMIT; }
step rollback1		{ ROLLBACK; }

session s2
step snapshot2		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM stream_scheduled; }
step new2			{ SELECT stream_schedule('s', 'two', '2902-01-01', 'new'); }
step replace2		{ SELECT stream_schedule('s', 'two', '2902-01-01', 'old'); }
step create2		{ SELECT stream_schedule('t', 'two', '2902-01-01'); }
step append2		{ SELECT stream_append('s', 'two'); }
step unschedule2	{ SELECT stream_unschedule('s', 'old'); }
step unschedule_new2	{ SELECT stream_unschedule('s', 'new'); }
step close2			{ SELECT stream_close('s'); }
step commit2		{ COMMIT; }

session reader
step show			{ SELECT stream, key, extract(year FROM due_at) AS year FROM stream_scheduled ORDER BY 1, 2, 3; }

# One key has one entry, and the last to commit stands.
permutation new1 new2 commit1 show
permutation new1 new2 rollback1 show
permutation replace1 replace2 commit1 show
permutation replace1 replace2 rollback1 show
permutation unschedule1 replace2 commit1 show
permutation snapshot2 replace1 commit1 replace2 commit2 show

# Other keys and appends wait for nobody.
permutation replace1 new2 append2 commit1 show

# A stream is created once.
permutation create1 create2 commit1 show

# stream_unschedule is true once, and only for an entry that is pending.
permutation unschedule1 unschedule2 commit1 show
permutation unschedule1 unschedule2 rollback1 show
permutation replace1 unschedule2 commit1 show
permutation new1 unschedule_new2 commit1 show
permutation snapshot2 new1 commit1 unschedule_new2 commit2 show

# The close or the delete comes first.
permutation close1 new2 commit1 show
permutation close1 new2 rollback1 show
permutation close1 unschedule2 commit1 show
permutation close1 unschedule2 rollback1 show
permutation delete1 new2 commit1 show
permutation delete1 new2 rollback1 show

# The close comes second, waits for nobody, and still drops everything.
permutation new1 close2 commit1 show unschedule_new2
permutation unschedule1 close2 rollback1 show

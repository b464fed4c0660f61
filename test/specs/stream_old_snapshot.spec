# A cursor or stream_id that is merely newer than the snapshot gives no rows.
# ST004 is for one that is wrong in the latest state too.

setup		{ SELECT stream_append('s', 'first'); }
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session writer
step begin			{ BEGIN; }
step append			{ SELECT stream_append('s', 'second'); }
step create			{ SELECT stream_append('new', 'first'); }
step trim			{ SELECT stream_trim('s', 100); }
step delete			{ SELECT stream_delete('s'); }
step commit			{ COMMIT; }
step rollback		{ ROLLBACK; }

session reader
step snapshot		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT last_seq FROM stream_info('s'); }
step after_0		{ SELECT stream_id, seq, data FROM stream_read('s', 0); }
step after_2		{ SELECT stream_id, seq, data FROM stream_read('s', 2); }
step after_3		{ SELECT stream_id, seq, data FROM stream_read('s', 3); }
step new_after_1	{ SELECT stream_id, seq, data FROM stream_read('new', 1); }
step new_by_id		{ SELECT stream_id, seq, data FROM stream_read('new', stream_id => 2); }
step successor		{ SELECT stream_id, seq, data FROM stream_read('s', stream_id => 3); }
step finish			{ COMMIT; }

permutation snapshot append after_0 after_2 after_3 finish
permutation snapshot append trim after_2 finish
permutation snapshot create new_after_1 new_by_id finish
permutation snapshot begin append rollback after_2 finish
permutation snapshot begin create rollback new_after_1 finish
permutation snapshot begin create commit new_after_1 finish

# The snapshot keeps what was trimmed or deleted since.  The delete uses up id 2.
permutation snapshot trim after_0 finish after_0
permutation snapshot delete append after_0 successor finish successor

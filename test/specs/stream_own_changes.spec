# REPEATABLE READ sees its own change to a stream, once, even if another
# transaction has changed the catalog row since the snapshot.

setup		{ SELECT stream_append_batch('s', ARRAY['a', 'b', 'c']); }
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session other
step touch			{ SELECT stream_touch('s'); }
step other_delete	{ SELECT stream_delete('s'); }
step other_append	{ SELECT stream_append('s', 'd'), stream_append('new', 'a') AS new; }

session own
setup				{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM stream_info('s'); SAVEPOINT p; }
step trim			{ SELECT stream_trim('s', 3); }
step configure		{ SELECT stream_configure('s', metadata => '1'); }
step delete			{ SELECT stream_delete('s'); }
step append			{ SELECT stream_append('s', 'anew'); }
step seek			{ SELECT stream_seek('c', 's', 4), stream_seek('c', 'new', 1) AS new; }
step undo			{ ROLLBACK TO p; }
step read			{ SELECT stream_id, seq, data FROM stream_read('s'); }
step read_0			{ SELECT stream_id, seq, data FROM stream_read('s', 0); }
step info			{ SELECT stream_id, first_seq, last_seq, metadata FROM stream_info('s'); }
step list			{ SELECT stream_id, first_seq, last_seq, metadata FROM stream_list(); }
teardown			{ ROLLBACK; }

permutation touch trim read info list read_0
permutation touch configure info list
permutation touch delete read info list undo read list
permutation touch delete append read info list

# The snapshot still shows the name's earlier stream.
permutation other_delete append read info list

# A seek may name a stream or a seq that is newer than the snapshot.
permutation other_append seek

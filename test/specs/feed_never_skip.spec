# A reader of a feed stops at an open entry under its prefix, and at no other.

setup
{
	SELECT stream_create_feed('u/');
	SELECT stream_append('u/1/a', 'first');
	CREATE TABLE cursors (prefix text, after bigint);
	CREATE FUNCTION feed(prefix text, after bigint DEFAULT NULL) RETURNS text
	RETURN (SELECT string_agg(data, ' ') FROM stream_read_feed(prefix, after));
}
teardown	{ DROP TABLE cursors; DROP FUNCTION feed; SELECT stream_drop_feed(prefix) FROM stream_feeds; SELECT stream_delete(stream) FROM stream_list(); }

session slow
setup			{ BEGIN; SAVEPOINT p; }
step open		{ SELECT stream_append('u/1/b', 'slow'); }
step open_bulk	{ SELECT stream_append_batch('u/2/bulk', array_fill('\x00'::bytea, ARRAY[2000])); }
step elsewhere	{ SELECT stream_append('other', 'slow'); }
step commit		{ COMMIT; }
step rollback	{ ROLLBACK; }
step undo		{ ROLLBACK TO p; }

session fast
step behind		{ SELECT stream_append('u/1/a', 'sibling'), stream_append('u/2/a', 'other-part'); }
step filler		{ SELECT stream_append_batch('u/1/filler', array_fill('\x00'::bytea, ARRAY[500])); }
step trim		{ SELECT stream_trim('u/1/b', 2); }

session reader
step read		{ SELECT feed('u/') AS feed, feed('u/1/') AS part, feed('u/1/a') AS inside, feed('u/2') AS odd; }
step head		{ INSERT INTO cursors SELECT p, stream_feed_head(p) FROM unnest(ARRAY['u/', 'u/1/', 'u/1/a', 'u/2']) p; }
step refresh	{ UPDATE cursors SET after = stream_feed_head(prefix, after); }
step resume		{ SELECT prefix, feed(prefix, after), (SELECT count(*) FROM stream_read_feed(prefix, after, 9999)) FROM cursors; }
step snapshot	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT feed('u/'); }
step own		{ SELECT stream_append_batch('u/1/own', array_fill('\x00'::bytea, ARRAY[500])); }
step done		{ COMMIT; }

# The second writer does not wait for the first.
permutation open behind read commit read
permutation open behind read rollback read
permutation open behind undo read commit
permutation elsewhere behind read commit

# An entry that committed after the snapshot holds the reader back too, even once it is trimmed.
permutation open behind snapshot commit trim read done

# A head lies before every entry that its snapshot does not show, however far back that is.
permutation open behind filler head commit resume
permutation open filler open_bulk behind head commit resume
permutation open snapshot commit own head done resume

# Refreshing a cursor passes neither an open entry nor a committed one.
permutation head open behind refresh commit resume

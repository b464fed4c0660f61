# Creating and dropping a feed beside writers, readers and other creators.

setup
{
	SELECT stream_append('u/a', 'old');
	CREATE TABLE cursor (after bigint);
	CREATE FUNCTION feed(after bigint DEFAULT NULL) RETURNS text LANGUAGE plpgsql AS $$
	BEGIN
		RETURN (SELECT string_agg(coalesce(data, kind), ' ') FROM stream_read_feed('u/', after));
	EXCEPTION WHEN SQLSTATE 'ST003' THEN
		RETURN SQLSTATE;
	END $$;
}
teardown	{ DROP TABLE cursor; DROP FUNCTION feed; SELECT stream_drop_feed(prefix) FROM stream_feeds; SELECT stream_delete(stream) FROM stream_list(); }

session creator
setup				{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM cursor; }
step create			{ SELECT stream_create_feed('u/'); }
step drop			{ SELECT stream_drop_feed('u/'); }
step append_own		{ SELECT stream_append('u/a', 'own'); }
step created		{ COMMIT; }
step abandon		{ ROLLBACK; }

session writer
step begin			{ BEGIN; }
step append			{ SELECT stream_append('u/a', 'open'); }
step append_new		{ SELECT stream_append('u/new', 'open'); }
step append_outside	{ SELECT stream_append('t', 'open'), stream_append('v', 'open'); }
step insert			{ INSERT INTO stream_entries (stream_id, seq, created_at, data) SELECT stream_id, 2, now(), 'by hand' FROM stream_info('u/a'); }
step delete			{ SELECT stream_delete('u/a'); }
step load_stream	{ INSERT INTO stream_catalog VALUES (999999, now(), now(), 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'u/loaded'); }
step commit			{ COMMIT; }
step rollback		{ ROLLBACK; }

session other
step meanwhile		{ SELECT stream_append('u/a', 'meanwhile'); }
step create_same	{ SELECT stream_create_feed('u/'); }
step create_wider	{ SELECT stream_create_feed('u'); }
step create_apart	{ SELECT stream_create_feed('v/'); }
step load_entry		{ INSERT INTO stream_entries (stream_id, seq, created_at, data) VALUES (999999, 1, now(), 'loaded'); }
step drop_same		{ SELECT stream_drop_feed('u/'); }
step read			{ SELECT feed(); }
step head			{ INSERT INTO cursor SELECT stream_feed_head('u/'); }
step resume			{ SELECT feed(after) FROM cursor; }

# The creator waits for open entries under the prefix, and other appends go on.
permutation begin append create meanwhile commit created read
permutation begin append create meanwhile rollback created read
permutation begin append_new create commit created read
permutation begin delete create commit created read
permutation begin insert create commit created read
permutation begin append_outside create created commit read

# An entry that is appended after the creation is no history, whenever it commits.
permutation create begin append meanwhile created head read commit resume
permutation create meanwhile abandon create_same read

# Two loaders cannot get an entry in without a link.
permutation created create_same begin load_stream load_entry rollback

# Two creators
permutation create create_apart create_same created
permutation create create_same abandon
permutation create create_wider created

# A drop holds nobody up, and its rollback loses no entry.
permutation create_same drop meanwhile append_own read abandon append_own read
permutation create_same drop drop_same created

# No cursor of a feed that is being replaced fits its successor.
permutation create_same drop create meanwhile read head created resume read
permutation create_same drop create meanwhile abandon read

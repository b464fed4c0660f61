-- What plain SQL may do to feeds.
\ir setup.psql
\ir feeds.psql

CREATE FUNCTION refused(statement text, description text) RETURNS text
RETURN throws_ok(statement, '55000', NULL, description);
CREATE PROCEDURE start_over() LANGUAGE sql AS $$
	SELECT stream_create_feed('u/');
	SELECT stream_append('u/1/a', 'A'), stream_append('u/1/a', 'B'), stream_append('v', 'C'), stream_seek_feed('c', 'u/', NULL);
$$;
CALL start_over();

-- Inserting
PREPARE insert_entry(text) AS
INSERT INTO stream_entries (stream_id, seq, created_at, data) SELECT stream_id, last_seq + 1, now(), 'by hand' FROM stream_info($1);
SELECT refused($$EXECUTE insert_entry('u/1/a')$$, 'an entry under a feed is refused');
SELECT lives_ok($$EXECUTE insert_entry('v')$$, 'one elsewhere is not');
SELECT refused($$INSERT INTO stream_feed_links SELECT feed_id, feed_seq + 100, stream_id, seq, created_at, entry, deleted, stream FROM stream_feed_links$$,
	'a link is refused');
SELECT refused($$INSERT INTO stream_feed_checkpoints SELECT feed_id, 1000000, prefix, 'd' FROM stream_feed_checkpoints$$, 'and so is a checkpoint');
SELECT refused($$INSERT INTO stream_feed_catalog VALUES (999, 999, 999, 999, 999, 0, 0, '1 day', false, 'v')$$, 'and a feed');
INSERT INTO stream_catalog VALUES (100, now(), now(), 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'u/by hand');
SELECT refused($$EXECUTE insert_entry('u/by hand')$$, 'a stream that is inserted by hand does not make it a restore');
INSERT INTO stream_entries (stream_id, seq, created_at, data) VALUES (101, 1, now(), 'first');
SELECT refused($$INSERT INTO stream_catalog VALUES (101, now(), now(), 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'u/later')$$,
	'nor can the entries come before their stream');

-- Updating
SELECT refused(statement, statement) FROM unnest(ARRAY[
	'UPDATE stream_feed_links SET feed_seq = feed_seq + 100', $$UPDATE stream_feed_links SET stream = 'u/2/a'$$,
	$$UPDATE stream_feed_catalog SET prefix = 'v'$$, 'UPDATE stream_feed_catalog SET horizon = 0',
	'UPDATE stream_feed_checkpoints SET feed_seq = 1']) statement;
UPDATE stream_feed_catalog SET keep = '1 week';
SELECT is((SELECT keep FROM stream_feeds), '1 week', 'keep can be changed');
SELECT throws_ok($$UPDATE stream_feed_catalog SET keep = '-1 s'$$, '23514', NULL, 'but not to nonsense');

-- Deleting
SELECT refused('DELETE FROM stream_feed_links WHERE seq = 1', 'deleting some links is refused');
DELETE FROM stream_entries WHERE data = 'A';
SELECT is(feed('u/'), 'u/1/a=1:(removed) u/1/a=2:B', 'a deleted entry is removed');
DELETE FROM stream_catalog WHERE name = 'u/1/a';
SELECT is(feed('u/'), 'u/1/a=1:(removed) u/1/a=2:(removed)', 'and so are those of a stream whose row is deleted');
TRUNCATE stream_catalog, stream_entries, stream_checkpoints;
SELECT raises($$stream_read_feed('u/')$$, '55000', 'links without any stream look like half of a restore');
ALTER SEQUENCE stream_last_id RESTART;
SELECT stream_append('u/1/a', 'new') \gset
SELECT is(feed('u/'), 'u/1/a=1:(removed) u/1/a=2:(removed) u/1/a=1:new', 'a new stream inherits no link');
DELETE FROM stream_feed_checkpoints;
SELECT is_empty('TABLE stream_feed_consumers', 'deleting a checkpoint drops the consumer');

SET client_min_messages = error;
SELECT stream_feed_head('u/') AS head \gset
DELETE FROM stream_feed_links;
SELECT raises($$stream_read_feed('u/')$$, '42704', 'deleting all links drops the feed');
CALL start_over();
SELECT is(feed('u/'), 'u/1/a=1:new u/1/a=2:A u/1/a=3:B', 'which can be created again');
TRUNCATE stream_feed_links;
SELECT raises($$stream_read_feed('u/')$$, '42704', 'TRUNCATE drops it too');
CALL start_over();
DELETE FROM stream_feed_catalog;
SELECT stream_append('u/1/a', 'unlinked') \gset
SELECT is(number_of('u/1/a', 6), NULL, 'once its row is deleted, appends get no link');
CALL start_over();
SELECT format('TRUNCATE %s', string_agg(c.oid::regclass::text, ', '))
FROM pg_extension, pg_class c WHERE extname = 'streams' AND c.oid = ANY (extconfig) AND relkind = 'r' \gexec
SELECT setval('stream_feed_last_seq', 0) \gset
CALL start_over();
SELECT is(feed('u/'), 'u/1/a=1:A u/1/a=2:B', 'a test cleaner can empty every table');
SELECT raises(format($$stream_read_feed('u/', %s)$$, :head), 'ST003', 'and no number is used again');
SELECT cmp_ok((SELECT last_value FROM stream_feed_last_seq), '>=', stream_feed_head('u/'), 'the sequence is put right');

-- Changes to the tables' shape
CREATE INDEX mine ON stream_feed_links (stream);
SELECT stream_append('u/2/a', 'indexed') \gset
SET enable_seqscan = off;
SELECT is((SELECT count(*) FROM stream_feed_links WHERE stream = 'u/2/a'), 1::bigint, 'a user''s index is maintained');
RESET enable_seqscan;
SELECT is(feed('u/2/'), 'u/2/a=1:indexed', 'beside ours');
CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
SELECT throws_ok(format('CREATE TRIGGER repack_trigger AFTER INSERT ON %I FOR EACH ROW EXECUTE FUNCTION nothing()', name),
	'0A000', NULL, 'pg_repack is refused on ' || name)
FROM unnest('{stream_feed_catalog,stream_feed_links,stream_feed_checkpoints}'::text[]) name;
ALTER TABLE stream_feed_links ADD COLUMN extra int;
SELECT raises($$stream_append('u/2/a', 'x')$$, '55000', 'an altered table refuses appends under a feed');
SELECT raises($$stream_read_feed('u/')$$, '55000', 'and reads');
SELECT succeeds($$stream_append('v', 'x')$$, 'but no other append');

SELECT * FROM finish();

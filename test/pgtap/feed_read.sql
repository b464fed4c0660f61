-- Creating and dropping feeds, and reading them, in one session.
\ir setup.psql
\ir feeds.psql

-- Creating
SELECT raises($$stream_read_feed('u/')$$, '42704', 'a prefix without a feed');
SELECT is(stream_create_feed('u/'), true, 'a feed is created');
SELECT is(stream_create_feed('u/', '1 hour'), false, 'not twice');
SELECT is(stream_create_feed('u/7/'), false, 'nor inside another');
SELECT results_eq('SELECT prefix, keep, building FROM stream_feeds', $$VALUES ('u/', '1 day'::interval, false)$$,
	'and that changes nothing; keep is a day by default');
SELECT raises($$stream_create_feed('u')$$, '55000', 'a feed that would cover another');
SELECT raises($$stream_create_feed('')$$, '55000', 'also the empty prefix');
SELECT raises($$stream_read_feed('u')$$, '42704', 'a prefix that is wider than the feed');
SELECT is(feed('u/'), '', 'a new feed is empty');
SELECT cmp_ok(stream_feed_head('u/'), '>', 0::bigint, 'and its head is not 0');
SELECT stream_feed_head('u/') AS first_head \gset

-- One order, under every prefix
SELECT stream_append('u/7/a', 'A') \gset
SELECT stream_append('u/8/a', 'B') \gset
SELECT stream_append('v/1', 'outside') \gset
SELECT stream_append('u/7/b', '\x01'::bytea) \gset
SELECT stream_append('u/70', 'D') \gset
SELECT stream_append('u/7/a', 'E') \gset
SELECT stream_close('u/8/a') \gset
\set all 'u/7/a=1:A u/8/a=1:B u/7/b=1:\\x01 u/70=1:D u/7/a=2:E u/8/a=2:[done]'
SELECT is(feed('u/'), :'all', 'entries come in the order of their appends');
SELECT is(feed('u/', 0), :'all', '0 is the start');
SELECT is(feed('u/', :first_head), :'all', 'and so is the head of the empty feed');
SELECT is(feed('u/7/'), 'u/7/a=1:A u/7/b=1:\x01 u/7/a=2:E', 'a part');
SELECT is(feed('u/7/a'), 'u/7/a=1:A u/7/a=2:E', 'a prefix inside a part');
SELECT is(feed('u/7'), 'u/7/a=1:A u/7/b=1:\x01 u/70=1:D u/7/a=2:E', 'a prefix that is no part');
SELECT is(feed('u/9/'), '', 'a part without streams');
SELECT is(feed('u/7/', number_of('u/8/a', 1)), 'u/7/b=1:\x01 u/7/a=2:E', 'a cursor is good for a narrower prefix');
SELECT results_eq($$SELECT feed_seq FROM stream_read_feed('u/7/')$$,
	$$SELECT feed_seq FROM stream_read_feed('u/') WHERE stream LIKE 'u/7/%'$$, 'with the same numbers');
SELECT results_eq($$SELECT stream, seq, data, bytes, end_status, created_at, stream_id FROM stream_read_feed('u/8/a')$$,
	$$SELECT * FROM stream_read('u/8/a')$$, 'the columns are those of stream_read');
SELECT is(fed($$stream_read_feed('u/', max_entries => 2)$$), 'u/7/a=1:A u/8/a=1:B', 'max_entries');

-- Heads
SELECT is(stream_feed_head('u/'), number_of('u/8/a', 2), 'the head is the last entry');
SELECT is(stream_feed_head('u/9/'), number_of('u/8/a', 2), 'that of a quiet part moves with the feed');
SELECT is((SELECT head FROM stream_feeds), number_of('u/8/a', 2), 'the view has it');
SELECT is(stream_feed_head('u/7/', number_of('u/7/b', 1)), number_of('u/7/a', 2) - 1, 'with "after" it stops before the next row');
SELECT is(stream_feed_head('u/7/', number_of('u/7/a', 2)), number_of('u/8/a', 2), 'or is the head if there is none');
SELECT is(feed('u/8/', stream_feed_head('u/8/', 0)), 'u/8/a=1:B u/8/a=2:[done]', 'also from the start');
SELECT stream_feed_head('u/') AS head \gset
BEGIN;
SELECT stream_append('u/7/a', 'never') \gset
ROLLBACK;
SELECT is(feed('u/', :head + 1), '', 'a cursor that is merely past the head gives no rows');
SELECT is(stream_feed_head('u/', :head + 1), :head + 1::bigint, 'and no head lies before it');
SELECT raises(format($$stream_read_feed('u/', %s)$$, :head + 2), 'ST004', 'a cursor that was never drawn');
SELECT raises(format($$stream_feed_head('u/', %s)$$, :head + 2), 'ST004', 'the same for the head');
SELECT raises($$stream_read_feed('u/', 9223372036854775807)$$, 'ST004');
SELECT is(ready('{u/,u/7/,u/8/}', ARRAY[:head + 2, :head, 0]), '{u/,u/8/}', 'a wait is ready for rows and for ST004');

-- Every way of writing
SELECT count(*) FROM stream_append_many(ARRAY(SELECT 'u/m/' || n % 70 FROM generate_series(1, 400) n),
	ARRAY(SELECT CASE n WHEN 33 THEN repeat('x', 9000) ELSE 'x' END FROM generate_series(1, 400) n)) \gset
SELECT results_eq($$SELECT stream, seq FROM stream_read_feed('u/m/')$$,
	$$SELECT l.stream, r.seq FROM stream_list('u/m/') l, stream_read(l.stream) r$$, 'stream_append_many links many streams together');
SELECT is((SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()), 0::bigint, 'and keeps no lock')
FROM (SELECT count(*) FROM stream_append_many('{u/m/1,u/m/2}', '{x,x}')) call;
SELECT stream_feed_head('u/') AS head \gset
CREATE TABLE things (id int);
CREATE TRIGGER capture AFTER INSERT ON things FOR EACH ROW EXECUTE FUNCTION stream_capture('u/c/things');
SELECT stream_append_batch('u/1/a', '{x,y}') \gset
SELECT count(*) FROM stream_append_many('{u/2/a,v/1,u/1/a}', '{m,n,o}') \gset
SELECT stream_append_autonomous('u/2/a', 'auto') \gset
SELECT stream_append('u/2/a', 'once', key => 'k'), stream_append('u/2/a', 'once', key => 'k') AS again \gset
SELECT is(feed('u/', :head), 'u/1/a=1:x u/1/a=2:y u/1/a=3:o u/2/a=1:m u/2/a=2:auto u/2/a=3:once',
	'batches, stream_append_many, autonomous appends, and a retry only once');
INSERT INTO things VALUES (1);
SELECT is((SELECT count(*) FROM stream_read_feed('u/c/')), 1::bigint, 'capture');
SELECT stream_create_group('g', 'v/', max_attempts => 1, dead_letters => 'u/d/letters') \gset
SELECT stream_fail(claim, stream, seq, give_up => true) FROM stream_claim('g', 1) \gset
SELECT is((SELECT count(*) FROM stream_read_feed('u/d/')), 1::bigint, 'dead letters');
CALL fill('u/3/long', 1000);
SELECT results_eq($$SELECT seq, data FROM stream_read_feed('u/3/', max_entries => 5000)$$,
	$$SELECT i::bigint, 'e' || i FROM generate_series(1, 1000) i$$, 'a batch that takes the lock several times');
SELECT is(stream_feed_head('u/1/'), number_of('u/3/long', 1000), 'the head is found from a mark');
SELECT stream_feed_head('u/') AS head \gset
BEGIN;
SELECT stream_append('u/4/a', 'kept') \gset
SAVEPOINT s;
SELECT stream_append('u/4/b', 'undone') \gset
ROLLBACK TO s;
SELECT stream_append('u/4/a', 'too') \gset
SELECT is(feed('u/', :head), 'u/4/a=1:kept u/4/a=2:too', 'a transaction reads its own entries');
COMMIT;

-- Kinds
SELECT stream_trim('u/7/a', 2), stream_delete('u/7/b') \gset
SELECT stream_append('u/7/b', 'new') \gset
SELECT is(feed('u/7/'), 'u/7/a=1:(removed) u/7/b=1:(removed) u/7/a=2:E u/7/b=2:(deleted) u/7/b=1:new',
	'a trimmed entry and that of a deleted stream are removed, also if the name is used again');
SELECT is(fed($$stream_read_feed('u/7/', skip_removed => true)$$), 'u/7/a=2:E u/7/b=2:(deleted) u/7/b=1:new', 'skip_removed');
SELECT is(fed($$stream_read_feed('u/7/', NULL, 1, true)$$), 'u/7/a=2:E', 'which does not count what it skips');
SELECT is((SELECT count(DISTINCT stream_id) FROM stream_read_feed('u/7/b')), 2::bigint, 'each row has its own stream''s id');
UPDATE stream_entries SET data = 'changed' WHERE data = 'E';
SELECT is(feed('u/7/a'), 'u/7/a=1:(removed) u/7/a=2:changed', 'an entry is found after an UPDATE');
SELECT feed('u/') AS before_rewrite \gset
VACUUM FULL stream_entries, stream_catalog, stream_feed_links;
SELECT is(feed('u/'), :'before_rewrite', 'and after VACUUM FULL');

-- Several prefixes
SELECT results_eq($$SELECT prefix, stream, seq, kind FROM stream_read_feeds('{u/8/,u/9/,u/4/a}', ARRAY[number_of('u/8/a', 1), NULL, 0])$$,
	$$VALUES ('u/8/', 'u/8/a', 2::bigint, 'entry'), ('u/4/a', 'u/4/a', 1, 'entry'), ('u/4/a', 'u/4/a', 2, 'entry')$$,
	'stream_read_feeds has a cursor for each prefix, which is its first column');
SELECT is(fed($$stream_read_feeds('{u/7/,u/8/}', max_entries => 1)$$), 'u/7/a=1:(removed) u/8/a=1:B', 'max_entries is per prefix');
SELECT is(fed($$stream_read_feeds('{u/7/a}', skip_removed => true)$$), 'u/7/a=2:changed', 'it skips too');
SELECT is(fed($$stream_read_feeds('{}')$$), '', 'no prefixes give no rows');
SELECT is(ready('{}'), '{}', 'nor is any ready');
SELECT raises($$stream_read_feeds('{u/7/,v/}')$$, '42704');

-- Size
SELECT count(stream_append_batch('u/big' || p || '/a', array_fill(repeat('x', 1048576), ARRAY[CASE p WHEN 1 THEN 18 ELSE 2 END])))
FROM generate_series(1, 20) p \gset
SELECT is((SELECT count(*) FROM stream_read_feed('u/big1/')), 16::bigint, 'a read stops at 16 MB');
SELECT is((SELECT count(DISTINCT prefix) FROM stream_read_feeds('{u/big1/,u/big2/,u/big3/,u/8/}')), 4::bigint,
	'one prefix leaves room for the others');
SELECT is((SELECT count(*) FROM stream_read_feeds(ARRAY(SELECT 'u/big' || p || '/' FROM generate_series(1, 20) p))), 16::bigint,
	'and the reply is bounded however many there are');

-- History
SELECT stream_append('h/b', '1') \gset
SELECT stream_append('h/a', '2') \gset
SELECT stream_append('h/b', '3') \gset
SELECT stream_append('h/x/c', '4') \gset
SELECT stream_append('h/a', '5') \gset
SELECT stream_append_batch('h/trimmed', '{gone,6}'), stream_trim('h/trimmed', 2), stream_append('h/deleted', 'gone'), stream_delete('h/deleted') \gset
UPDATE stream_entries SET created_at = '2001-01-01' WHERE data = '5';
BEGIN;
SELECT stream_append('h/b', '7') \gset
SELECT stream_create_feed('h/') \gset
SELECT stream_append('h/a', '8') \gset
COMMIT;
SELECT is(feed('h/'), 'h/b=1:1 h/a=1:2 h/a=2:5 h/b=2:3 h/x/c=1:4 h/trimmed=2:6 h/b=3:7 h/a=3:8',
	'the history comes first, by time as far as each stream''s order allows');
SELECT is(feed('h/x/'), 'h/x/c=1:4', 'and has its parts');
SELECT cmp_ok((SELECT history_end - start_seq FROM stream_feed_catalog WHERE prefix = 'h/'), '<', 20::bigint,
	'a history takes about as many numbers as it has entries');

-- Dropping
SELECT stream_feed_head('h/') AS head \gset
SELECT is(stream_drop_feed('h/x/'), false, 'only the exact prefix drops a feed');
BEGIN;
SAVEPOINT s;
SELECT stream_drop_feed('h/'), stream_append('h/a', 'undone') \gset
ROLLBACK TO s;
SELECT stream_append('h/a', '9') \gset
COMMIT;
SELECT is(feed('h/', :head), 'h/a=4:9', 'a feed whose drop was rolled back goes on');
SELECT is(stream_drop_feed('h/'), true, 'a feed is dropped');
SELECT is(stream_drop_feed('h/'), false, 'once');
SELECT raises($$stream_read_feed('h/')$$, '42704');
SELECT is(entries('h/b'), '1:1 2:3 3:7', 'its entries stay');
SELECT stream_create_feed('h/') \gset
SELECT raises(format($$stream_read_feed('h/', %s)$$, :head), 'ST003', 'a cursor of the dropped feed');
SELECT raises(format($$stream_read_feed('h/', %s, skip_removed => true)$$, :head), 'ST003', 'also with skip_removed');
SELECT raises(format($$stream_feed_head('h/', %s)$$, :head), 'ST003', 'and for the head');
SELECT is(ready('{h/none/}', ARRAY[:head]), '{h/none/}', 'a wait is ready for ST003');
SELECT is(feed('h/x/'), 'h/x/c=1:4', 'the dropped feed''s links are not read');

-- Other shapes of prefix
SELECT stream_drop_feed(prefix) FROM stream_feeds \g /dev/null
SELECT stream_append('plain', 'p'), stream_create_feed('') \gset
SELECT is(feed('pl'), 'plain=1:p', 'the empty prefix covers every stream');
SELECT is(feed('h/x/'), 'h/x/c=1:4', 'and its parts end at the first slash');

-- Bad arguments
SELECT raises(call, '22004') FROM unnest(ARRAY[
	$$stream_create_feed(NULL)$$, $$stream_drop_feed(NULL)$$, $$stream_read_feed(NULL)$$, $$stream_feed_head(NULL)$$,
	$$stream_read_feed('u/', skip_removed => NULL)$$, $$stream_read_feeds(NULL)$$, $$stream_read_feeds('{u/,NULL}')$$,
	$$ready(NULL)$$, $$ready('{NULL}')$$]) call;
SELECT raises(call, '22023') FROM unnest(ARRAY[
	$$stream_create_feed(E'a\n')$$, $$stream_create_feed(repeat('x', 256))$$, $$stream_create_feed('a', NULL)$$,
	$$stream_create_feed('a', '-1 s')$$, $$stream_create_feed('a', '2000 years')$$,
	$$stream_read_feed('u/', -1)$$, $$stream_read_feed('u/', 0, 0)$$, $$stream_read_feed('u/', 0, NULL)$$,
	$$stream_feed_head('u/', -1)$$, $$stream_read_feeds('{u/}', '{-1}')$$, $$stream_read_feeds('{u/}', '{1,2}')$$,
	$$stream_read_feeds('{{u/}}')$$, $$ready('{u/}', '{}')$$, $$ready('{u/}', '{0}', 'c')$$, $$ready('{u/}', NULL, '')$$]) call;
SELECT throws_ok($$CALL stream_wait_feed('{u/}', timeout => '-1 s')$$, '22023', NULL, 'a negative timeout');

-- A name of over 126 bytes is stored with a longer header, behind padding.
SELECT stream_create_feed('long/'), stream_append(rpad('long/', 255, 'n'), 'A'), stream_append(rpad('long/', 126, 'n'), 'B') \gset
SELECT is(feed('long/'), rpad('long/', 255, 'n') || '=1:A ' || rpad('long/', 126, 'n') || '=1:B', 'long names');

-- Each row counts for 64 bytes, its name and its prefix: here 574, of which 16 MB hold some 29,000.
SELECT stream_append_batch(rpad('long/', 255, 'e'), array_fill(''::text, '{1000}')) \gset
SELECT cmp_ok((SELECT count(*) FROM stream_read_feeds(array_fill(rpad('long/', 255, 'e'), '{32}'))), '<', 30000::bigint,
	'names count towards the size of a reply');

CREATE FUNCTION heads_between_appends() RETURNS SETOF boolean LANGUAGE plpgsql AS $$
DECLARE
	head bigint;
BEGIN
	FOR n IN 1..2 LOOP
		PERFORM stream_append('long/busy/a', 'x');
		head := stream_feed_head('long/quiet/', 0);
		RETURN NEXT head = number_of('long/busy/a', n);
	END LOOP;
END $$;
SELECT results_eq('SELECT heads_between_appends()', ARRAY[true, true], 'a call that is repeated in a loop finds each new head');

-- A HOT update leaves a stream's row where no index entry points.
SELECT stream_create_feed('hot/'), count(stream_append('hot/' || n, 'x')) FROM generate_series(1, 20) n \gset
UPDATE stream_catalog SET touched_at = now() WHERE name LIKE 'hot/%';
SELECT count(*) FROM stream_read_feed('hot/') \gset
BEGIN;
SELECT pg_stat_get_xact_numscans('stream_catalog_pkey'::regclass) AS scans \gset
SELECT count(*) FROM stream_read_feed('hot/') \gset
SELECT cmp_ok(pg_stat_get_xact_numscans('stream_catalog_pkey'::regclass) - :scans, '<=', 1::bigint, 'updated streams are not looked up at each read');
COMMIT;
SELECT stream_trim('hot/20', 2) \gset
SELECT is(feed('hot/20'), 'hot/20=1:(removed)', 'and their next change shows');

SELECT * FROM finish();

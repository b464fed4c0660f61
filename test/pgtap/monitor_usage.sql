-- stream_usage.
\ir groups.psql

CREATE FUNCTION held_by(stream text) RETURNS text
RETURN (SELECT u.held_by::text FROM stream_usage(stream, max_streams => 1) u);

CREATE FUNCTION listed(call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text;
BEGIN
	EXECUTE 'SELECT string_agg(stream, '' '') FROM ' || call INTO result;
	RETURN coalesce(result, '');
END $$;

-- entries and bytes
SELECT stream_create('a/empty'), stream_append_batch('a/small', '{one,three}'), stream_append('a/small', '\x00ff'::bytea),
	stream_append('a/packed', repeat('compressible', 100000)),
	stream_append('a/toasted', (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 5000) i)) \gset
SELECT results_eq($$SELECT * FROM stream_usage('a/empty')$$, $$VALUES ('a/empty', 0::bigint, 0::bigint, NULL::timestamptz, '{}'::text[])$$);
SELECT results_eq($$SELECT stream, entries, bytes FROM stream_usage('a/', 'a/empty')$$,
	$$SELECT stream, count(*), sum(coalesce(pg_column_size(data), pg_column_size(bytes)))::bigint
	FROM stream_list('a/') JOIN stream_entries USING (stream_id) GROUP BY 1 ORDER BY 1$$, 'bytes is the payloads as stored');
SELECT cmp_ok(bytes, '<', 100000::bigint, 'so compression counts') FROM stream_usage('a/packed');

CALL fill('holed', 6);
SELECT stream_trim('holed', 3), stream_close('holed') \gset
DELETE FROM stream_entries WHERE seq = 5;
SELECT results_eq($$SELECT entries, bytes FROM stream_usage('holed')$$, 'VALUES (4::bigint, 9::bigint)',
	'entries is exact beside a trim and a gap, and counts the end entry');

-- expires_at
SELECT stream_create('o/1', ttl => '1 hour') \gset
SELECT is((SELECT expires_at FROM stream_usage('o/1')), (SELECT created_at + ttl FROM stream_info('o/1')), 'a ttl runs from the creation');
CALL fill('o/1', 3);
SELECT is((SELECT expires_at FROM stream_usage('o/1')), (SELECT created_at + '1 hour' FROM stream_read('o/1', 2)), 'or the last entry');
SELECT clock_timestamp() AS before_touch, stream_touch('o/1') \gset
SELECT cmp_ok(expires_at, '>=', timestamptz :'before_touch' + '1 hour', 'or a touch') FROM stream_usage('o/1');
SELECT stream_schedule('o/1', 'x', '2999-01-01 00:00+00', 'k') \gset
SELECT is((SELECT expires_at FROM stream_usage('o/1')), '2999-01-01 01:00+00', 'or the last scheduled entry');
SELECT is((SELECT entries FROM stream_usage('o/1')), 3::bigint, 'which is not counted yet');

-- held_by
SELECT is(held_by('o/1'), '{}', 'a stream without readers');
SELECT stream_seek('slow', 'o/1', 1), stream_seek('done', 'o/1', 3), stream_seek('g', 'o/1', 0),
	stream_create_group('g', 'o/'), stream_create_group('all', ''), stream_create_group('elsewhere', 'p/'),
	stream_create_group('late', 'o/', from_start => false) \gset
SELECT is(held_by('o/1'), '{all,g,slow}', 'the consumers and groups that are behind, sorted, each name once');
SELECT stream_drop_group('all'), stream_drop_consumer('g', 'o/1'), stream_seek('slow', 'o/1', 3) \gset
SELECT is(take('g'), 'o/1:1 o/1:2 o/1:3');
SELECT is(held_by('o/1'), '{g}', 'a claim is not finished');
SELECT stream_ack(c()) \gset
SELECT is(held_by('o/1'), '{}', 'an acknowledgement is');
SELECT stream_seek('slow', 'a/small', 0) \gset
SELECT is(held_by('a/small'), '{}', 'without a ttl nothing waits');

-- Pages
SELECT is(listed('stream_usage()'), 'a/empty a/packed a/small a/toasted holed o/1');
SELECT is(listed($$stream_usage('a/', max_streams => 2)$$), 'a/empty a/packed');
SELECT is(listed($$stream_usage('a/', after => 'a/packed')$$), 'a/small a/toasted');
SELECT stream_delete('a/packed') \gset
SELECT is(listed($$stream_usage('a/p')$$), '', 'a deleted stream is not listed');
SELECT raises('stream_usage(NULL)', '22004');
SELECT raises('stream_usage(max_streams => 0)', '22023');
SELECT raises('stream_usage(max_streams => NULL)', '22023');

-- Access
DROP ROLE IF EXISTS tenant, watcher;
CREATE ROLE tenant;
CREATE ROLE watcher IN ROLE pg_monitor;
SELECT stream_grant('tenant', 'read', 'a/s'), stream_grant('tenant', 'consume', 'o/'),
	stream_grant('tenant', 'append', ''), stream_grant('tenant', 'manage', '') \gset
SET ROLE tenant;
SELECT is(listed('stream_usage()'), 'a/small o/1', 'a role sees what it may read or consume');
SELECT is(listed('stream_usage(max_streams => 1)'), 'a/small', 'and the others take no room in a page');
SET ROLE watcher;
SELECT is(listed('stream_usage()'), listed('stream_stats()'), 'pg_monitor sees what stream_stats shows');
SELECT isnt(listed('stream_usage()'), '');
RESET ROLE;
DROP ROLE tenant, watcher;

SELECT finish();

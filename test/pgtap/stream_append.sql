-- stream_append and stream_append_batch: numbering, names and the rows they leave.
\ir setup.psql

SELECT is(stream_append('s', 'a'), 1::bigint, 'the first append creates the stream, at seq 1');
SELECT is(stream_append('s', 'b'), 2::bigint, 'the next one follows');
SELECT is(stream_append('other', 'x'), 1::bigint, 'each stream counts for itself');
SELECT is(stream_append_batch('s', ARRAY['c', 'd', 'e']), 5::bigint, 'a batch returns its last seq');
SELECT is(stream_append(data => 'f', stream => 's', key => NULL, expected_seq => NULL, stream_id => NULL),
	6::bigint, 'arguments go by name');
SELECT is(entries('s'), '1:a 2:b 3:c 4:d 5:e 6:f', 'entries are consecutive, in append order');

SELECT is(stream_append_batch('fresh', ARRAY['a', 'b']), 2::bigint, 'a batch creates a stream too');
SELECT is(stream_append_batch('fresh', '[5:6]={c,d}'::text[]), 4::bigint, 'array bounds do not matter');
SELECT is(entries('fresh'), '1:a 2:b 3:c 4:d', 'array order does');

SELECT is(stream_append_batch('s', '{}'), 6::bigint, 'an empty batch returns the last seq');
SELECT is(entries('s', 6), '', 'and writes nothing');
SELECT is(stream_append_batch('absent', '{}'), 0::bigint, 'on a missing stream it returns 0');
SELECT is_empty($$SELECT * FROM stream_info('absent')$$, 'and creates nothing');

CALL fill('long', 25000);
SELECT results_eq(
	$$SELECT count(*), max(seq), bool_and(data = 'e' || seq) FROM stream_read('long', max_entries => 30000)$$,
	$$VALUES (25000::bigint, 25000::bigint, true)$$, 'a large batch keeps every element in place');

SELECT results_eq(
	$$SELECT stream_append('per row', i::text) FROM generate_series(1, 500) i$$,
	$$SELECT generate_series(1::bigint, 500)$$, 'calls in one statement see each other');

SELECT is(count(stream_append('many/' || i, 'x')), 5000::bigint, 'one transaction creates many streams')
FROM generate_series(1, 5000) i;
SELECT is(count(DISTINCT stream_id), 5000::bigint, 'each with its own stream_id') FROM stream_list('many/');

BEGIN;
SELECT is(count(stream_append('many/' || i, 'y')), 5000::bigint, 'one transaction appends to them all')
FROM generate_series(1, 5000) i;
SELECT cmp_ok(count(*), '<', 100::bigint, 'and holds no lock per stream')
FROM pg_locks WHERE pid = pg_backend_pid();
COMMIT;

-- Names
SELECT is(stream_append(name, 'x'), 1::bigint, 'a stream of its own: ' || description)
FROM (VALUES
	('S', 'another case'),
	('s ', 'a trailing space'),
	(' ', 'only a space'),
	($$'"\%_;$$, 'quotes and wildcards'),
	(U&'\00E9', 'a composed accent'),
	(U&'e\0301', 'the same accent, decomposed'),
	(U&'\00A0', 'the first character after the C1 controls'),
	(U&'\+01F600', 'a character of four bytes'),
	(repeat('n', 255), '255 bytes'),
	(repeat('n', 254) || 'm', '255 bytes that differ in the last'),
	(repeat(U&'\20AC', 85), '255 bytes in 85 characters')) AS t (name, description);
SELECT is(stream, repeat('n', 255), 'a long name comes back whole') FROM stream_read(repeat('n', 255));

-- created_at
BEGIN;
SELECT clock_timestamp() AS before \gset
SELECT stream_append('clock', 'x') \gset
SELECT ok(created_at BETWEEN :'before' AND clock_timestamp(), 'created_at is the time of the append')
FROM stream_read('clock');
COMMIT;

-- The tables
SELECT results_eq(
	$$SELECT seq, data FROM stream_entries e JOIN stream_catalog c ON c.id = e.stream_id
	  WHERE name = 's' ORDER BY seq$$,
	$$SELECT seq, data FROM stream_read('s')$$, 'the tables hold what stream_read returns');
SELECT is(relpersistence, 'p', relname || ' is logged')
FROM pg_class WHERE oid = ANY ('{stream_catalog,stream_entries,stream_checkpoints,stream_grants}'::regclass[]);

SELECT ctid AS catalog_row FROM stream_catalog WHERE name = 's' \gset
SELECT stream_append('s', 'g') \gset
SELECT results_eq($$SELECT ctid::text, xmax::text FROM stream_catalog WHERE name = 's'$$,
	format('VALUES (%L, %L)', :'catalog_row', '0'), 'an append neither updates nor locks the catalog row');

-- The caller's sequences
CREATE SEQUENCE orders START 700;
SELECT nextval('orders') \gset
SELECT stream_append('new 1', 'x'), stream_append_batch('new 2', '{x}'), stream_create('new 3'),
	stream_close('new 4'), stream_touch('new 5') \gset
SELECT is(lastval(), 700::bigint, 'creating a stream leaves lastval() alone');

SELECT * FROM finish();

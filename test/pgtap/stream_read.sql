-- stream_read, stream_info, stream_list and stream_channel.
\ir setup.psql

SELECT is(pg_get_function_result(name::regproc),
	'TABLE(stream text, seq bigint, data text, bytes bytea, end_status text, '
	'created_at timestamp with time zone, stream_id bigint' || extra || ')', 'the columns of ' || name)
FROM (VALUES ('stream_read', ''), ('stream_consume', ''), ('stream_read_many', ', error text')) AS t (name, extra);
SELECT is(pg_get_function_result(name::regproc),
	'TABLE(stream text, stream_id bigint, first_seq bigint, last_seq bigint, end_status text, '
	'created_at timestamp with time zone, ttl interval, max_entries bigint, max_age interval, '
	'idle_timeout interval, metadata jsonb)', 'the columns of ' || name)
FROM unnest('{stream_info,stream_list}'::text[]) name;

CALL fill('before', 2);
CALL fill('s', 3);
CALL fill('after', 2);
SELECT is(entries('s'), '1:e1 2:e2 3:e3', 'NULL reads from the start, and only this stream');
SELECT is(entries('s', 0), '1:e1 2:e2 3:e3', 'so does 0');
SELECT is(entries('s', 2), '3:e3', 'after is exclusive');
SELECT is(entries('s', 3), '', 'a cursor at the last entry gets nothing');
SELECT raises($$stream_read('s', 4)$$, 'ST004', 'a cursor past it');
SELECT raises($$stream_read('s', 9223372036854775807)$$, 'ST004', 'the largest cursor');
SELECT is(returned($$stream_read('s', after => 1, max_entries => 1)$$), '2:e2', 'max_entries');
SELECT is(returned($$stream_read('s', 2, 9223372036854775807)$$), '3:e3', 'the largest max_entries');
SELECT results_eq($$SELECT DISTINCT stream, stream_id FROM stream_read('s')$$,
	$$SELECT stream, stream_id FROM stream_info('s')$$, 'rows carry the name and the stream_id');

SELECT is(entries('absent'), '', 'a missing stream is empty from NULL');
SELECT is(entries('absent', 0), '', 'and from 0');
SELECT raises($$stream_read('absent', 1)$$, 'ST004', 'but gone from 1');
SELECT is_empty($$SELECT * FROM stream_info('absent')$$, 'reading creates nothing');

CALL fill('long', 1500);
SELECT is(count(*), 1000::bigint, 'max_entries defaults to 1000') FROM stream_read('long');
SET work_mem = '64kB';
SELECT results_eq($$SELECT seq FROM stream_read('long', 0, 2000)$$, 'SELECT generate_series(1::bigint, 1500)',
	'a result larger than work_mem stays in order');
RESET work_mem;

SELECT results_eq($$SELECT (stream_read('s')).seq::int$$, ARRAY[1, 2, 3], 'a read in the select list');
SELECT results_eq($$SELECT r.seq::int FROM generate_series(0, 2) i, stream_read('s', i, 1) r$$, ARRAY[1, 2, 3],
	'a lateral read');

BEGIN READ ONLY;
SELECT entries('s') AS got, pg_current_xact_id_if_assigned() IS NULL AS no_xid \gset
COMMIT;
SELECT is(:'got'::text, '1:e1 2:e2 3:e3', 'a read-only transaction can read');
SELECT ok(:'no_xid', 'a read takes no transaction id');

-- stream_info
SELECT results_eq(
	$$SELECT stream, first_seq, last_seq, end_status, num_nonnulls(ttl, max_entries, max_age, idle_timeout, metadata)
	  FROM stream_info('s')$$,
	$$VALUES ('s', 1::bigint, 3::bigint, NULL::text, 0)$$, 'stream_info of an open stream without settings');
SELECT clock_timestamp() AS before \gset
SELECT stream_create('blank') \gset
SELECT results_eq($$SELECT first_seq, last_seq FROM stream_info('blank')$$, $$VALUES (NULL::bigint, 0::bigint)$$,
	'of one without entries');
SELECT ok(created_at BETWEEN :'before' AND clock_timestamp(), 'its created_at') FROM stream_info('blank');

-- stream_list
SELECT count(stream_create(name)) FROM unnest(ARRAY['t/2', 't/10', 't/1', 't/B', 't/a', 't0', 't%', 't_', U&'t/\00E9']) name \gset
SELECT is(ARRAY(SELECT stream FROM stream_list(prefix)), expected, format('stream_list(%L)', prefix))
FROM (VALUES
	('t/', ARRAY['t/1', 't/10', 't/2', 't/B', 't/a', U&'t/\00E9']),
	('t/1', '{t/1,t/10}'),
	('t%', '{t%}'),
	('t_', '{t_}'),
	('T', '{}'),
	('t/100', '{}')) AS t (prefix, expected);
SELECT is(count(*), 14::bigint, 'without a prefix it lists all') FROM stream_list();
SELECT results_eq($$SELECT * FROM stream_list(prefix => 's')$$, $$SELECT * FROM stream_info('s')$$,
	'its rows are those of stream_info');

-- stream_channel
SELECT is(stream_channel(name), name::name::text COLLATE "default", 'a channel is cut like an identifier: ' || description)
FROM (VALUES
	('Chat:42', 'short'),
	(repeat('a', 63), '63 bytes'),
	(repeat('a', 64), '64 bytes'),
	(repeat('a', 62) || U&'\00E9', 'a character across the limit'),
	(repeat(U&'\+01F600', 63), 'characters of four bytes')) AS t (name, description);

SELECT * FROM finish();

-- stream_read_bounded, and an entry that cannot be sent to a client which shares a read.
\ir setup.psql

-- "1:a1 1:a+ 2:c!ST004": the element, then an entry, a cursor that is owed more, or an error.
CREATE FUNCTION served(arguments text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text;
BEGIN
	EXECUTE format($q$SELECT string_agg(concat(element, ':', stream, seq, '!' || error, CASE WHEN owed THEN '+' END), ' ')
		FROM stream_read_bounded(%s)$q$, arguments) INTO result;
	RETURN coalesce(result, '');
END $$;

-- Each entry has two bytes.
CALL fill('a', 3);
CALL fill('b', 2);
SELECT stream_close('ended') \gset

SELECT is(served(arguments), expected, arguments) FROM (VALUES
	($$'{b,a}'$$, '1:b1 1:b2 2:a1 2:a2 2:a3'),
	($$'{a,a,a}', '{2,3,1}'$$, '1:a3 3:a2 3:a3'),
	($$'{a,b}', max_entries => 2$$, '1:a1 1:a2 1:a+ 2:b1 2:b2'),
	($$'{a,b}', max_bytes => 1$$, '1:a1 1:a+ 2:b+'),
	($$'{a,b}', max_bytes => 6$$, '1:a1 1:a2 1:a3 2:b+'),
	($$'{a,b}', max_bytes => 7$$, '1:a1 1:a2 1:a3 2:b1 2:b+'),
	($$'{absent,a,b,ended}', '{0,2,2,1}', max_bytes => 1$$, '2:a3 4:ended+'),
	($$'{a,absent,b}', '{2,5,9}', max_bytes => 1, raise_errors => false$$, '1:a3 2:absent!ST004 3:b!ST004'),
	($$'{}'$$, '')) AS t (arguments, expected);

SELECT results_eq($$SELECT data, bytes, end_status, created_at, stream_id, error, seq FROM stream_read_bounded('{a}', max_entries => 1) WHERE owed$$,
	$$SELECT NULL::text, NULL::bytea, NULL::text, NULL::timestamptz, NULL::bigint, NULL::text, NULL::bigint$$,
	'the row of a cursor that is owed has no entry');
SELECT results_eq($$SELECT stream, seq, data, created_at, stream_id, false FROM stream_read('a')$$,
	$$SELECT stream, seq, data, created_at, stream_id, owed FROM stream_read_bounded('{a}')$$, 'entries are those of stream_read');

SELECT stream_append('large', repeat('x', 1024 * 1024)) \gset
SELECT is((SELECT (count(data), count(*) FILTER (WHERE owed))::text FROM stream_read_bounded(array_fill('large'::text, '{2000}'))),
	'(16,1984)', '2,000 cursors before 1 MB get 16 MB');

SELECT raises(call, code) FROM (VALUES
	($$stream_read_bounded('{a}', '{9}')$$, 'ST004'),
	($$stream_read_bounded('{a}', max_bytes => 0)$$, '22023'),
	($$stream_read_bounded('{a}', max_bytes => NULL)$$, '22004'),
	($$stream_read_bounded('{a}', max_entries => 0)$$, '22023'),
	($$stream_read_bounded('{a}', '{1,2}')$$, '22023'),
	($$stream_read_bounded(NULL)$$, '22004')) AS t (call, code);

SELECT stream_append_batch('snow', ARRAY['é', repeat('é', 5000) || '☃']) \gset
SET client_encoding = 'LATIN1';
SELECT is(served($$'{snow,b}', raise_errors => false$$), '1:snow1 1:snow+ 2:b1 2:b2', 'a shared read stops before what the client cannot hold');
SELECT is(served($$'{snow,b}', '{1,1}', raise_errors => false$$), '1:snow!22P05 2:b2', 'which is then the error of that stream alone');
SELECT is((SELECT string_agg(concat(stream, seq, error), ' ') FROM stream_read_many('{snow,b}', '{1,1}', raise_errors => false)),
	'snow22P05 b2', 'also in stream_read_many');
SET client_encoding = 'UTF8';

SELECT finish();

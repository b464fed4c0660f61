-- stream_read_many.
\ir setup.psql

-- "a1 a2 b1 c!ST004", by stream; within a stream, in the order returned.
CREATE FUNCTION served(arguments text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text;
BEGIN
	EXECUTE format($q$SELECT string_agg(concat(stream, seq, '!' || error), ' ' ORDER BY stream, ordinality)
		FROM stream_read_many(%s) WITH ORDINALITY$q$, arguments) INTO result;
	RETURN coalesce(result, '');
END $$;

CALL fill('a', 3);
CALL fill('b', 2);
CALL fill('trimmed', 3);
SELECT stream_trim('trimmed', 3) \gset

SELECT is(served(arguments), expected, arguments) FROM (VALUES
	($$'{a,b}', '{0,0}'$$, 'a1 a2 a3 b1 b2'),
	($$'{b,a}', '{1,2}'$$, 'a3 b2'),
	($$'{a,trimmed}', '{2,NULL}'$$, 'a3 trimmed3'),
	($$'{b,trimmed}'$$, 'b1 b2 trimmed3'),
	($$'{a,b}', '{3,2}'$$, ''),
	($$'{absent,b}', '{0,1}'$$, 'b2'),
	($$'{a,a}', '{2,2}'$$, 'a3 a3'),
	($$'[7:8]={a,b}', '[0:1]={2,1}'$$, 'a3 b2'),
	($$'{}', '{}'$$, ''),
	($$streams => '{a,b}', after => '{1,0}', max_entries => 1$$, 'a2 b1')) AS t (arguments, expected);

SELECT results_eq($$SELECT * FROM stream_read_many('{a}', '{0}')$$, $$SELECT *, NULL::text FROM stream_read('a')$$,
	'its rows are those of stream_read, with no error');

-- Bad cursors
SELECT raises($$stream_read_many('{a,trimmed}', '{0,1}')$$, 'ST003');
SELECT raises($$stream_read_many('{a,b}', '{0,3}')$$, 'ST004');
SELECT raises($$stream_read_many('{a,absent}', '{0,1}')$$, 'ST004');
SELECT raises($$stream_read_many('{a,b}', '{0,-1}')$$, '22023');

SELECT is(served(arguments || ', raise_errors => false'), expected, arguments || ' without raising') FROM (VALUES
	($$'{trimmed,b}', '{1,0}'$$, 'b1 b2 trimmed!ST003'),
	($$'{a,b}', '{4,1}'$$, 'a!ST004 b2'),
	($$'{absent,b}', '{1,1}'$$, 'absent!ST004 b2'),
	($$'{a,b}', '{-1,1}'$$, 'a!22023 b2'),
	($$'{a,b}', '{0,1}', stream_ids => '{999,NULL}'$$, 'a!ST004 b2'),
	($$'{a,b}', '{3,9}', wait => '1 min'$$, 'b!ST004')) AS t (arguments, expected);
SELECT is(num_nonnulls(seq, data, bytes, end_status, created_at, stream_id), 0, 'an error row has only stream and error')
FROM stream_read_many('{trimmed}', '{0}', raise_errors => false);
SELECT raises($$stream_read_many('{a,""}', '{0,0}', raise_errors => false)$$, '22023', 'a bad name always raises');

-- A thousand streams
CREATE TABLE cursors AS SELECT 'n/' || i AS stream, (i % 4)::bigint AS after FROM generate_series(1, 1000) i;
SELECT count(stream_append_batch(stream, ARRAY[stream, stream, stream])) FROM cursors \gset
SELECT bag_eq(
	$$SELECT r.stream, seq, data FROM (SELECT array_agg(stream) s, array_agg(after) a FROM cursors) c,
	  stream_read_many(s, a, max_entries => 2) r$$,
	$$SELECT stream, seq, stream AS data FROM cursors, generate_series(after + 1, least(after + 2, 3)) seq$$,
	'1,000 streams in one call, each from its own cursor');
SELECT is_empty(
	$$SELECT * FROM stream_read_many(ARRAY(SELECT stream FROM cursors), array_fill(3::bigint, '{1000}'), wait => '10 ms')$$,
	'a wait for all of them times out');

SELECT * FROM finish();

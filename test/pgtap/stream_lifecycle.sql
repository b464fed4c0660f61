-- stream_create, stream_configure, stream_trim, stream_delete and streams.default_ttl.
\ir setup.psql

-- "ttl|max_entries|max_age|idle_timeout|metadata"
CREATE FUNCTION settings(name text) RETURNS text
RETURN (SELECT format('%s|%s|%s|%s|%s', ttl, max_entries, max_age, idle_timeout, metadata) FROM stream_info(name));

CREATE FUNCTION bounds(name text) RETURNS text
RETURN (SELECT format('%s..%s', first_seq, last_seq) FROM stream_info(name));

SET intervalstyle = postgres;

SELECT is(stream_create('bare'), true, 'stream_create is true for the caller that creates');
SELECT is(stream_create('bare', ttl => '1 day'), false, 'and false after that');
SELECT is(settings('bare'), '||||', 'when it changes nothing');
SELECT is(stream_append('bare', 'x'), 1::bigint, 'creating takes no seq');
CALL fill('implicit', 1);
SELECT is(stream_create('implicit'), false, 'a stream made by an append exists');
SELECT stream_create('s', '1 day', 100, '2 days', '3 days', '{"a": 1}') \gset
SELECT is(settings('s'), '1 day|100|2 days|3 days|{"a": 1}', 'all settings at creation');
SELECT stream_create('zeros', '0', 0, '0', '0', 'null') \gset
SELECT is(settings('zeros'), '||||', 'zero means none');

CREATE FUNCTION configured(arguments text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('SELECT stream_configure(''s'', %s)', arguments);
	RETURN settings('s');
END $$;
SELECT is(configured(arguments), expected, 'stream_configure with ' || arguments) FROM (VALUES
	($$ttl => NULL$$, '1 day|100|2 days|3 days|{"a": 1}'),
	($$ttl => '1 mon'$$, '1 mon|100|2 days|3 days|{"a": 1}'),
	($$max_entries => 9223372036854775807$$, '1 mon|9223372036854775807|2 days|3 days|{"a": 1}'),
	($$max_entries => 0, max_age => '1000 years'$$, '1 mon||1000 years|3 days|{"a": 1}'),
	($$idle_timeout => '1 hour', metadata => '{"b": 2}'$$, '1 mon||1000 years|01:00:00|{"b": 2}'),
	($$ttl => '0', max_age => '0'$$, '|||01:00:00|{"b": 2}'),
	($$idle_timeout => '0', metadata => 'null'$$, '||||')) AS t (arguments, expected);
SELECT raises($$stream_configure('absent', ttl => '1 day')$$, 'ST004', 'configuring a missing stream');

SELECT jsonb_agg(md5(i::text)) AS large FROM generate_series(1, 1000) i \gset
SELECT stream_configure('s', metadata => :'large') \gset
SELECT stream_configure('s', ttl => '1 day'), stream_touch('s'), stream_configure('s', max_entries => 5) AS b \gset
SELECT results_eq($$SELECT ttl, max_entries, metadata FROM stream_info('s')$$,
	format($$VALUES (interval '1 day', 5::bigint, jsonb %L)$$, :'large'),
	'toasted metadata survives several changes in one statement');
SELECT stream_create('large', ttl => '1 day', metadata => :'large') \gset
SELECT results_eq($$SELECT ttl, metadata FROM stream_list('large')$$,
	format($$VALUES (interval '1 day', jsonb %L)$$, :'large'), 'toasted metadata at creation');

-- streams.default_ttl
SELECT is(settings('implicit'), '||||', 'by default a stream has no ttl');
SET streams.default_ttl = '2 hours';
SELECT stream_append('by append', 'x'), stream_append_batch('by batch', '{x}'), stream_close('by close'),
	stream_touch('by touch'), stream_create('explicit'), stream_append('implicit', 'x') AS b \gset
SELECT is(settings(name), '02:00:00||||', 'default_ttl applies to a stream made ' || name)
FROM unnest('{by append,by batch,by close,by touch}'::text[]) name;
SELECT is(settings('explicit'), '||||', 'not to stream_create');
SELECT is(settings('implicit'), '||||', 'nor to a stream that exists');
SET streams.default_ttl = 'PT1H';
SELECT stream_append('iso', 'x') \gset
SELECT is(settings('iso'), '01:00:00||||', 'it takes ISO 8601 too');
SET streams.default_ttl = '0';
SELECT stream_append('no ttl', 'x') \gset
SELECT is(settings('no ttl'), '||||', '0 turns it off');
SELECT raises(format($$set_config('streams.default_ttl', %L, false)$$, value), '22023')
FROM unnest('{soon,PT1X,PT-1H,-1 hour,1001 years}'::text[]) value;

-- stream_trim
CALL fill('t', 6);
CALL fill('neighbour', 3);
SELECT is(stream_trim('t', 0), 0::bigint, 'nothing is below 0');
SELECT is(stream_trim('t', 1), 0::bigint, 'or 1');
SELECT is(entries('t', 0), '1:e1 2:e2 3:e3 4:e4 5:e5 6:e6', 'so a cursor of 0 is still good');
SELECT is(stream_trim(stream => 't', before_seq => 3), 2::bigint, 'a trim returns how many it removed');
SELECT is(stream_trim('t', 3), 0::bigint, 'the same again removes none');
SELECT is(stream_trim('t', 2), 0::bigint, 'nor does a lower seq');
SELECT is(bounds('t'), '3..6', 'first_seq moves');
SELECT is(entries('t'), '3:e3 4:e4 5:e5 6:e6', 'NULL reads from the oldest entry kept');
SELECT is(entries('t', 2), '3:e3 4:e4 5:e5 6:e6', 'a cursor that missed nothing reads on');
SELECT raises($$stream_read('t', 1)$$, 'ST003', 'a cursor that missed an entry');
SELECT raises($$stream_read('t', 0)$$, 'ST003', 'a cursor of 0');

BEGIN;
SELECT stream_trim('t', 6) \gset
ROLLBACK;
SELECT is(entries('t', 2), '3:e3 4:e4 5:e5 6:e6', 'a trim rolls back');

SELECT is(stream_trim('t', 9223372036854775807), 4::bigint, 'a trim past the end removes all');
SELECT is(bounds('t'), '..6', 'last_seq stays');
SELECT is(entries('t', 6), '', 'a cursor at the end stays good');
SELECT raises($$stream_read('t', 7)$$, 'ST004', 'one past it stays bad');
VACUUM stream_entries;
SELECT is(stream_append('t', 'next'), 7::bigint, 'numbering survives');
SELECT is(entries('t', 6), '7:next', 'and the trim does not reach later entries');

SELECT stream_close('t') \gset
SELECT is(stream_trim('t', 100), 1::bigint, 'a trim spares the end entry');
SELECT is(entries('t'), '8:[done]', 'which readers still get');
SELECT is(entries('t', 8), '8:[done]', 'also from a cursor at it');
SELECT raises($$stream_append('t', 'x')$$, 'ST001', 'and which keeps the stream closed');
SELECT is(stream_trim('absent', 5), 0::bigint, 'a missing stream has nothing to trim');
SELECT is(bounds('neighbour'), '1..3', 'other streams are untouched');

BEGIN;
CALL fill('own', 3);
SELECT is(stream_trim('own', 4), 3::bigint, 'a transaction can trim its own entries');
SELECT is(stream_append('own', 'next'), 4::bigint, 'and goes on after them');
COMMIT;

-- stream_delete
CALL fill('d', 3);
SELECT stream_configure('d', ttl => '1 day'), stream_trim('d', 2) \gset
BEGIN;
SELECT stream_delete('d') \gset
ROLLBACK;
SELECT is(stream_append('d', 'kept'), 4::bigint, 'a delete rolls back');
SELECT is(stream_delete('d'), true, 'stream_delete is true if the stream existed');
SELECT is(stream_delete('d'), false, 'and false if not');
SELECT is_empty($$SELECT * FROM stream_info('d') UNION ALL SELECT * FROM stream_list('d')$$, 'it is not listed');
SELECT is(entries('d'), '', 'it reads as one that never was');
SELECT raises($$stream_read('d', 4)$$, 'ST004', 'a reader that was following it');
SELECT is(stream_append('d', 'again'), 1::bigint, 'the name starts again at 1');
SELECT is(entries('d', 0), '1:again', 'without the old entries');
SELECT is(settings('d'), '||||', 'or settings');
SELECT is(stream_delete('t'), true, 'a closed stream can be deleted');
SELECT is(stream_append('t', 'x'), 1::bigint, 'and its name is open again');

SELECT results_eq($$SELECT stream_append('cycle', 'x'), stream_delete('cycle') FROM generate_series(1, 3)$$,
	'SELECT 1::bigint, true FROM generate_series(1, 3)', 'create and delete, repeatedly in one statement');

CALL fill('large', 20000);
BEGIN;
SELECT pg_stat_get_xact_tuples_deleted('stream_entries'::regclass) AS deleted \gset
SELECT stream_delete('large') \gset
SELECT is(pg_stat_get_xact_tuples_deleted('stream_entries'::regclass), :deleted::bigint,
	'a delete leaves the entries to the retention worker');
COMMIT;

SELECT * FROM finish();

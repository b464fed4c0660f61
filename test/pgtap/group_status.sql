-- stream_group_status.
\ir groups.psql

CREATE FUNCTION page(state text DEFAULT NULL, max_streams bigint DEFAULT 1000, g text DEFAULT 'g') RETURNS text
RETURN (SELECT coalesce(string_agg(concat_ws(' ', stream, s.state, next_seq, nullif(attempts, 0)), ', '), '')
	FROM stream_group_status(g, state, max_streams) s);

SELECT stream_create_group('g', 'o/', max_attempts => 5, dead_letters => 'dead') \gset
SELECT is(page(), '', 'a group without work has no rows');

SELECT stream_configure_group('g', dead_letters => '') \gset
SELECT count(stream_append_batch('o/' || s, '{1,2}')) FROM unnest('{retrying,parked,done,working,ready,later}'::text[]) s \gset
SET application_name = 'shipper';
SELECT clock_timestamp() AS before, take('g', max_streams => 4), clock_timestamp() AS after \gset
SELECT stream_ack(c(), 'o/done'), stream_ack(c(), 'o/working', 1), stream_ack(c(), 'o/parked', 1),
	stream_fail(c(), 'o/parked', 2, give_up => true), stream_fail(c(), 'o/retrying', 1, retry_in => '1 day') \gset
RESET application_name;

SELECT is(page(), 'o/retrying retrying 1 1, o/parked parked 2 1, o/working working 2, o/ready ready 1, o/later ready 1',
	'there is a row for each stream with unfinished work, the longest waiting first');
SELECT set_eq($$SELECT stream, state, attempts FROM stream_group_status('g')$$, $$SELECT stream, state, attempts FROM stream_lag('g')$$,
	'with the states of stream_lag');
SELECT is(page(max_streams => n), array_to_string((string_to_array(page(), ', '))[:n], ', '), 'a page of ' || n || ' has the first of them')
FROM generate_series(1, 4) n;
SELECT is(page(state), expected, 'only those that are ' || state)
FROM (VALUES ('retrying', 'o/retrying retrying 1 1'), ('parked', 'o/parked parked 2 1'), ('working', 'o/working working 2'),
	('ready', 'o/ready ready 1, o/later ready 1'), ('blocked', ''), ('idle', ''), ('Parked', 'o/parked parked 2 1')) t (state, expected);
SELECT is(page('ready', 1), 'o/ready ready 1', 'the limit counts those');

SELECT unnest(ARRAY[is(claim, c(), 'a stream in a claim shows it'),
	matches(worker, format('^shipper \((local|127.0.0.1), pid %s\)$', pg_backend_pid()), 'with its worker as it was then'),
	ok(claimed_at BETWEEN :'before' AND :'after', 'when it was made'),
	is(deadline, claimed_at + '1 h', 'and its deadline')])
FROM stream_group_status('g', 'working');
SELECT stream_extend(c(), '2 h') AS extended \gset
SELECT is((SELECT deadline FROM stream_group_status('g', 'working')), :'extended', 'which an extension moves');
SELECT is((SELECT count(*) FROM stream_group_status('g') WHERE num_nonnulls(claim, worker, claimed_at, deadline) > 0), 1::bigint, 'no other has these');
SELECT results_eq($$SELECT state, date_trunc('hour', due_at - now() + '1 min') FROM stream_group_status('g', NULL, 4)$$,
	$$VALUES ('retrying', '1 day'::interval), ('parked', NULL), ('working', NULL), ('ready', '0')$$, 'due_at is when a stream is or was due');

CALL expire();
SELECT results_eq($$SELECT state, claim, deadline < now() FROM stream_group_status('g') WHERE stream = 'o/working'$$,
	$$VALUES ('ready', c(), true)$$, 'a stream whose lease has run out is ready, and still names its claim');
SELECT is(page('working'), '', 'so it is not being worked on');
SET application_name = '';
SELECT take('g', max_streams => 1) \gset
SELECT matches((SELECT worker FROM stream_group_status('g', 'working')), '^\(', 'a new application_name shows in the next claim');

SELECT stream_create_group('d', 'p/', max_attempts => 2, dead_letters => 'dead'), stream_append_batch('p/a', '{1,2}') \gset
CALL bury('d');
SELECT stream_redrive('d', '{2}'), stream_delete('p/a') \gset
SELECT is(page(g => 'd'), 'p/a ready 2', 'a redrive is unfinished work');
SELECT is(take('d') || ' ' || page('working', g => 'd'), 'p/a:2 p/a working 2', 'that can be worked on');
SELECT stream_fail(c(), 'p/a', 2, retry_in => '1 h') \gset
SELECT is(page('retrying', g => 'd'), 'p/a retrying 2 1', 'and retried');
SELECT stream_close('dead'), stream_append('p/owing', 'x') \gset
CALL bury('d');
SELECT ok((SELECT due_at < now() + '2 s' FROM stream_group_status('d', 'retrying') WHERE stream = 'p/owing'), 'a letter that is owed is due soon');

SELECT count(*) FROM stream_append_many(ARRAY(SELECT 'w/' || i FROM generate_series(1, 1200) i), array_fill('x'::text, '{1200}')) \gset
BEGIN;
SELECT stream_create_group('wide', 'w/') \gset
SELECT is((SELECT count(*) FROM stream_group_status('wide')), 1000::bigint, 'a page has 1000 rows');
SELECT is((SELECT count(*) FROM stream_group_status('wide', max_streams => 9223372036854775807)), 1200::bigint, 'streams that the backfill has yet to reach count');
COMMIT;

SELECT raises($$stream_group_status('none')$$, '42704');
SELECT raises('stream_group_status(NULL)', '22004');
SELECT raises('stream_group_status(''g'', ' || arguments || ')', '22023') FROM unnest(ARRAY['''stuck''', 'NULL, 0', 'NULL, NULL']) arguments;

SELECT * FROM finish();

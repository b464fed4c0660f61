-- stream_close, the end entry, and stream_touch.
\ir setup.psql

CALL fill('s', 2);
SELECT is(stream_close('s'), 3::bigint, 'a close is the next entry');
SELECT results_eq($$SELECT seq, data, bytes, end_status FROM stream_read('s', 2)$$,
	$$VALUES (3::bigint, NULL::text, NULL::bytea, 'done')$$, 'with status "done" and no payload');
SELECT results_eq($$SELECT last_seq, end_status FROM stream_info('s')$$, $$VALUES (3::bigint, 'done')$$,
	'stream_info shows it');

SELECT is(stream_close('s', 'done'), 3::bigint, 'the same status again gives the same seq');
SELECT raises($$stream_close('s', 'cancelled')$$, 'ST001', 'another status');
SELECT raises($$stream_close('s', 'Done')$$, 'ST001', 'statuses compare bytewise');
SELECT is(stream_close('s', 'cancelled', if_open => true), 3::bigint, 'if_open returns the existing end');

SELECT raises(call, 'ST001') FROM (VALUES
	($$stream_append('s', 'x')$$),
	($$stream_append('s', 'x'::bytea)$$),
	($$stream_append('s', 'x', expected_seq => 3)$$),
	($$stream_append('s', 'x', expected_seq => 2)$$),
	($$stream_append_batch('s', '{x}')$$),
	($$stream_append_batch('s', '{}')$$),
	($$stream_touch('s')$$)) AS t (call);
SELECT is(entries('s'), '1:e1 2:e2 3:[done]', 'none of that changed the stream');

SELECT is(entries('s', 3), '3:[done]', 'a cursor at the end entry gets it again');
SELECT is(returned($$stream_read('s', 3, wait => '1 min')$$), '3:[done]', 'without waiting');
SELECT is(returned($$stream_read_many('{s}', '{3}')$$), '3:[done]', 'from stream_read_many too');
SELECT raises($$stream_read('s', 4)$$, 'ST004', 'a cursor past the end entry');
SELECT is(returned($$stream_read('s', 0, max_entries => 2)$$), '1:e1 2:e2', 'the end entry counts towards max_entries');

SELECT is(stream_close('never started', 'cancelled'), 1::bigint, 'a close creates the stream');
SELECT raises($$stream_append('never started', 'x')$$, 'ST001', 'so a late producer finds out');
SELECT is(stream_close('open', status => 'failed', if_open => true), 1::bigint, 'if_open closes what is not closed');
SELECT is(entries('open'), '1:[failed]', 'with its status');

CALL fill('undone', 1);
BEGIN;
SELECT stream_close('undone') \gset
ROLLBACK;
SELECT is(stream_append('undone', 'more'), 2::bigint, 'a close that rolled back leaves the stream open');

BEGIN;
SELECT stream_close('undone') \gset
SELECT raises($$stream_append('undone', 'x')$$, 'ST001', 'a close counts in its own transaction');
COMMIT;

-- stream_touch
CALL fill('alive', 1);
SELECT succeeds($$stream_touch('alive')$$);
SELECT is(stream_append('alive', 'next'), 2::bigint, 'a touch takes no seq');
SELECT succeeds($$stream_touch('early')$$);
SELECT results_eq($$SELECT last_seq FROM stream_info('early')$$, ARRAY[0::bigint], 'a touch creates a missing stream');

SELECT stream_create('heartbeat', idle_timeout => '1 hour') \gset
SELECT clock_timestamp() AS before \gset
SELECT stream_touch('heartbeat') \gset
SELECT cmp_ok(touched_at, '>=', :'before'::timestamptz, 'a touch restarts the clock')
FROM stream_catalog WHERE name = 'heartbeat';

SELECT * FROM finish();

-- stream_head, stream_cursor_at, stream_read_last, and the arguments of stream_wait.
\ir setup.psql

SELECT is(stream_head('s'), 0::bigint, 'a missing stream has its head at 0');
SELECT is(stream_cursor_at('s', now()), 0::bigint, 'and every moment');
SELECT is(returned($$stream_read_last('s')$$), '', 'and no last entries');

SELECT count(stream_append('s', 'e' || i)) FROM generate_series(1, 30) i \gset
SELECT is(stream_head('s'), 30::bigint, 'the head is the last entry');
SELECT is(returned($$stream_read_last('s', 2)$$), '29:e29 30:e30', 'the last entries, oldest first');
SELECT is((SELECT count(*) FROM stream_read_last('s')), 20::bigint, '20 by default');
SELECT is((SELECT count(*) FROM stream_read_last('s', 99)), 30::bigint, 'or all that there are');
SELECT is_empty($$SELECT seq FROM stream_read('s')
	WHERE stream_cursor_at('s', created_at) <> seq - 1 OR stream_cursor_at('s', created_at + '1 us') <> seq$$,
	'each entry is found by its moment');
SELECT is(stream_cursor_at('s', '-infinity') || ' ' || stream_cursor_at('s', 'infinity'), '0 30', 'and the ends');

CALL fill('batch', 9);
SELECT is(stream_cursor_at('batch', (SELECT max(created_at) FROM stream_read('batch'))), 0::bigint,
	'a batch shares one moment');

SELECT stream_trim('s', 29) \gset
SELECT is(stream_cursor_at('s', '-infinity'), 28::bigint, 'only kept entries count');
SELECT is(returned($$stream_read_last('s')$$), '29:e29 30:e30', 'also among the last');
SELECT stream_trim('s', 99) \gset
SELECT is(concat(stream_head('s'), ' ', stream_cursor_at('s', '-infinity'), returned($$stream_read_last('s')$$)),
	'30 30', 'a stream that is trimmed to nothing');
SELECT stream_close('s') \gset
SELECT is(stream_head('s') || ' ' || returned($$stream_read_last('s')$$), '31 31:[done]', 'the end entry counts');

SELECT count(stream_append('large', repeat('x', 6000000))) FROM generate_series(1, 5) \gset
SELECT is(ARRAY(SELECT seq FROM stream_read_last('large')), '{3,4,5}', 'the size limit drops the oldest');

SELECT count(stream_append('clock', 'x')) FROM generate_series(1, 100) \gset
UPDATE stream_entries SET created_at = now() - seq * 7 % 10 * '1 day'::interval;
SELECT ok(stream_cursor_at('clock', now() - '5 days'::interval) BETWEEN 0 AND 100, 'it ends though the clock went back');

SELECT raises(call, code) FROM (VALUES
	($$stream_head(NULL)$$, '22004'), ($$stream_head('')$$, '22023'),
	($$stream_cursor_at(NULL, now())$$, '22004'), ($$stream_cursor_at('s', NULL)$$, '22004'),
	($$stream_read_last(NULL)$$, '22004'), ($$stream_read_last('s', 0)$$, '22023'),
	($$stream_read_last('s', NULL)$$, '22023')) AS t (call, code);

SELECT throws_ok('CALL stream_wait(' || arguments || ')', code::char(5), NULL, 'stream_wait(' || arguments || ')')
FROM (VALUES
	($$NULL$$, '22004'), ($$'{NULL}'$$, '22004'), ($$'{""}'$$, '22023'), ($$'{{a},{b}}'$$, '22023'),
	($$'{a}', '{1,2}'$$, '22023'), ($$'{a}', '{-1}'$$, '22023'), ($$'{a}', stream_ids => '{0}'$$, '22023'),
	($$'{a}', timeout => NULL$$, '22023'), ($$'{a}', timeout => '-1 s'$$, '22023'),
	($$'{a}', '{0}', consumer => 'c'$$, '22023'), ($$'{a}', consumer => ''$$, '22023'),
	($$array_fill('a'::text, '{1000001}')$$, '54000')) AS t (arguments, code);

CREATE ROLE regress_positions;
SELECT stream_grant('regress_positions', 'consume') \gset
SET ROLE regress_positions;
SELECT raises(call, '42501')
FROM unnest(ARRAY[$$stream_head('s')$$, $$stream_cursor_at('s', now())$$, $$stream_read_last('s')$$]) AS call;
SELECT throws_ok($$CALL stream_wait('{s}')$$, '42501', NULL, 'stream_wait needs the read grant');
SELECT lives_ok($$CALL stream_wait('{s}', consumer => 'c')$$, 'or with a consumer the consume grant');
RESET ROLE;
DROP ROLE regress_positions;

SELECT * FROM finish();

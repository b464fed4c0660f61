-- stream_pause_group, stream_resume_group and stream_paused_groups.
\ir groups.psql

CREATE FUNCTION pause_left() RETURNS interval
RETURN (SELECT date_trunc('minute', resumes_at - clock_timestamp() + '30 s') FROM stream_paused_groups WHERE group_name = 'g');
CREATE FUNCTION ready_time() RETURNS interval RETURN (SELECT ready_time FROM stream_groups WHERE group_name = 'g');

SELECT stream_create_group('g', 'o/'), stream_create_group('other', 'o/') \gset
CALL fill('o/a', 2);
CALL fill('o/b', 1);
CALL fill('o/c', 1);
CALL fill('o/d', 1);
SELECT is(stream_resume_group('g'), false, 'a group that runs is not resumed');
SELECT is_empty('SELECT * FROM stream_paused_groups', 'nor listed');

SELECT is(take('g', max_streams => 3), 'o/a:1 o/a:2 o/b:1 o/c:1', 'a claim is in hand');
SELECT clock_timestamp() AS before, stream_pause_group('g') \gset
SELECT is(take('g'), '', 'a paused group hands out nothing');
SELECT is(wait_until_ready('g', '20 ms'), false, 'and its waiters sleep');
SELECT results_eq(format('SELECT group_name, paused_at BETWEEN %L AND now(), resumes_at FROM stream_paused_groups', :'before'),
	$$VALUES ('g', true, NULL::timestamptz)$$, 'the view shows a pause without an end');
SELECT lives_ok($$SELECT stream_extend(c(), '1 h'), stream_ack(c(), 'o/a'), stream_fail(c(), 'o/b', 1, retry_in => '0'), stream_release(c())$$,
	'a claim in hand can finish');
SELECT is(take('g'), '', 'what it hands back waits too');
SELECT is(take('other'), 'o/a:1 o/a:2 o/b:1 o/c:1 o/d:1', 'another group goes on');
SELECT is(figures('g'), '3/0/0/0 3 0', 'the lag still shows');
SELECT pg_sleep(0.1) \gset
SELECT is(ready_time(), '0', 'ready_time does not grow');

SELECT stream_pause_group('g', '1 h'), stream_configure_group('g', max_attempts => 9) \gset
SELECT is((SELECT count(*) FROM stream_paused_groups WHERE resumes_at IS NULL), 1::bigint, 'neither a timed pause nor a setting ends an endless one');
SELECT clock_timestamp() AS before \gset
SELECT is(stream_resume_group('g'), true, 'it is resumed');
SELECT cmp_ok(ready_time(), '<=', clock_timestamp() - :'before', 'ready_time leaves the pause out');
SELECT cmp_ok(ready_time(), '>', '0', 'and grows again');
SELECT is(wait_until_ready('g', '0'), true, 'waiters find the work');
SELECT is(take('g'), 'o/d:1 o/b:1#2 o/c:1', 'and claims get it');
SELECT is(stream_resume_group('g'), false, 'a second resume finds no pause');
SELECT stream_release(c()) \gset

SELECT stream_pause_group('g', '1 h') \gset
SELECT paused_at FROM stream_paused_groups \gset
SELECT is(pause_left(), '1 h', 'a timed pause shows its end');
SELECT stream_pause_group('g', '1 min'), stream_pause_group('g', '0') \gset
SELECT is(pause_left(), '1 h', 'a shorter one leaves it');
SELECT stream_pause_group('g', '2 h') \gset
SELECT is(pause_left(), '2 h', 'a longer one lengthens it');
SELECT is((SELECT paused_at FROM stream_paused_groups), :'paused_at', 'from the same start');

SELECT stream_resume_group('g'), stream_pause_group('g', '0') \gset
SELECT is(wait_until_ready('g', '0'), true, 'a pause for no time is none');
SELECT clock_timestamp() AS before, stream_pause_group('g', '100 ms') \gset
SELECT is(wait_until_ready('g'), true, 'a waiter wakes when the time has passed');
SELECT cmp_ok(clock_timestamp() - :'before', '>=', '100 ms', 'and no sooner');
SELECT is_empty('SELECT * FROM stream_paused_groups', 'the pause is over by itself');
SELECT is(stream_resume_group('g'), false, 'so there is nothing to resume');

BEGIN;
SELECT stream_pause_group('g') \gset
SELECT take('g') AS inside \gset
ROLLBACK;
SELECT is(:'inside' || '|' || take('g', 1), '|o/d:1', 'a pause holds within its transaction, and is rolled back with it');
SELECT stream_pause_group('g') \gset
BEGIN;
SELECT stream_resume_group('g') \gset
ROLLBACK;
SELECT is(take('g'), '', 'so is a resume');

CALL expire();
SELECT is(take('g') || stream_ack(c()), '1', 'a claim whose lease runs out during the pause can still finish');

SELECT stream_drop_group('g'), stream_create_group('g', 'o/') \gset
SELECT is(take('g', 1), 'o/a:1', 'a new group of the name is not paused');

SELECT raises(call, '42704') FROM unnest(ARRAY[$$stream_pause_group('none')$$, $$stream_resume_group('none')$$]) call;
SELECT raises(call, '22004') FROM unnest(ARRAY['stream_pause_group(NULL)', 'stream_resume_group(NULL)']) call;
SELECT raises(format('stream_pause_group(''g'', %L)', pause_for), '22023') FROM unnest('{-1 s,2000 years}'::text[]) pause_for;

SELECT * FROM finish();

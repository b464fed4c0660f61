-- stream_schedule, stream_unschedule and the view stream_scheduled.
\ir setup.psql

-- "stream:key", or "stream:" without a key.
CREATE FUNCTION pending() RETURNS text
RETURN (SELECT coalesce(string_agg(concat(stream, ':', key), ' ' ORDER BY stream, due_at, scheduled_at), '') FROM stream_scheduled);

CREATE FUNCTION later() RETURNS timestamptz RETURN now() + interval '1 hour';

-- Returns once the writer has appended everything that is due by now.
CREATE PROCEDURE catch_up() LANGUAGE plpgsql AS $$
DECLARE
	head bigint := (SELECT coalesce(max(last_seq), 0) FROM stream_info('sentinel'));
BEGIN
	PERFORM stream_schedule('sentinel', '', clock_timestamp());
	COMMIT;
	ASSERT EXISTS (SELECT FROM stream_read('sentinel', head, wait => '60 s'));
END $$;

-- Storing
SELECT stream_schedule('order/1', 'timeout', '2999-01-01 12:00+00', key => 'unpaid') \gset
SELECT results_eq($$SELECT stream, key, due_at, scheduled_at BETWEEN now() - interval '10 min' AND clock_timestamp() FROM stream_scheduled$$,
	$$VALUES ('order/1', 'unpaid', timestamptz '2999-01-01 12:00+00', true)$$, 'the view shows the entry');
SELECT columns_are('public', 'stream_scheduled', '{stream,key,due_at,scheduled_at}'::name[]);
SELECT is((SELECT last_seq FROM stream_info('order/1')), 0::bigint, 'the stream is created at once, and empty');
CALL catch_up();
SELECT is(entries('order/1'), '', 'nothing is appended before its time');

SELECT stream_set_defaults('brief/', max_entries => 7), stream_schedule('brief/1', 'x', later(), 'k') \gset
SELECT is((SELECT max_entries FROM stream_info('brief/1')), 7::bigint, 'a new stream gets the settings of its prefix');
SELECT results_eq($$SELECT stream, key FROM stream_get_scheduled('brief/1')$$, $$VALUES ('brief/1', 'k')$$, 'one stream can be looked up');
SELECT is_empty($$SELECT stream_get_scheduled('absent')$$);
SELECT stream_delete('brief/1'), stream_delete('order/1') \gset
SELECT is(pending(), '', 'deleting a stream drops what is scheduled');

BEGIN;
SELECT stream_schedule('undone', 'x', now()) \gset
ROLLBACK;
BEGIN;
SELECT stream_schedule('partly', 'kept', now()) \gset
SAVEPOINT s;
SELECT stream_schedule('partly', 'undone', now()) \gset
ROLLBACK TO s;
COMMIT;
CALL catch_up();
SELECT is_empty($$SELECT stream_info('undone')$$, 'a rollback leaves nothing');
SELECT is(entries('partly'), '1:kept', 'and so does that of a savepoint');

-- Appending
SELECT stream_schedule('types', 'żółć', now()), stream_schedule('types', '{"b": 1,"a":2}'::json, now()),
	stream_schedule('types', '{"b": 1,"a":2}'::jsonb, now()), stream_schedule('types', '\x00ff'::bytea, now()),
	stream_schedule('types', '', now()) \gset
CALL catch_up();
SELECT is(entries('types'), '1:żółć 2:{"b": 1,"a":2} 3:{"a": 2, "b": 1} 4:\x00ff 5:',
	'data is as in stream_append, and equal times go in the order of the calls');
SELECT is(pending(), '', 'an appended entry is no longer scheduled');

CREATE TABLE large AS SELECT n, repeat('compressible', 50000) AS data FROM (VALUES (1)) v (n)
UNION ALL SELECT 2, string_agg(md5(i::text), '') FROM generate_series(1, 20000) i;
SELECT count(stream_schedule('large', data, now() - (3 - n) * interval '1 s')) FROM large \gset
CALL catch_up();
SELECT results_eq($$SELECT md5(data) FROM stream_read('large')$$, 'SELECT md5(data) FROM large ORDER BY n', 'large payloads arrive whole');

SELECT stream_append('mixed', 'first') \gset
SELECT clock_timestamp() + interval '60 ms' AS due \gset
SELECT stream_schedule('mixed', 'c', :'due'), stream_schedule('mixed', 'a', '1999-01-01'), stream_schedule('mixed', 'b', '2000-01-01') \gset
CALL catch_up();
CALL stream_wait('{mixed}', '{3}', '60 s') \gset
SELECT is(entries('mixed'), '1:first 2:a 3:b 4:c', 'entries go in the order of due_at, and a time in the past is due at once');
SELECT ok(created_at >= :'due', 'not before its time') FROM stream_read('mixed', 3);
SELECT ok(created_at > '2001-01-01', 'created_at is the time of the append') FROM stream_read('mixed', 1, 1);

SELECT count(stream_schedule('bulk/' || n % 3, n::text, now() - (n / 1200) * interval '1 s')) FROM generate_series(0, 3599) n \gset
CALL catch_up();
SELECT results_eq($$SELECT data FROM stream_read('bulk/1', max_entries => 5000)$$,
	'SELECT n::text AS data FROM generate_series(1, 3599, 3) n ORDER BY n / 1200 DESC, n', 'the order holds over many batches');

SELECT stream_create_group('crew', 'job/'), stream_schedule('job/1', 'work', now()) \gset
CALL catch_up();
SELECT is(returned($$stream_claim('crew')$$), '1:work', 'a group gets it like any other entry');

-- Scheduling leaves the tail cache right for the next append.
SELECT stream_create('cached') \gset
SELECT stream_schedule('cached', 'x', later(), 'k'), stream_schedule('cached', 'x', later(), 'k') \gset
SELECT is(stream_append('cached', 'a'), 1::bigint, 'of an empty stream');
BEGIN;
SELECT stream_append('cached', 'undone'), stream_schedule('cached', 'x', later(), 'k'), stream_schedule('cached', 'x', later(), 'k') \gset
ROLLBACK;
SELECT stream_schedule('cached', 'x', later(), 'k') \gset
SELECT is(stream_append('cached', 'b'), 2::bigint, 'after a rollback');
SELECT stream_delete('cached'), stream_create('cached', max_entries => 1) \gset
SELECT stream_schedule('cached', 'x', later(), 'k') \gset
BEGIN;
SELECT stream_append_batch('cached', '{a,b}') \gset
SELECT isnt_empty($$SELECT FROM stream_rechecks JOIN stream_info('cached') USING (stream_id)$$, 'and where retention must hear of the append');
ROLLBACK;
SELECT stream_delete('cached') \gset

-- Keys
SELECT stream_schedule('search', 'a', later(), 'typing'), stream_schedule('other', 'x', later(), 'typing') \gset
SELECT stream_schedule('search', 'ab', '2999-01-01', 'typing'), stream_schedule('search', 'y', later(), 'second') \gset
SELECT is(pending(), 'other:typing search:second search:typing', 'the same key replaces the entry, within its stream');
SELECT is((SELECT due_at FROM stream_scheduled WHERE stream = 'search' AND key = 'typing'), '2999-01-01', 'and postpones it');
SELECT stream_schedule('search', 'abc', now(), 'typing'), stream_schedule('search', '\x01'::bytea, now(), 'typing') \gset
CALL catch_up();
SELECT is(entries('search'), '1:\x01', 'only the last one is appended');
SELECT stream_schedule('search', 'again', now(), 'typing') \gset
CALL catch_up();
SELECT is(stream_append('search', 'retry', key => 'typing'), 3::bigint, 'the key is not a retry key');
SELECT stream_schedule('search', 'retry', now(), 'typing') \gset
CALL catch_up();
SELECT is(entries('search'), '1:\x01 2:again 3:retry 4:retry', 'in either direction');

SELECT is(stream_unschedule('search', 'typing'), false, 'too late to unschedule');
SELECT is(stream_unschedule('search', 'second'), true, 'in time');
SELECT is(stream_unschedule('search', 'second'), false, 'only once');
SELECT is(stream_unschedule('absent', 'k'), false, 'a missing stream has nothing scheduled');
SELECT is_empty($$SELECT stream_info('absent')$$, 'and is not created');
BEGIN;
SELECT stream_unschedule('other', 'typing') \gset
ROLLBACK;
SELECT is(pending(), 'other:typing', 'unscheduling is part of the transaction');
BEGIN;
SELECT stream_schedule('other', 'x', now(), 'own') \gset
SELECT is(stream_unschedule('other', 'own'), true, 'a transaction can unschedule its own entry');
COMMIT;
CALL catch_up();
SELECT is(entries('other'), '', 'which is then not appended');

-- Closing and deleting
BEGIN;
SELECT stream_close('other') \gset
ROLLBACK;
SELECT is(pending(), 'other:typing', 'a close that is rolled back drops nothing');
SELECT stream_schedule('other', 'x', now()), stream_close('other') \gset
CALL catch_up();
SELECT is(entries('other'), '1:[done]', 'closing drops what is scheduled');
SELECT is_empty($$SELECT FROM stream_scheduled_entries JOIN stream_info('other') USING (stream_id)$$, 'with its payloads');
SELECT raises($$stream_schedule('other', 'x', later())$$, 'ST001');
SELECT is(stream_unschedule('other', 'typing'), false);
SELECT stream_schedule('ended', 'x', later()) \gset
SELECT stream_close_autonomous('ended') \gset
SELECT is_empty($$SELECT FROM stream_scheduled_entries JOIN stream_info('ended') USING (stream_id)$$, 'an autonomous close drops it too');
SELECT stream_schedule('written', 'x', later()) \gset
SELECT count(*) FROM stream_write('{written}', counts => '{0}', closes => '{t}') \gset
SELECT is_empty($$SELECT FROM stream_scheduled_entries JOIN stream_info('written') USING (stream_id)$$, 'and so does one by stream_write');

SELECT stream_schedule('reused', 'old', now(), 'k'), stream_delete('reused'), stream_append('reused', 'new') \gset
SELECT is(stream_unschedule('reused', 'k'), false, 'a new stream of the same name inherits no key');
CALL catch_up();
SELECT is(entries('reused'), '1:new', 'and no entry');

SELECT stream_append('erased', 'a'), stream_schedule('erased', 'b', later(), 'k'), stream_erase('erased', 1) \gset
SELECT is(pending(), 'erased:k', 'erasing one entry leaves what is scheduled');
SELECT stream_erase('erased') \gset
SELECT is(pending(), '', 'erasing the stream drops it');
BEGIN;
SELECT stream_schedule('erased', 'secret', later()), stream_delete('erased'), stream_erase('erased') \gset
SELECT is_empty($$SELECT FROM stream_scheduled_entries WHERE data = 'secret'$$, 'also for a stream that is deleted and not yet swept');
COMMIT;

-- Bad arguments
SELECT raises($$stream_schedule(NULL, 'x', now())$$, '22004');
SELECT raises($$stream_schedule('s', NULL, now())$$, '22004');
SELECT raises($$stream_schedule('s', 'x', NULL)$$, '22004');
SELECT raises($$stream_schedule('', 'x', now())$$, '22023');
SELECT raises($$stream_schedule('s', 'x', now(), '')$$, '22023');
SELECT raises($$stream_schedule('s', 'x', now(), repeat('k', 256))$$, '22023');
SELECT raises($$stream_schedule('s', 'x', 'infinity')$$, '22023');
SELECT raises($$stream_schedule('s', 'x', '-infinity')$$, '22023');
SELECT raises($$stream_unschedule(NULL, 'k')$$, '22004');
SELECT raises($$stream_unschedule('s', NULL)$$, '22004');
SELECT raises($$stream_unschedule('s', '')$$, '22023');
SET streams.max_entry_size = '1kB';
SELECT raises($$stream_schedule('s', repeat('x', 1025), now())$$, '54000', 'the size is checked at the call');
RESET streams.max_entry_size;
BEGIN READ ONLY;
SELECT raises($$stream_schedule('s', 'x', now())$$, '25006');
SELECT raises($$stream_unschedule('s', 'k')$$, '25006');
COMMIT;
SELECT is_empty($$SELECT stream_info('s')$$, 'a refused call leaves no stream');
SELECT stream_create('far', ttl => '999 years'), stream_schedule('far', 'x', '294276-12-31 23:59+00', 'k'),
	stream_schedule('far', 'old', '4713-01-01 BC') \gset
CALL catch_up();
SELECT is(entries('far'), '1:old', 'the extremes of time are accepted');
SELECT stream_delete('far') \gset

-- Access
DROP ROLE IF EXISTS planner, watcher;
CREATE ROLE planner;
CREATE ROLE watcher IN ROLE pg_monitor;
SELECT stream_schedule('mine/1', 'x', later(), 'k'), stream_schedule('theirs/1', 'x', later(), 'k') \gset
SELECT count(stream_grant('planner', privilege, 'theirs/')) FROM unnest('{consume,manage}'::text[]) privilege \gset
SELECT stream_grant('planner', 'append', 'mine/') \gset
SET ROLE planner;
SELECT raises($$stream_schedule('theirs/1', 'x', now())$$, '42501');
SELECT raises($$stream_unschedule('theirs/1', 'k')$$, '42501');
SELECT raises($$stream_unschedule('theirs/absent', 'k')$$, '42501', 'the same for a missing stream');
SELECT raises('stream_scheduled_entries', '42501');
SELECT is(pending(), '', 'the view needs read');
SELECT is_empty($$SELECT stream_get_scheduled('theirs/1')$$);
SELECT is(stream_unschedule('mine/1', 'k'), true, 'append is enough to unschedule');
SELECT succeeds($$stream_schedule('mine/2', 'x', later(), 'k')$$, 'and to schedule');
RESET ROLE;
SELECT stream_grant('planner', 'read', 'mine/') \gset
SET ROLE planner;
SELECT is(pending(), 'mine/2:k', 'the view shows what the caller may read');
SET ROLE watcher;
SELECT is(pending(), '', 'which pg_monitor is not');
RESET ROLE;

-- What is due and not committed stays overdue for as long as we look.
BEGIN;
SELECT is((SELECT o::text FROM stream_scheduled_overdue o), '(0,)', 'nothing is overdue');
SELECT stream_schedule('hidden', 'x', '2000-01-01') \gset
SET LOCAL ROLE planner;
SELECT stream_schedule('mine/3', 'checked at the call', now()) \gset
SELECT is((SELECT overdue_entries FROM stream_scheduled_overdue), 1::bigint, 'a role counts only its own overdue entries');
SET LOCAL ROLE watcher;
SELECT results_eq($$SELECT overdue_entries, oldest_overdue_age BETWEEN '0' AND '10 min' FROM stream_scheduled_overdue$$,
	'VALUES (2::bigint, true)', 'pg_monitor counts all, each as overdue since it was scheduled');
RESET ROLE;
DROP ROLE planner, watcher;
COMMIT;
CALL catch_up();
SELECT is(entries('mine/3'), '1:checked at the call', 'an entry outlives the grant and the role');

-- Plain SQL
SELECT throws_ok($$UPDATE stream_scheduled_entries SET due_at = now()$$, '55000', NULL, 'SQL cannot move an entry');
SELECT lives_ok($$UPDATE stream_scheduled_entries SET data = '' WHERE data IS NOT NULL$$, 'but it can empty one');
INSERT INTO stream_scheduled_entries
SELECT stream_id, '-infinity', '-infinity', NULL, 'loaded' FROM stream_info('mine/2');
SELECT is(returned($$stream_read('mine/2', wait => '60 s')$$), '1:loaded', 'a row that SQL inserts is appended');
INSERT INTO stream_scheduled_entries VALUES (1000000, later(), now(), NULL, 'orphan');
SELECT stream_create('newest') \gset
SELECT cmp_ok(stream_id, '>', 1000000::bigint, 'a new stream inherits no row') FROM stream_info('newest');

SELECT finish();

-- stream_reset_group.
\ir groups.psql

-- Some checks wait for a sweep.
ALTER SYSTEM SET streams.maintenance_interval = '50ms';
SELECT pg_reload_conf() \gset

CREATE FUNCTION sorted(taken text) RETURNS text
RETURN (SELECT coalesce(string_agg(entry, ' ' ORDER BY entry), '') FROM string_to_table(translate(taken, '|', ' '), ' ') entry);

SELECT stream_create_group('g', 'o/', max_attempts => 3, dead_letters => 'dead'), stream_create_group('other', 'o/') \gset
CALL fill('o/a', 2);
CALL fill('o/old', 1);
SELECT stream_append('o/a', 'x'), stream_append('o/b', 'x') \gset
SELECT created_at AS middle FROM stream_read('o/a', 2) \gset
SELECT drain('g'), drain('other') \gset

SELECT stream_reset_group('g', '-infinity') \gset
SELECT is(figures('g') || wait_until_ready('g', '0'), '3/0/0/0 5 0true', 'after a reset to -infinity all is to do');
SELECT is(sorted(drain('g')), 'o/a:1 o/a:2 o/a:3 o/b:1 o/old:1', 'and comes again');
SELECT is(take('other'), '', 'to no other group');
SELECT results_eq($$SELECT prefix, max_attempts, dead_letters FROM stream_groups WHERE group_name = 'g'$$,
	$$VALUES ('o/', 3::bigint, 'dead')$$, 'the settings stay');

SELECT stream_reset_group('g', :'middle') \gset
SELECT is(standing('g', 'o/a') || ', ' || standing('g', 'o/old'), 'ready 2+1, idle 1+0', 'a position is just before the first entry from the moment on');
SELECT is(sorted(drain('g')), 'o/a:3 o/b:1', 'which is where the work starts');
SELECT stream_reset_group('g', :'middle'::timestamptz + '1 microsecond') \gset
SELECT is(drain('g'), 'o/b:1', 'to the microsecond');

SELECT stream_append('o/a', 'x'), stream_append('o/new', 'x') \gset
SELECT stream_reset_group('g', now()) \gset
SELECT is(take('g') || figures('g'), '0/0/0/0 0 0', 'now() skips the backlog, which is not missed');
SELECT is(stream_append('o/a', 'x') || drain('g'), '5o/a:5', 'and what follows comes');
SELECT stream_reset_group('g', moment), stream_append('o/b', 'x') FROM CAST('infinity' AS timestamptz) moment \gset
SELECT is(drain('g'), 'o/b:2', 'a moment in the future skips nothing that is appended later');

SELECT stream_trim('o/a', 5), stream_delete('o/b'), stream_delete('o/old'), stream_delete('o/new'), stream_reset_group('g', '-infinity') \gset
SELECT is(drain('g') || ' ' || figures('g'), 'o/a:5 0/0/0/0 0 0', 'only what is kept comes, and the rest is not missed');
SELECT stream_append('o/a', 'x'), stream_trim('o/a', 7), take('g'), stream_reset_group('g', now()) \gset
SELECT is(figures('g'), '0/0/0/0 0 1', 'what was missed before stays counted');

SELECT stream_append('o/a', 'x') \gset
BEGIN;
SELECT stream_reset_group('g', now()) \gset
SELECT take('g') AS inside \gset
ROLLBACK;
SELECT is(:'inside' || '|' || drain('g'), '|o/a:7', 'a reset holds within its transaction, and is rolled back with it');

-- Claims and attempts.
SELECT clock_timestamp() AS moment, stream_configure_group('g', dead_letters => '') \gset
SELECT count(stream_append('o/' || s, 'x')) FROM unnest('{parked,retrying,suspect,working}'::text[]) s \gset
SELECT take('g', 3), stream_fail(c(), 'o/parked', 1, give_up => true), stream_fail(c(), 'o/retrying', 1, 'no', '1 h') \gset
CALL expire();
SELECT is(take('g') || ' ' || take('g'), 'o/working:1 o/suspect:1?', 'streams are in every state');
SELECT stream_reset_group('g', :'moment') \gset
SELECT raises(call, 'ST006') FROM unnest(ARRAY['stream_ack(c())', $$stream_fail(c(), 'o/suspect', 1)$$, 'stream_release(c())', $$stream_extend(c(), '1 h')$$]) call;
SELECT is(sorted(drain('g')), 'o/parked:1 o/retrying:1 o/suspect:1 o/working:1', 'a reset ends all claims and clears all attempts');

-- What a reset keeps.
SELECT stream_configure_group('g', dead_letters => 'dead') \gset
SELECT count(stream_append('o/r' || i, 'x')) FROM generate_series(1, 4) i \gset
CALL bury('g');
SELECT stream_redrive('g', '{1,2,3}'), take('g'), stream_fail(c(), 'o/r1', 1, retry_in => '1 h'), take('g') AS taken, stream_pause_group('g', '1 h') \gset
CREATE TABLE pause AS TABLE stream_paused_groups;
SELECT stream_reset_group('g', 'infinity'), stream_reset_group('g', 'infinity') AS twice \gset
SELECT results_eq('TABLE stream_paused_groups', 'TABLE pause', 'a pause is kept');
SELECT is(take('g'), '', 'and holds');
SELECT raises('stream_ack(c())', 'ST006', 'a redrive''s claim ends too');
SELECT ok(eventually('NOT EXISTS (SELECT FROM stream_group_catalog WHERE name IS NULL)'), 'the old rows are swept');
SELECT is((SELECT count(*) FROM stream_group_failures) + (SELECT count(*) FROM stream_group_claims), 0::bigint, 'all of them');
SELECT stream_resume_group('g') \gset
SELECT is(sorted(drain('g')), 'o/r1:1 o/r2:1 o/r3:1', 'pending redrives are kept, without their attempts');
SELECT is(stream_redrive('g') || drain('g') || ' ' || figures('g'), '1o/r4:1 0/0/0/0 0 1', 'and so are the letters, and the count of what was missed');

-- More streams than one step of the backfill.
SELECT stream_create_group('wide', 'w/') \gset
SELECT count(*) FROM stream_append_many(ARRAY(SELECT 'w/' || i FROM generate_series(1, 2500) i), array_fill('x'::text, '{2500}')) \gset
SELECT drain('wide'), stream_reset_group('wide', '-infinity') \gset
SELECT is((SELECT count(*) || ' ' || count(DISTINCT e) FROM string_to_table(sorted(drain('wide')), ' ') e), '2500 2500', 'every stream of many comes once');

SELECT raises($$stream_reset_group('none', now())$$, '42704');
SELECT raises(call, '22004') FROM unnest(ARRAY['stream_reset_group(NULL, now())', $$stream_reset_group('g', NULL)$$]) call;

ALTER SYSTEM RESET streams.maintenance_interval;
SELECT pg_reload_conf() \gset
SELECT * FROM finish();

-- Feed consumers, in one session, and who may use feeds.
\ir setup.psql
\ir feeds.psql

CREATE FUNCTION claimed(consumer text, prefix text) RETURNS text
RETURN fed(format('stream_claim_feed(%L, %L)', consumer, prefix));
CREATE FUNCTION checkpoints() RETURNS text
RETURN (SELECT coalesce(string_agg(consumer || '@' || prefix, ' ' ORDER BY prefix, consumer), '') FROM stream_feed_consumers);

SELECT raises($$stream_claim_feed('c', 'o/')$$, '42704');
SELECT raises($$stream_seek_feed('c', 'o/', NULL)$$, '42704');
SELECT is(stream_drop_feed_consumer('c', 'o/'), false, 'without a feed there is no consumer');
SELECT stream_append_batch('o/1/a', '{trimmed,A}'), stream_trim('o/1/a', 2), stream_create_feed('o/') \gset
SELECT stream_append('o/2/a', 'B') \gset
SELECT stream_append('o/1/a', 'C') \gset

-- Claiming and seeking
SELECT is(ready('{o/,o/3/}', consumer => 'c'), '{o/}', 'a wait for a new consumer is ready where there are rows');
SELECT is(checkpoints(), '', 'and does not create it');
SELECT is(claimed('c', 'o/'), 'o/1/a=2:A o/2/a=1:B o/1/a=3:C', 'a new consumer starts at the oldest entry kept');
SELECT is(claimed('c', 'o/'), 'o/1/a=2:A o/2/a=1:B o/1/a=3:C', 'a claim does not move the checkpoint');
SELECT is(fed($$stream_claim_feed('c', 'o/', 1)$$), 'o/1/a=2:A', 'max_entries');
SELECT results_eq($$SELECT * FROM stream_claim_feed('c', 'o/')$$, $$SELECT * FROM stream_read_feed('o/')$$, 'the rows are those of a read');
SELECT stream_seek_feed('c', 'o/', max(feed_seq)) FROM (SELECT * FROM stream_claim_feed('c', 'o/') LIMIT 1) taken \gset
SELECT is(claimed('c', 'o/'), 'o/2/a=1:B o/1/a=3:C', 'a LIMIT over a claim loses no row');
BEGIN;
SELECT stream_seek_feed('c', 'o/', max(feed_seq)) FROM stream_claim_feed('c', 'o/') \gset
SELECT is(claimed('c', 'o/'), '', 'a transaction sees its own seek');
ROLLBACK;
SELECT is(claimed('c', 'o/'), 'o/2/a=1:B o/1/a=3:C', 'which a rollback undoes');
SELECT is(claimed('c', 'o/1/'), 'o/1/a=2:A o/1/a=3:C', 'a consumer is a name and a prefix');
SELECT stream_seek_feed('d', 'o/', stream_feed_head('o/')) \gset
SELECT is(checkpoints(), 'c@o/ d@o/ c@o/1/', 'a seek creates a consumer');
SELECT is(ready('{o/}', consumer => 'd'), '{}', 'a wait goes by the checkpoint');
SELECT results_eq($$SELECT checkpoint, lag_time FROM stream_feed_consumers WHERE consumer = 'd'$$,
	$$VALUES (stream_feed_head('o/'), '0'::interval)$$, 'a consumer that has caught up has no lag');
SELECT cmp_ok((SELECT lag_time FROM stream_feed_consumers WHERE consumer = 'c' AND prefix = 'o/'), '>=',
	(SELECT now() - created_at FROM stream_read('o/2/a')), 'the lag of another is the age of its next entry');
SELECT stream_seek_feed('d', 'o/', NULL) \gset
SELECT is(claimed('d', 'o/'), 'o/1/a=2:A o/2/a=1:B o/1/a=3:C', 'NULL is the oldest entry kept');
SELECT is(stream_drop_feed_consumer('d', 'o/'), true, 'a consumer is dropped');
SELECT is(stream_drop_feed_consumer('d', 'o/'), false, 'once');
SELECT is(stream_drop_feed_consumer('c', 'o/2/'), false, 'and only with its own prefix');
SELECT raises($$stream_seek_feed('c', 'o/', 9007199254740991)$$, 'ST004');
SELECT raises($$stream_seek_feed('c', 'o/', -1)$$, '22023');
SELECT raises($$stream_claim_feed('c', 'o/', 0)$$, '22023');
SELECT raises($$stream_claim_feed('', 'o/')$$, '22023');
SELECT raises(call, '22004') FROM unnest(ARRAY[$$stream_claim_feed(NULL, 'o/')$$, $$stream_claim_feed('c', NULL)$$,
	$$stream_seek_feed(NULL, 'o/', 0)$$, $$stream_drop_feed_consumer('c', NULL)$$]) call;
BEGIN READ ONLY;
SELECT raises($$stream_claim_feed('c', 'o/')$$, '25006');
SELECT raises($$stream_create_feed('p/')$$, '25006');
SELECT is(feed('o/2/'), 'o/2/a=1:B', 'a read-only transaction can read');
COMMIT;

-- stream_trim_finished and stream_usage
SELECT is(stream_trim_finished('o/1/a'), 0::bigint, 'stream_trim_finished waits for the consumer of a part');
SELECT stream_seek_feed('c', 'o/1/', stream_feed_head('o/')) \gset
SELECT is(stream_trim_finished('o/1/a'), 1::bigint, 'and for that of the whole feed');
SELECT is(entries('o/1/a'), '3:C', 'whose entries stay');
SELECT stream_configure('o/1/a', ttl => '1 day'), stream_seek_feed('other', 'o/1/b', NULL), stream_seek_feed('odd', 'o/1', NULL) \gset
SELECT is((SELECT held_by FROM stream_usage('o/1/a')), '{c,odd}', 'stream_usage names the consumers that a ttl waits for');
SELECT stream_drop_feed_consumer('odd', 'o/1'), stream_seek_feed('c', 'o/', stream_feed_head('o/')) \gset
SELECT is((SELECT held_by FROM stream_usage('o/1/a')), '{}', 'and none once they have passed it');
SELECT is(stream_trim_finished('o/1/a'), 1::bigint, 'a consumer of another prefix holds nothing back');
SELECT is(claimed('new', 'o/1/'), 'o/1/a=2:(removed) o/1/a=3:(removed)', 'a consumer learns of what it missed');

-- Far behind, a stream's link is found by its time, or else by a scan.
SELECT stream_append('o/early', 'x'), stream_seek_feed('c', 'o/', stream_feed_head('o/')) \gset
SELECT stream_seek_feed('c', 'o/', stream_feed_head('o/')) \gset
CALL fill('o/filler', 3000);
SELECT stream_append('o/late', 'x') \gset
SELECT stream_configure('o/early', ttl => '1 day'), stream_configure('o/late', ttl => '1 day') \gset
CREATE VIEW held AS SELECT string_agg(stream, ' ') FROM stream_usage('o/') WHERE stream IN ('o/early', 'o/late') AND held_by = '{c}';
SELECT is((TABLE held), 'o/late', 'behind a backlog, only the stream with a later link is held');
UPDATE stream_entries SET created_at = created_at + CASE WHEN stream_id = (SELECT stream_id FROM stream_info('o/early')) THEN '1 hour' ELSE '-1 hour' END::interval
WHERE data = 'x';
SELECT is((TABLE held), 'o/late', 'also if the entries'' times are wrong');
SELECT is(stream_trim_finished('o/early') || ' ' || stream_trim_finished('o/late'), '1 0', 'stream_trim_finished agrees');
SELECT stream_seek_feed('c', 'o/', number_of('o/filler', 1700)) \gset
SELECT is(stream_trim_finished('o/filler'), 1700::bigint, 'also in the middle of a batch');

-- Dropping the feed
SELECT stream_feed_head('o/') AS head \gset
SELECT stream_drop_feed('o/') \gset
SELECT is(checkpoints(), '', 'the consumers go with their feed');
SELECT stream_create_feed('o/') \gset
SELECT is(checkpoints(), '', 'and do not come back');
SELECT raises(format($$stream_seek_feed('c', 'o/', %s)$$, :head), 'ST003', 'a seek to a cursor of the dropped feed');

-- Access
DROP ROLE IF EXISTS regress_feed_user, regress_feed_monitor;
CREATE ROLE regress_feed_user;
CREATE ROLE regress_feed_monitor IN ROLE pg_monitor;
SELECT stream_create_feed('secret/'), stream_append('o/1/b', 'mine'), stream_seek_feed('theirs', 'o/', NULL) \gset
SELECT stream_grant('regress_feed_user', 'read', 'o/1/'), stream_grant('regress_feed_user', 'consume', 'o/2/'),
	stream_grant('regress_feed_user', 'manage', 'own/'), stream_grant('regress_feed_user', 'manage', 'o/3/') \gset
SET ROLE regress_feed_user;
SELECT is(fed($$stream_read_feed('o/1/')$$), 'o/1/b=1:mine', 'read over the prefix is enough, without any over the feed');
SELECT succeeds($$stream_feed_head('o/1/b')$$);
SELECT is(ready('{o/1/}'), '{o/1/}', 'also to wait');
SELECT is(claimed('mine', 'o/2/'), 'o/2/a=1:B', 'a consumer needs consume');
SELECT is(ready('{o/2/}', consumer => 'mine'), '{o/2/}', 'also to wait');
SELECT is(stream_create_feed('own/'), true, 'creating needs manage');
SELECT is(stream_drop_feed('own/'), true, 'and so does dropping');
SELECT is(stream_drop_feed('o/3/'), false, 'manage over a part drops nothing');
SELECT raises(call, '42501') FROM unnest(ARRAY[
	$$stream_read_feed('o/')$$, $$stream_read_feed('o/1')$$, $$stream_read_feed('o/2/')$$, $$stream_read_feeds('{o/1/,o/2/}')$$,
	$$stream_feed_head('o/')$$, $$ready('{o/2/}')$$, $$ready('{o/1/}', consumer => 'c')$$,
	$$stream_claim_feed('c', 'o/1/')$$, $$stream_seek_feed('c', 'o/1/', 0)$$, $$stream_drop_feed_consumer('theirs', 'o/')$$,
	$$stream_create_feed('o/1/')$$, $$stream_drop_feed('o/')$$,
	'stream_feed_catalog', 'stream_feed_links', 'stream_feed_checkpoints', 'stream_feed_last_seq']) call;
SELECT raises(format(call, prefix), '42501', 'no error tells whether there is a feed')
FROM unnest(ARRAY['stream_read_feed(%L)', 'stream_create_feed(%L)', 'stream_drop_feed(%L)']) call, unnest('{secret/,none/}'::text[]) prefix;
SELECT is_empty('TABLE stream_feeds', 'the view has no feed that is wider than the role''s grants');
SELECT is(checkpoints(), 'mine@o/2/', 'nor such a consumer');
SET ROLE regress_feed_monitor;
SELECT is((SELECT string_agg(prefix, ' ') FROM stream_feeds), 'o/ secret/', 'pg_monitor sees every feed');
SELECT is(checkpoints(), 'theirs@o/ mine@o/2/', 'and every consumer');
SELECT raises($$stream_read_feed('o/')$$, '42501', 'but no entry');
RESET ROLE;
DROP ROLE regress_feed_user, regress_feed_monitor;

SELECT * FROM finish();

-- stream_redrive, and what becomes of a redriven entry.
\ir groups.psql

-- Some checks wait for a sweep.
ALTER SYSTEM SET streams.maintenance_interval = '50ms';
SELECT pg_reload_conf() \gset

-- Makes a letter of a new entry, and redrives it.
CREATE PROCEDURE redriven(name text) LANGUAGE sql AS $$
	SELECT stream_append(name, 'x');
	SELECT stream_fail(claim, stream, seq, give_up => true) FROM stream_claim('g', 1);
	SELECT stream_redrive('g', ARRAY[stream_head('dead')]);
$$;

SELECT stream_create_group('g', 'o/', max_attempts => 2, dead_letters => 'dead'), stream_create_group('other', 'o/') \gset
SELECT is(stream_redrive('g') + stream_redrive('other') + stream_redrive('g', '{1}'), 0::bigint, 'without letters there is nothing to redrive');

-- Every kind of entry comes back as it was.
SELECT stream_append('o/kinds', E'"é\\\n\x01", "error": '), stream_append('o/kinds', '\x00ff'::bytea), stream_append('o/kinds', ''),
	stream_append('o/kinds', (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 2000) i)), stream_close('o/kinds', 'failed') \gset
CREATE TABLE original AS SELECT * FROM stream_read('o/kinds');
CREATE TABLE again AS SELECT * FROM stream_claim('g') WITH NO DATA;
CALL bury('g');
SELECT drain('other') \gset
SELECT is(stream_redrive('g'), 5::bigint, 'all letters are redriven');
SELECT is(stream_redrive('g') + stream_redrive('g', '{1,2}'), 0::bigint, 'once');
SELECT is(standing('g', 'o/kinds'), 'ready 5+5', 'they count as lag');
SELECT is(wait_until_ready('g', '0'), true, 'and waiters find them');
SELECT is(take('other') || wait_until_ready('other', '0') || stream_head('o/kinds') || stream_head('dead'), 'false55', 'no other group or reader does');
DO $$
BEGIN
	FOR i IN 1 .. 5 LOOP
		INSERT INTO again SELECT * FROM stream_claim('g');
		ASSERT stream_ack((SELECT claim FROM again ORDER BY seq DESC LIMIT 1)) = 1;
	END LOOP;
END $$;
SELECT results_eq('SELECT stream, seq, data, bytes, end_status, created_at, stream_id FROM again', 'TABLE original', 'each is the entry that it was');
SELECT is((SELECT count(DISTINCT claim) FROM again WHERE attempt = 1 AND NOT suspect), 5::bigint, 'alone in its claim, at its first attempt');
SELECT is(standing('g', 'o/kinds') || take('g') || wait_until_ready('g', '0'), 'idle 5+0false', 'and then the group is done');
SELECT is(stream_redrive('g'), 0::bigint, 'a letter that has been handled is not redriven again');

-- Choosing letters.
CALL fill('o/a', 3);
CALL bury('g');
SELECT stream_append('dead', data) AS forged FROM stream_read('dead', 5, 1) \gset
SELECT is(stream_redrive('g', ARRAY[:forged, 999]) + stream_redrive('g', '{}'), 0::bigint, 'JSON that someone appended is no letter');
SELECT is(stream_redrive('g', '{8,6,8}'), 2::bigint, 'letters are chosen by their seqs');
SELECT is(drain('g'), 'o/a:1|o/a:3', 'and come in the order of their stream');
SELECT stream_configure_group('other', 1, 'dead') \gset
CALL bury('other');
BEGIN;
SELECT stream_redrive('g') AS inside \gset
ROLLBACK;
SELECT is(:'inside' || take('g'), '1', 'a redrive is rolled back with its transaction');
SELECT is(stream_redrive('g', '{10,11,12}'), 0::bigint, 'another group''s letters in the same stream are not ours');
SELECT is(stream_redrive('g') || drain('g'), '1o/a:2', 'with or without seqs');
SELECT stream_drop_group('other') \gset

-- The claim holds the stream, and moves no position.
SELECT stream_append('o/a', 'x') \gset
CALL bury('g');
SELECT stream_append_batch('o/a', '{x,y}'), take('g', 1), c() AS first, stream_redrive('g') \gset
SELECT is(take('g') || wait_until_ready('g', '0'), 'false', 'a redrive does not come while its stream is in another claim');
SELECT is(stream_ack(:'first') || take('g'), '1o/a:4', 'but right after it');
SELECT is(take('g') || standing('g', 'o/a'), 'working 5+2', 'its claim holds the stream');
SELECT raises(format($$stream_ack(c(), 'o/a', %s)$$, seq), '22023') FROM unnest('{3,6}'::int[]) seq;
SELECT raises($$stream_fail(c(), 'o/a', 6)$$, '22023');
SELECT is(stream_ack(c(), 'o/a', 4) || standing('g', 'o/a'), '1ready 5+1', 'and moves no position');
SELECT raises($$stream_ack(c(), 'o/a')$$, 'ST006', 'it is acknowledged once');
SELECT is(stream_ack(c()) || drain('g'), '0o/a:6', 'the stream goes on');

SELECT stream_append('o/a', 'x') \gset
CALL bury('g');
SELECT stream_append('o/a', 'x'), take('g'), stream_fail(c(), 'o/a', 8, 'later', '1 h'), stream_redrive('g') \gset
SELECT is(drain('g') || ' ' || standing('g', 'o/a'), 'o/a:7 retrying 7+1 1 later', 'a stream that is retrying gets its redrive, and stays so');
SELECT stream_retry_group('g'), drain('g'), stream_append('o/a', 'x') \gset
CALL bury('g');
SELECT stream_configure_group('g', dead_letters => ''), stream_append('o/a', 'x'), take('g'), stream_fail(c(), 'o/a', 10, give_up => true) \gset
SELECT is(stream_redrive('g') || take('g'), '1o/a:9', 'letters in a former stream for them are redriven too');
SELECT is(stream_release(c()) || standing('g', 'o/a'), '1parked 9+2 1', 'a parked stream stays parked');
SELECT is(take('g') || stream_retry_group('g') || take('g'), 'o/a:91', 'a retry leaves it in the redrive''s claim');
SELECT is(stream_ack(c()) || drain('g'), '1o/a:10', 'and takes effect after that');
SELECT stream_configure_group('g', dead_letters => 'dead') \gset

-- Streams that are trimmed or gone.
CALL fill('o/trimmed', 1);
CALL fill('o/gone', 2);
CALL bury('g');
SELECT stream_id AS gone_id, stream_trim('o/trimmed', 2), stream_delete('o/gone') FROM stream_info('o/gone') \gset
SELECT ok(eventually(format('NOT EXISTS (SELECT FROM stream_catalog WHERE id = %s)', :gone_id)), 'a stream is swept');
SELECT is(stream_redrive('g'), 3::bigint, 'its letters are redriven');
SELECT results_eq($$SELECT stream, state, lag FROM stream_lag('g') ORDER BY 1$$,
	$$VALUES ('o/gone', 'ready', 2::bigint), ('o/trimmed', 'ready', 1)$$, 'and show under its name');
SELECT stream_delete('dead') \gset
SELECT is(take('g') || stream_ack(c()), 'o/trimmed:11', 'a trimmed entry comes, even when the letters have been deleted since');
SELECT is(take('g') || take('g'), 'o/gone:1', 'those of a deleted stream come one after the other');
SELECT is(stream_ack(c()) || drain('g'), '1o/gone:2', 'all of them');
SELECT is((SELECT count(*) FROM stream_group_positions WHERE stream_id = :gone_id) +
	(SELECT count(*) FROM stream_group_markers WHERE stream_id = :gone_id), 0::bigint, 'and leave no rows');
SELECT ok(eventually('NOT EXISTS (SELECT FROM stream_group_letters)'), 'nor do the deleted letters');

CALL fill('o/b', 2);
CALL bury('g');
SELECT stream_trim('dead', 2) \gset
SELECT is((SELECT count(*) FROM stream_group_letters WHERE letter_seq > 0), 1::bigint, 'a trimmed letter loses its record');
SELECT is(stream_redrive('g') || drain('g'), '1o/b:2', 'and is not redriven');
SELECT stream_append('o/b', 'x'), take('g'), stream_trim('o/b', 4), stream_fail(c(), 'o/b', 3, 'kept', give_up => true) \gset
SELECT is(stream_redrive('g') || (SELECT data::json ->> 'error' FROM stream_read_last('dead', 1)), '0kept', 'nor is a letter without a payload');

-- Failing again.
CALL redriven('o/c');
SELECT is(take('g') || stream_fail(c(), 'o/c', 1, 'again', '1 h') || stream_release(c()), 'o/c:1false0', 'a redrive can fail');
SELECT is(take('g') || standing('g', 'o/c') || wait_until_ready('g', '0'), 'retrying 1+1 1 againfalse', 'and waits for its next attempt');
SELECT is(stream_append('o/c', 'x') || drain('g'), '2o/c:2', 'while its stream goes on');
SELECT is(stream_retry_group('g', 'o/b') || ' ' || stream_retry_group('g', 'o/c') || take('g'), '0 1o/c:1', 'a retry clears its attempts');
SELECT stream_fail(c(), 'o/c', 1, retry_in => '20 ms') \gset
SELECT is(wait_until_ready('g') || take('g'), 'trueo/c:1#2', 'a waiter wakes for the next attempt');
SELECT is(stream_fail(c(), 'o/c', 1, 'still'), true, 'which can be its last');
SELECT is((SELECT data::jsonb - 'stream_id' FROM stream_read_last('dead', 1)),
	'{"group": "g", "stream": "o/c", "seq": 1, "attempts": 2, "error": "still", "data": "x"}', 'that makes a new letter');
SELECT is(take('g') || stream_redrive('g') || take('g'), '1o/c:1', 'which can be redriven in turn');
SELECT is(stream_release(c(), '1 h') || take('g') || standing('g', 'o/c'), '1retrying 2+1', 'a release puts it off, uncounted');
SELECT is(stream_retry_group('g') || take('g'), '1o/c:1', 'until a retry');

SELECT c() AS first \gset
CALL expire();
SELECT is(take('g'), 'o/c:1?', 'after an expiry it is suspect');
SELECT raises(format('stream_ack(%L)', :'first'), 'ST006', 'and the slow worker is too late');
CALL expire();
SELECT is(take('g') || standing('g', 'o/c'), 'retrying 2+1 1 the lease expired', 'the next expiry counts');

SELECT stream_retry_group('g'), take('g'), stream_seek_group('g', 'o/c', 2) \gset
SELECT raises('stream_ack(c())', 'ST006', 'a seek ends its claim');
SELECT is(take('g'), 'o/c:1', 'and it comes again');
SELECT stream_configure_group('g', dead_letters => ''), stream_fail(c(), 'o/c', 1, 'no', give_up => true) \gset
SELECT is(take('g') || standing('g', 'o/c') || wait_until_ready('g', '0'), 'parked 2+1 1 nofalse', 'without dead_letters it is parked');
SELECT is(stream_retry_group('g') || take('g'), '1o/c:1', 'until a retry');
SELECT stream_configure_group('g', dead_letters => 'closed'), stream_close('closed'), stream_fail(c(), 'o/c', 1, 'no', give_up => true) \gset
SELECT is(take('g') || standing('g', 'o/c'), 'retrying 2+1 1 could not write the dead letter: its stream is closed; the error was: no', 'its letter can be owed');
SELECT stream_delete('closed') \gset
SELECT wait_until_ready('g'), take('g') \gset
SELECT is((SELECT data::json ->> 'error' FROM stream_read('closed')) || standing('g', 'o/c'), 'noidle 2+0', 'and a later claim writes it');
SELECT stream_redrive('g'), drain('g'), stream_configure_group('g', dead_letters => 'dead') \gset

-- Beside other work.
SELECT count(stream_append('o/many/' || i, 'x')) FROM generate_series(1, 3) i \gset
CALL bury('g');
SELECT stream_redrive('g'), take('g') AS taken, stream_ack(c()), stream_append('o/x', 'x'), stream_append('o/y', 'x') \gset
SELECT matches(take('g', 1) || ' ' || take('g', 1) || ' ' || take('g', 1) || ' ' || take('g', 1),
	'^(o/[xy]:1 o/many/.:1 ?){2}$|^(o/many/.:1 o/[xy]:1 ?){2}$', 'redrives and other streams take turns');

CALL redriven('o/d');
SELECT stream_pause_group('g') \gset
SELECT is(take('g'), '', 'a pause holds redrives back');
SELECT stream_resume_group('g') \gset
SELECT is(drain('g'), 'o/d:1', 'and they come after it');

SELECT stream_append('o/e', chr(8364)) \gset
CALL bury('g');
SELECT stream_redrive('g') \gset
SET client_encoding = 'LATIN1';
SELECT * FROM stream_claim('g');
SET client_encoding = 'UTF8';
SELECT alike(standing('g', 'o/e'), 'retrying 1+1 1 %encoding%', 'a redrive that the claimer''s encoding cannot hold counts as failed');

-- The tables are changed by hand.
SELECT stream_reset_group('g', 'infinity') \gset
CALL redriven('o/f');
DELETE FROM stream_group_markers;
SELECT matches(drain('g'), 'o/f:1', 'a redrive outlasts the deletion of its item');
CALL redriven('o/f');
SELECT stream_drop_group('g'), stream_create_group('g', 'o/', false, 1, 'dead') \gset
SELECT is(stream_redrive('g') || take('g'), '0', 'a new group of the name has neither letters nor redrives');
SELECT ok(eventually($$NOT EXISTS (SELECT FROM stream_group_redrives UNION SELECT FROM stream_group_markers
	UNION SELECT FROM stream_group_letters WHERE letter_stream_id = 0)$$), 'those of a dropped group are swept');

SELECT raises($$stream_redrive('none')$$, '42704');
SELECT raises(call, '22004') FROM unnest(ARRAY['stream_redrive(NULL)', $$stream_redrive('g', '{1,NULL}')$$]) call;
SELECT raises(format($$stream_redrive('g', %L)$$, seqs), '22023') FROM unnest(ARRAY['{0}', '{{1},{2}}']) seqs;
SELECT raises($$stream_redrive('g', array_fill(1::bigint, '{1000001}'))$$, '54000');

ALTER SYSTEM RESET streams.maintenance_interval;
SELECT pg_reload_conf() \gset
SELECT * FROM finish();

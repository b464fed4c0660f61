-- stream_write, stream_describe, stream_renew, stream_expire and stream_delete_many.
\ir setup.psql

-- The answers of a call, as "seq", "seq again", "seq closed" or the SQLSTATE, with "@epoch.seq" for a producer.
CREATE FUNCTION written(arguments text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text;
BEGIN
	EXECUTE format($q$SELECT string_agg(concat_ws(' ', error, seq, CASE WHEN repeated THEN 'again' END,
		CASE WHEN closed THEN 'closed' END, '@' || epoch || '.' || producer_seq), ', ') FROM stream_write(%s)$q$, arguments)
	INTO result;
	RETURN result;
END $$;

CREATE FUNCTION errors(call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text;
BEGIN
	EXECUTE 'SELECT string_agg(coalesce(error, ''ok''), '' '') FROM ' || call INTO result;
	RETURN result;
END $$;

-- Creating and appending

SELECT is(written($$'{a}', '{x}'$$), 'ST004', 'a write without a content type creates nothing');
SELECT is(written($$'{a,a,b}', '{x,y,z}', '{2,1,0}', as_text => '{t,t,t}', content_types => '{text/plain,text/plain,a/b}'$$),
	'2, 42710, 0', 'one with a content type creates its stream, once');
SELECT is(entries('a'), '1:x 2:y', 'with its payloads');
SELECT results_eq($$SELECT content_type, head, closed, error FROM stream_describe('{a,b,c}')$$,
	$$VALUES ('text/plain', 2::bigint, false, NULL), ('a/b', 0, false, NULL), (NULL, NULL, NULL, 'ST004')$$, 'and is described');

SELECT is(written($$'{b,b,b,b}', ARRAY['é', '\xff', '\x00', 'plain', 'x']::bytea[], '{1,1,2,1}', as_text => '{t,t,t,f}'$$),
	'1, 2, 4, 5', 'a write''s payloads get consecutive numbers');
SELECT is(entries('b'), '1:é 2:\xff 3:\x00 4:\x706c61696e 5:\x78', 'what is not text is stored as bytes');

SET streams.max_entry_size = '1kB';
SELECT is(written($$'{a,a,a,a}', ARRAY['3', 'lost', repeat('x', 1025), 'lost', '4']::bytea[], '{1,2,1,1}',
	stream_ids => '{NULL,NULL,999,NULL}', as_text => '{t,t,t,t}'$$), '3, 54000, ST004, 4', 'a refusal is that write''s alone');
SELECT is(entries('a', 2), '3:3 4:4', 'and leaves none of its payloads');
SELECT is(written($$'{big}', ARRAY[repeat('x', 1025)]::bytea[], content_types => '{a/b}'$$), '54000', 'a refused creation');
SELECT is(errors($$stream_describe('{big}')$$), 'ST004', 'leaves no stream');
RESET streams.max_entry_size;

-- Producers

CREATE FUNCTION produce(epoch bigint, seq bigint, producer text DEFAULT 'p', closes boolean DEFAULT false) RETURNS text
RETURN written(format($$'{p}', ARRAY[%L]::bytea[], as_text => '{t}', producers => ARRAY[%L], epochs => '{%s}',
	producer_seqs => '{%s}', closes => '{%s}'$$, concat(producer, epoch, '.', seq), producer, epoch, seq, closes));

SELECT stream_create('p') \gset
SELECT is(produce(1, 1), 'ST008', 'a producer starts at 0');
SELECT is(produce(1, 0), '1 @1.0', 'its first write');
SELECT is(produce(1, 1), '2 @1.1', 'its next');
SELECT is(produce(1, 0), '2 again @1.1', 'a repeat is told how far the producer has got');
SELECT is(produce(1, 3), 'ST008 @1.1', 'a gap');
SELECT is(produce(1, 0, 'q'), '3 @1.0', 'another producer counts for itself');
SELECT is(produce(2, 1), 'ST008 @1.1', 'an epoch starts at 0');
SELECT is(produce(2, 0), '4 @2.0', 'a new epoch');
SELECT is(produce(1, 2), 'ST007 @2.0', 'fences the old one');
SELECT is(written($$'{p,p,p,p}', '{r0,r1,r1,r2}', as_text => '{t,t,t,t}', producers => '{r,r,r,r}', epochs => '{0,0,0,0}',
	producer_seqs => '{0,1,1,2}'$$), '5 @0.0, 6 @0.1, 6 again @0.1, 7 @0.2', 'a write sees those before it in the call');
BEGIN;
SELECT produce(2, 1) \gset
ROLLBACK;
SELECT is(entries('p'), '1:p1.0 2:p1.1 3:q1.0 4:p2.0 5:r0 6:r1 7:r2', 'each is stored once');
SELECT stream_trim('p', 100) \gset
SELECT is(produce(2, 0), '4 again @2.0', 'neither a trim nor a rollback changes a producer');
SELECT is(produce(2, 1, closes => true), '8 closed @2.1', 'a write can close');
SELECT is(produce(2, 1, closes => true), '8 again closed @2.1', 'and be repeated');
SELECT is(produce(2, 2), 'ST001 8 closed @2.1', 'but not followed');
SELECT is(produce(1, 0, 'q'), 'ST001 8 closed @1.0', 'nor can another producer repeat its own');
SELECT is(entries('p'), '8:p2.1 9:[done]', 'the end entry follows the payload');
SELECT results_eq($$SELECT trimmed_seq, head, closed FROM stream_describe('{p}')$$, $$VALUES (7::bigint, 8::bigint, true)$$,
	'and is not the head');
SELECT stream_delete('p'), stream_create('p') \gset
SELECT is(produce(0, 0), '1 @0.0', 'a later stream of the name knows no producer');

-- Order keys and closing

SELECT is(written($$'{a,a,a,a}', '{5,no,no,6}', as_text => '{t,t,t,t}', order_keys => '{2,2,10,a}'$$),
	'5, ST009, ST009, 6', 'order keys must rise, bytewise');
SELECT is(written($$'{a,a,a}', '{no,7,7}', producers => '{p,p,p}', epochs => '{0,0,0}', producer_seqs => '{0,0,0}',
	order_keys => '{B,b,b}'$$), 'ST009, 7 @0.0, 7 again @0.0', 'a low key stores no producer, and a repeat is not held to its key');
SELECT is(written($$'{a,a,a}', '{no}', '{0,0,1}', closes => '{t,t,t}'$$), '7 closed, 7 again closed, ST001 7 closed',
	'only a bare close can be repeated');

-- Bad input

SELECT is(written(arguments), expected, arguments) FROM (VALUES
	($$'{NULL}', '{x}'$$, '22004'),
	($$'{""}', '{x}'$$, '22023'),
	($$'{b}', counts => '{0}'$$, '22023'),
	($$'{b}', '{x}', stream_ids => '{0}'$$, '22023'),
	($$'{b}', '{x}', producers => '{p}'$$, '22023'),
	($$'{b}', '{x}', epochs => '{0}', producer_seqs => '{0}'$$, '22023'),
	($$'{b}', '{x}', producers => '{""}', epochs => '{0}', producer_seqs => '{0}'$$, '22023'),
	($$'{b}', '{x}', order_keys => ARRAY[repeat('x', 256)]::bytea[]$$, '22023'),
	($$'{b}', '{x}', ttls => '{1 s}'$$, '22023'),
	($$'{n}', '{x}', content_types => '{a/b}', ttls => '{0}'$$, '22023'),
	($$'{n}', '{x}', content_types => '{a/b}', stream_ids => '{1}'$$, '22023'),
	($$'{n}', '{x}', content_types => '{a/b}', producers => '{p}', epochs => '{0}', producer_seqs => '{1}'$$, '22023'),
	($$'{n}', '{x}', content_types => ARRAY[E'a\nb']$$, '22023')) cases(arguments, expected);
SELECT raises($$stream_write('{b}', '{x,y}')$$, '22023');
SELECT raises($$stream_write('{b}')$$, '22023');
SELECT raises($$stream_write('{b,b}', '{x}', '{-1,2}')$$, '22023');
SELECT raises($$stream_write('{b}', '{x}', closes => '{t,t}')$$, '22023');
SELECT raises($$stream_write('{b}', '{NULL}')$$, '22004');
SELECT is(errors($$stream_describe('{NULL,"",b,b,b}', '{1,1,0,NULL,NULL}', '{read,read,read,listen,bogus}')$$),
	'22004 22023 22023 22023 22023', 'bad elements');

-- Many streams in one call: runs of small appends, between writes that close, create, are large or are refused.

SELECT stream_create_feed('m/') \gset
CREATE TABLE mixed AS
SELECT n, 'm/' || n AS stream, repeat(n::text, CASE n WHEN 260 THEN 5000 ELSE 1 END) AS data, n BETWEEN 180 AND 220 AS closes,
	CASE n WHEN 250 THEN 'a/b' END AS type, CASE WHEN n % 7 = 0 THEN 0::bigint END AS zero
FROM generate_series(100, 299) n;
SELECT count(stream_create(stream)) FROM mixed WHERE n NOT IN (110, 250) \gset
SELECT results_eq($$SELECT w.seq, w.error FROM (
		SELECT array_agg(stream) streams, array_agg(data::bytea) payloads, array_agg(true) as_text, array_agg(closes) closes,
			array_agg(zero::text) producers, array_agg(zero) zeros, array_agg(type) types FROM mixed) a,
	stream_write(streams, payloads, NULL, NULL, as_text, closes, producers, zeros, zeros, NULL, types) w$$,
	$$SELECT CASE WHEN n <> 110 THEN 1::bigint END, CASE n WHEN 110 THEN 'ST004' END FROM mixed$$, 'each of 200 streams gets its answer');
SELECT bag_eq($$SELECT stream, seq, coalesce(data, end_status) FROM stream_read_feed('m/')$$,
	$$SELECT stream, 1::bigint, data FROM mixed WHERE n <> 110 UNION ALL SELECT stream, 2, 'done' FROM mixed WHERE closes$$,
	'and its entries, which the feed has linked');

-- Expiry

SELECT stream_set_defaults('e/', ttl => '1 day') \gset
SELECT written($$'{e/sliding,e/fixed,e/plain}', counts => '{0,0,0}', content_types => '{a/b,a/b,a/b}',
	ttls => '{1 hour,NULL,NULL}', deadlines => '{NULL,2999-01-01 0:00Z,NULL}'$$) \gset
SELECT results_eq($$SELECT ttl, sliding, deadline, expired FROM stream_describe('{e/sliding,e/fixed,e/plain}')$$,
	$$VALUES (interval '1 hour', true, NULL::timestamptz, false), (NULL, false, '2999-01-01 0:00Z', false), ('1 day', false, NULL, false)$$,
	'only a ttl of the write''s own slides, and a deadline replaces the prefix''s');
CREATE TABLE before AS SELECT expires_at, (SELECT touched_at FROM stream_catalog WHERE name = 'e/sliding') FROM stream_describe('{e/sliding}');
SELECT is(errors($$stream_renew('{e/sliding,e/fixed,e/plain,nothing,e/sliding}', '{NULL,NULL,NULL,NULL,999}')$$),
	'ok 55000 55000 ST004 ST004', 'only that is renewed');
SELECT cmp_ok(d.expires_at, '>', b.expires_at, 'a renewal puts expiry off') FROM stream_describe('{e/sliding}') d, before b;
SELECT results_eq($$SELECT expires_at FROM stream_usage('e/')$$, $$SELECT expires_at FROM stream_describe('{e/fixed,e/plain,e/sliding}')$$,
	'stream_usage knows of deadlines and renewals');
SELECT is(c.touched_at, b.touched_at, 'a renewal puts no idle_timeout off') FROM stream_catalog c, before b WHERE name = 'e/sliding';

-- In one transaction, so that retention cannot come first.
BEGIN;
SELECT written($$'{past,held,brief}', '{x,x,x}', content_types => '{a/b,a/b,a/b}', ttls => '{NULL,NULL,1 us}',
	deadlines => '{2001-01-01,2001-01-01,NULL}'$$) \gset
SELECT stream_seek('slow', 'held', 0), pg_sleep(0.001) \gset
SELECT results_eq($$SELECT expired FROM stream_describe('{past,held,brief,e/fixed}')$$, '{t,f,t,f}'::boolean[],
	'a stream has expired at its time, unless a consumer is behind');
SELECT is(written($$'{past,held,e/fixed}', '{y,y,y}', deadlines => '{2001-01-01,2001-01-01,2999-01-01}'$$), 'ST004, 2, 1',
	'a write comes too late after the deadline, unless a consumer is behind');
SELECT is(errors($$stream_expire('{past,held,brief,e/fixed,past}')$$), 'ok 55000 ok 55000 ST004', 'and can then be deleted');
SELECT stream_seek('slow', 'held', 2) \gset
SELECT is(errors($$stream_expire('{held}')$$), 'ok', 'as can one whose consumer has caught up');
COMMIT;

-- Deleting, and grants

SELECT is(errors($$stream_delete_many('{a,a,b}', '{NULL,NULL,999}')$$), 'ok ST004 ST004', 'each stream is deleted on its own');
SELECT is(errors($$stream_describe('{a,b}')$$), 'ST004 ok', 'and the others stay');

DROP ROLE IF EXISTS regress_gateway;
CREATE ROLE regress_gateway;
SELECT stream_grant('regress_gateway', 'append', 'b'), stream_grant('regress_gateway', 'read', 'e/') \gset
SET ROLE regress_gateway;
SELECT is(written($$'{b,e/plain,other}', '{x,x,x}'$$), '6, 42501, 42501', 'writing needs append');
SELECT is(errors($$stream_describe('{b,b,e/plain,e/plain,other}', privileges => '{NULL,append,NULL,manage,read}')$$),
	'42501 ok ok 42501 42501', 'describing needs the privilege that is named');
SELECT is(errors($$stream_expire('{b,b}', privileges => '{NULL,append}')$$), '42501 55000', 'as does expiring');
SELECT is(errors($$stream_renew('{b,e/sliding}')$$), '42501 ok', 'renewing needs read');
SELECT is(errors($$stream_delete_many('{b,e/plain}')$$), '42501 42501', 'deleting needs manage');
RESET ROLE;
DROP ROLE regress_gateway;

SELECT * FROM finish();

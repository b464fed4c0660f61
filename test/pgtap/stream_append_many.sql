-- stream_append_many.
\ir setup.psql

-- "stream:seq" or "stream:error" of each row, in their order.
CREATE FUNCTION many(arguments text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text;
BEGIN
	EXECUTE format($q$SELECT string_agg(concat(stream, ':', seq, error), ' ') FROM stream_append_many(%s)$q$,
		arguments) INTO result;
	RETURN coalesce(result, '');
END $$;

SELECT is(many($$'{b,a,b,a,c}', '{1,2,3,4,5}'$$), 'b:1 a:1 b:2 a:2 c:1', 'a row per element, in their order');
SELECT is(entries('b'), '1:1 2:3', 'a stream gets its elements in order');
SELECT is(many($$'{a,a}', '{t,NULL}', '{NULL,"\\x00ff"}'$$), 'a:3 a:4', 'text and bytes in one call');
SELECT is(entries('a', 2), '3:t 4:\x00ff', 'each in its column');
SELECT is(many($$'{c}', bytes => '{""}'$$), 'c:2', 'bytes alone');
SELECT is(many($$'{}', '{}'$$) || many($$'{}'$$), '', 'no elements, no rows');
SELECT is(many($$'[5:6]={c,c}', '[0:1]={x,y}'$$), 'c:3 c:4', 'bounds do not matter');
SELECT results_eq($$SELECT stream_id FROM stream_append_many('{a}', '{x}')$$,
	$$SELECT stream_id FROM stream_info('a')$$, 'the stream_id is returned');

-- Keys.
SELECT is(many($$'{k,k,k,k,j}', '{a,b,a,c,z}', keys => '{1,2,1,NULL,1}'$$), 'k:1 k:2 k:1 k:3 j:1',
	'a key repeated in the call returns its first seq');
SELECT is(many($$'{k,k,k}', '{new,b,newer}', keys => '{3,2,4}'$$), 'k:4 k:2 k:5',
	'new elements are consecutive around a retry');
SELECT is(stream_append('k', 'a', key => '1'), 1::bigint, 'stream_append knows the same keys');
SELECT stream_append_batch('k', '{p,q}', key => 'batch') \g /dev/null
SELECT raises($$stream_append_many('{k}', '{q}', keys => '{batch}')$$, 'ST005', 'the key of a longer call');
SELECT raises($$stream_append_many('{k}', bytes => '{a}', keys => '{1}')$$, 'ST005', 'bytes for text');
SELECT is(many($$'{l,l,l}', '{a,b,c}', keys => '{1,1,2}', raise_errors => false$$), 'l:1 l:ST005 l:ST005',
	'a key with other data in the same call');
SELECT stream_close('k') \g /dev/null
SELECT is(many($$'{k,k}', '{a,x}', keys => '{1,9}', raise_errors => false$$), 'k:1 k:ST001',
	'a retry is answered on a closed stream');

-- Conditions.
SELECT is(many($$'{e,e,e,e}', '{a,b,c,d}', expected_seqs => '{0,1,1,2}', raise_errors => false$$),
	'e:1 e:2 e:ST002 e:ST002', 'expected_seq counts earlier elements, and a refusal holds for later ones');
SELECT is(many(format($$'{e,a}', '{x,x}', stream_ids => '{%1$s,%1$s}', raise_errors => false$$,
	(SELECT stream_id FROM stream_info('e')))), 'e:3 a:ST004', 'stream_id');

-- Refusals.
SET streams.max_entry_size = 5;
SELECT is(many($$ARRAY['ok', '', NULL, E'a\nb', 'null', 'both', 'big', 'seq', 'id', 'key', 'late', 'gone', 'big', 'ok'],
	'{x,x,x,x,NULL,x,123456,x,x,x,x,x,x,x}',
	'{NULL,NULL,NULL,NULL,NULL,x,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL}',
	'{NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,"",NULL,NULL,NULL,NULL}',
	'{NULL,NULL,NULL,NULL,NULL,NULL,NULL,-1,NULL,NULL,3,NULL,NULL,NULL}',
	'{NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,99,NULL,NULL}', false$$),
	E'ok:1 :22023 :22004 a\nb:22023 null:22004 both:22023 big:54000 seq:22023 id:22023 key:22023 '
	'late:ST002 gone:ST004 big:54000 ok:2', 'each refusal has its SQLSTATE, and the rest is written');
SELECT is_empty($$SELECT FROM stream_list() WHERE stream IN ('null', 'both', 'big', 'seq', 'id', 'key', 'late', 'gone')$$,
	'a refused element creates no stream');

SELECT raises('stream_append_many(' || arguments || ')', code) FROM (VALUES
	($$'{new,""}', '{x,x}'$$, '22023'),
	($$'{new,NULL}', '{x,x}'$$, '22004'),
	($$'{new,z}', '{x,NULL}'$$, '22004'),
	($$'{new}'$$, '22004'),
	($$'{new}', '{x}', '{x}'$$, '22023'),
	($$'{new,z}', '{x,123456}'$$, '54000'),
	($$'{new}', '{x}', keys => '{""}'$$, '22023'),
	($$'{new}', '{x}', expected_seqs => '{-1}'$$, '22023'),
	($$'{new}', '{x}', stream_ids => '{0}'$$, '22023'),
	($$'{new,z}', '{x,x}', expected_seqs => '{0,1}'$$, 'ST002'),
	($$'{new,z}', '{x,x}', stream_ids => '{NULL,1}'$$, 'ST004'),
	($$'{a0,k}', '{x,x}'$$, 'ST001'),
	($$NULL, '{x}'$$, '22004'),
	($$'{new}', '{x}', raise_errors => NULL$$, '22004'),
	($$'{new}', '{x}', nowait => NULL$$, '22004'),
	($$'{new,z}', '{x}', raise_errors => false$$, '22023'),
	($$'{new}', '{}', raise_errors => false$$, '22023'),
	($$'{new}', '{x}', keys => '{a,b}', raise_errors => false$$, '22023'),
	($$'{new}', '{x}', expected_seqs => '{}', raise_errors => false$$, '22023'),
	($$'{{new},{z}}', '{x,x}', raise_errors => false$$, '22023'),
	($$'{new,z}', '{{x},{x}}', raise_errors => false$$, '22023'),
	($$array_fill('new'::text, '{1000001}'), raise_errors => false$$, '54000')) AS t (arguments, code);
SELECT is_empty($$SELECT FROM stream_list() WHERE stream IN ('new', 'z', 'a0')$$, 'none of those wrote anything');
RESET streams.max_entry_size;

CREATE ROLE regress_many;
SELECT stream_grant('regress_many', 'append', 'mine/') \g /dev/null
SET ROLE regress_many;
SELECT is(many($$'{mine/1,a,mine/1}', '{x,x,x}', raise_errors => false$$), 'mine/1:1 a:42501 mine/1:2', 'a missing grant');
SELECT raises($$stream_append_many('{mine/1,a}', '{x,x}')$$, '42501');
RESET ROLE;
DROP ROLE regress_many;

CREATE UNIQUE INDEX no_repeats ON stream_entries (data) WHERE data = 'once';
SELECT raises($$stream_append_many('{u,v}', '{once,once}', raise_errors => false)$$, '23505', 'a user''s index');
DROP INDEX no_repeats;

BEGIN;
SELECT many($$'{s1,k,s2}', '{x,x,x}', raise_errors => false$$) \g /dev/null
SELECT is((SELECT count(*) FROM stream_entries WHERE xmin = pg_current_xact_id()::xid), 2::bigint,
	'it uses no subtransaction');
COMMIT;

BEGIN;
SAVEPOINT attempt;
SELECT many($$'{j,undone}', '{a,a}', keys => '{again,again}'$$) \g /dev/null
ROLLBACK TO attempt;
SELECT is(many($$'{j,undone}', '{b,b}', keys => '{again,again}'$$), 'j:2 undone:1',
	'a savepoint takes back its keys, numbers and streams');
SELECT stream_close('undone') \g /dev/null
SELECT is(many($$'{undone,j}', '{c,c}', raise_errors => false, nowait => true$$), 'undone:ST001 j:3',
	'its own transaction is nothing to wait for');
COMMIT;

SELECT stream_append_many('{read,unread}', '{x,x}') LIMIT 1 \g /dev/null
SELECT is(entries('unread'), '1:x', 'an element is written even if its row is not fetched');

BEGIN READ ONLY;
SELECT raises($$stream_append_many('{a}', '{x}')$$, '25006');
COMMIT;

-- A long run goes in in groups, with its keys.
SELECT is((SELECT count(*) FILTER (WHERE seq = n) FROM stream_append_many(array_fill('long'::text, '{1000}'),
	ARRAY(SELECT repeat('x', i * 10) FROM generate_series(1, 1000) i),
	keys => ARRAY(SELECT i::text FROM generate_series(1, 1000) i)) WITH ORDINALITY AS r (stream, seq, id, error, n)),
	1000::bigint, 'a thousand elements of one stream, ' || attempt) FROM unnest('{first,again}'::text[]) AS attempt;
SELECT is((SELECT count(*) FROM stream_read('long', max_entries => 2000) WHERE length(data) = seq * 10), 1000::bigint,
	'are stored once each');

SELECT * FROM finish();

-- stream_erase, with the copies that groups make.
\ir groups.psql

-- Some checks wait for a sweep.
ALTER SYSTEM SET streams.maintenance_interval = '50ms';
SELECT pg_reload_conf() \gset

-- The extension's tables that have a text in them, as such, in hex or in base64.
CREATE FUNCTION traces(secret text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	member regclass;
	found boolean;
	result text;
BEGIN
	FOR member IN
		SELECT c.oid FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid JOIN pg_class c ON c.oid = d.objid
		WHERE e.extname = 'streams' AND d.classid = 'pg_class'::regclass AND c.relkind = 'r' ORDER BY c.relname
	LOOP
		EXECUTE format('SELECT EXISTS (SELECT FROM %s t WHERE t::text ~ $1)', member) INTO found
		USING concat_ws('|', secret, encode(secret::bytea, 'hex'), encode(secret::bytea, 'base64'));
		result := concat_ws(' ', result, CASE WHEN found THEN replace(member::text, 'stream_', '') END);
	END LOOP;
	RETURN ltrim(result);
END $$;

-- Entries.
SELECT stream_create('s', metadata => '{"owner": "secret"}'), stream_append('s', 'one'), stream_append('s', 'secret', key => 'k'),
	stream_append('s', 'secret'::bytea), stream_append('s', repeat('secret', 100000)), stream_append('s', ''), stream_append('t', 'kept') \gset
CREATE TABLE times AS SELECT seq, created_at, stream_id FROM stream_read('s');
SELECT is(stream_erase('s', 2), 1::bigint, 'one entry is erased');
SELECT is(returned($$stream_read('s', 0, 3)$$), '1:one 2: 3:\x736563726574', 'it keeps its seq, and the others their payloads');
SELECT is((SELECT metadata FROM stream_info('s')), '{"owner": "secret"}', 'as the stream its metadata');
SELECT is(stream_erase('s', seq), 0::bigint, 'nothing changes at seq ' || seq) FROM unnest('{2,5,9}'::int[]) seq;
SELECT raises($$stream_append('s', 'secret', key => 'k')$$, 'ST005', 'a retry does not bring the payload back');
BEGIN;
SELECT stream_erase('s') AS inside \gset
ROLLBACK;
SELECT is(:'inside' || ' ' || traces('secret'), '3 catalog entries', 'erasing is rolled back with its transaction');
SELECT is(stream_erase('s'), 3::bigint, 'a whole stream is erased, and the entries that changed are counted');
SELECT results_eq($$SELECT seq, created_at, stream_id, data, bytes FROM stream_read('s')$$, $$SELECT *, '', NULL::bytea FROM times$$, 'all read as empty text');
SELECT is(traces('secret') || entries('t'), '1:kept', 'no table has a trace, and other streams are untouched');
SELECT is(stream_append('s', 'x') || ' ' || stream_erase('s', 6) || ' ' || stream_close('s', 'failed'), '6 1 7', 'the stream goes on behind an erased entry');
SELECT is(stream_erase('s') || entries('s', 6), '07:[failed]', 'an end entry keeps its status');
SELECT is(stream_erase('none') + stream_erase('none', 1), 0::bigint, 'a missing stream has nothing to erase');
SELECT is_empty($$SELECT * FROM stream_info('none')$$, 'and is not created');

BEGIN;
SELECT stream_append('deleted', 'secret'), stream_append('deleted too', 'other'), stream_delete('deleted'), stream_delete('deleted too') \gset
SELECT is(traces('secret'), 'entries', 'a deleted stream has its entries until they are swept');
SELECT is(stream_erase('deleted') || traces('secret') || traces('other'), '0entries', 'they are erased too, and no other''s');
COMMIT;

-- Every kind of copy.  "support" works on the letters of "g", and has letters of its own.
SELECT stream_create_group('g', 'o/', max_attempts => 5, dead_letters => 'dead/g'), stream_create_group('parks', 'o/'),
	stream_create_group('support', 'dead/', max_attempts => 5, dead_letters => 'hopeless') \gset
CREATE PROCEDURE fail_next(g text, give_up boolean) LANGUAGE sql AS $$
	SELECT stream_fail(claim, stream, seq, 'cannot take ' || concat(data, bytes, end_status), '1 h', give_up) FROM stream_claim(g, 1)
$$;
SELECT stream_append('o/a', 'secret'), stream_append('o/a', 'secret'::bytea), stream_append('o/a', 'private') \gset
CALL fail_next('parks', true);
CALL fail_next('g', true);
CALL fail_next('g', true);
CALL fail_next('g', true);
CALL fail_next('support', true);
CALL fail_next('support', false);
SELECT stream_redrive('g', '{1,2}'), stream_redrive('support') AS too, stream_append('dead/g', replace(data, 'secret', 'forged')) FROM stream_read('dead/g', 0, 1) \gset
CALL fail_next('g', false);
SELECT is(traces('secret'), 'entries group_failures group_redrives', 'payloads are copied into letters, failures and redrives');
SELECT is(stream_erase('o/a', 1) + stream_erase('o/a', 2), 2::bigint, 'only the stream''s own entries are counted');
SELECT is(traces('secret'), '', 'no copy is left');
SELECT results_eq($$SELECT data::jsonb - 'stream_id' FROM stream_read('dead/g', 0, 3)$$, $$VALUES
	('{"group": "g", "stream": "o/a", "seq": 1, "attempts": 1, "error": null, "data": ""}'::jsonb),
	('{"group": "g", "stream": "o/a", "seq": 2, "attempts": 1, "error": null, "data": ""}'),
	('{"group": "g", "stream": "o/a", "seq": 3, "attempts": 1, "error": "cannot take private", "data": "private"}')$$,
	'a letter still says which entry failed, and that of another entry is untouched');
SELECT is(traces('forged'), 'entries', 'as is JSON that someone appended');
SELECT is(standing('parks', 'o/a') || ', ' || standing('support', 'dead/g'), 'parked 0+3 1, retrying 1+4 1', 'failures lose only their text');
SELECT stream_retry_group('g') \gset
SELECT results_eq($$SELECT seq, data, stream_fail(claim, stream, seq, 'I saw secret', give_up => true) FROM stream_claim('g')$$,
	$$VALUES (1::bigint, '', true)$$, 'an erased redrive comes as empty text');
SELECT stream_retry_group('parks'), take('parks'), stream_fail(c(), 'o/a', 2, 'I saw secret', '1 h') \gset
SELECT is(traces('secret'), '', 'an error that is reported about an erased entry is not kept');
SELECT is(stream_erase('o/a') || traces('private'), '1', 'a whole stream''s copies are erased');
SELECT stream_drop_group('parks'), drain('g'), stream_reset_group('support', 'infinity'), drain('support') AS too \gset

-- A claim in hand.
SELECT stream_append('o/b', 'secret') \gset
SELECT take('g'), stream_fail(c(), 'o/b', 1, 'secret', '0'), take('g') AS again, stream_erase('o/b') \gset
SELECT is(traces('secret') || stream_fail(c(), 'o/b', 1, 'secret', give_up => true), 'true', 'a claim in hand goes on');
SELECT is(traces('secret'), '', 'and its letter is empty');

-- Streams, letters and groups that are gone.
SELECT drain('support'), stream_append('o/gone', 'secret'), stream_close('o/gone', 'failed') \gset
CALL fail_next('g', true);
CALL fail_next('g', true);
CALL fail_next('support', true);
SELECT stream_id AS gone_id, stream_delete('o/gone'), stream_trim('dead/g', stream_head('dead/g')) FROM stream_info('o/gone') \gset
SELECT ok(eventually(format('NOT EXISTS (SELECT FROM stream_catalog WHERE id = %s)', :gone_id)), 'a stream is swept');
SELECT is(stream_append('o/gone', 'new') || ' ' || stream_erase('o/gone', 1) || ' ' || traces('secret'), '1 1 entries',
	'a seq that the present stream has used means its entry alone');
SELECT is(stream_erase('o/gone') || traces('secret'), '0', 'the whole name covers earlier streams, even a letter of a letter that is trimmed');
SELECT is((SELECT data::jsonb - 'stream_id' FROM stream_read('dead/g')),
	'{"group": "g", "stream": "o/gone", "seq": 2, "attempts": 1, "error": null, "end_status": "failed"}', 'the letter of an end entry keeps its status');

SELECT drain('g'), drain('support') AS too, stream_append('o/c', 'secret') \gset
CALL fail_next('g', true);
CALL fail_next('support', false);
SELECT stream_trim('dead/g', 99), stream_delete('o/c') \gset
SELECT is(stream_erase('o/c', 1) || traces('secret'), '0', 'the text of a failure at a letter that is trimmed');
SELECT stream_retry_group('support'), stream_append('dead/g', 'x'), stream_trim('dead/g', 99) \gset
SELECT is((SELECT count(*) FROM stream_group_letters, stream_info('dead/g') i WHERE letter_stream_id = i.stream_id AND letter_seq > 0),
	0::bigint, 'whose record goes with the next trim after that failure');

-- Errors that are reported when the entry has been erased or removed.
SELECT stream_append('o/late', 'secret'), take('g'), stream_erase('o/late'), stream_trim('o/late', 2) \gset
SELECT is(stream_fail(c(), 'o/late', 1, 'secret', give_up => true) || traces('secret'), 'true', 'an entry that was erased and then trimmed');
SELECT stream_append('o/later', 'secret') \gset
SELECT take('g'), stream_erase('o/later'), stream_delete('o/later'), stream_id AS gone_id FROM stream_info('o/later') \gset
SELECT ok(eventually(format('NOT EXISTS (SELECT FROM stream_entries WHERE stream_id = %s)', :gone_id)), 'a claimed stream loses its entries');
SELECT is(stream_fail(c(), 'o/later', 1, 'secret', give_up => true) || traces('secret'), 'true', 'an entry that was erased and then deleted');
SELECT drain('support'), stream_append_batch('o/letters', '{secret,secret}') \gset
CALL fail_next('g', true);
SELECT take('support'), stream_erase('o/letters', 1) \gset
SELECT is(stream_fail(c(), 'dead/g', stream_head('dead/g'), 'secret', give_up => true) || ' ' ||
	(SELECT count(*) FROM stream_read('hopeless') WHERE data ~ 'secret'), 'true 0', 'a letter that was erased');
CALL fail_next('g', true);
SELECT take('support'), stream_head('dead/g') AS letter, stream_trim('dead/g', 99) \gset
SELECT stream_fail(c(), 'dead/g', :letter, 'secret', give_up => true), stream_erase('o/letters') \gset
SELECT is(traces('secret'), '', 'a letter that was trimmed');

SELECT stream_append('o/d', 'secret') \gset
CALL fail_next('g', true);
SELECT stream_redrive('g', ARRAY[stream_head('dead/g')]), stream_trim('o/d', 2) \gset
SELECT is(stream_erase('dead/g') || traces('secret'), '1', 'erasing a letter itself erases its redrive');

SELECT drain('g'), stream_append('o/e', 'secret'), stream_append('o/e', 'secret') AS too \gset
CALL fail_next('g', true);
CALL fail_next('g', false);
BEGIN;
SELECT stream_redrive('g'), stream_drop_group('g') \gset
SELECT is(stream_erase('o/e') || traces('secret'), '2', 'the copies of a dropped group');
COMMIT;

-- The library and Postgres put the same keys into the index of deleted streams.
\set odd '''a "quoted\\\\ name'''
BEGIN;
SELECT stream_append(:odd, 'secret'), stream_delete(:odd) \gset
REINDEX INDEX stream_catalog_deleted;
SELECT stream_append(:odd, 'secret'), stream_delete(:odd) \gset
SELECT is(stream_erase(:odd) || traces('secret'), '0', 'deleted streams from before and after a REINDEX');
COMMIT;
SELECT is_empty($$SELECT indexrelid::regclass FROM pg_index JOIN pg_attribute ON attrelid = indexrelid
	WHERE indrelid::regclass::text LIKE 'stream\_%'
	  AND (atttypid = 'jsonb'::regtype OR attcollation NOT IN (0, '"C"'::regcollation))$$,
	'no index is in an order that a new C library can change');

SELECT raises('stream_erase(NULL)', '22004');
SELECT raises(call, '22023') FROM unnest(ARRAY[$$stream_erase('')$$, $$stream_erase('s', 0)$$, $$stream_erase('s', -1)$$]) call;

ALTER SYSTEM RESET streams.maintenance_interval;
SELECT pg_reload_conf() \gset
SELECT * FROM finish();

-- stream_append_autonomous and stream_close_autonomous, as one session sees them.
\ir setup.psql

SELECT is(stream_append_autonomous('s', 'text'), 1::bigint, 'an untyped payload is text, and creates the stream');
SELECT is(stream_append_autonomous('s', '{"b": 1,  "a": 2}'::json), 2::bigint, 'json');
SELECT is(stream_append_autonomous('s', '{"b": 1,  "a": 2}'::jsonb), 3::bigint, 'jsonb');
SELECT is(stream_append_autonomous('s', '\x00ff'::bytea), 4::bigint, 'bytea');
SELECT is(stream_append('s', 'ordinary'), 5::bigint, 'ordinary appends share the numbers');
SELECT is(stream_append_autonomous('s', ''), 6::bigint, 'an empty payload');
SELECT is(stream_close_autonomous('s'), 7::bigint, 'a close');
SELECT is(entries('s'), '1:text 2:{"b": 1,  "a": 2} 3:{"a": 2, "b": 1} 4:\x00ff 5:ordinary 6: 7:[done]',
	'all are stored as the ordinary functions store them');

-- Every size around what fits in a backend's slot, with the longest name and key.
SELECT count(stream_append_autonomous(repeat('n', 255), repeat('x', size), key => lpad(size::text, 255, 'k')))
FROM generate_series(4090, 4104) AS size \gset
SELECT results_eq($$SELECT data FROM stream_read(repeat('n', 255))$$,
	$$SELECT repeat('x', size) FROM generate_series(4090, 4104) AS size$$, 'payloads of about 4 kB');

CREATE TABLE stored AS SELECT repeat('compressed', 1000) AS payload UNION ALL SELECT 'short';
SELECT count(stream_append_autonomous('stored', payload)) FROM stored \gset
SELECT results_eq($$SELECT data FROM stream_read('stored')$$, 'TABLE stored', 'payloads from a table');

-- Outside the transaction
BEGIN;
SELECT stream_append_autonomous('audit', 'tried') \gset
SELECT is(entries('audit'), '1:tried', 'the next statement sees the entry');
SAVEPOINT inner_work;
SELECT stream_close_autonomous('audit', 'failed') \gset
ROLLBACK;
SELECT is(entries('audit'), '1:tried 2:[failed]', 'entries outlive a rollback');

BEGIN;
SELECT stream_append_autonomous('no xid', 'a', key => 'k'), stream_append_autonomous('no xid', 'a', key => 'k'),
	stream_close_autonomous('no xid') \gset
SELECT pg_current_xact_id_if_assigned() IS NULL AS no_xid \gset
COMMIT;
SELECT ok(:'no_xid', 'the caller gets no transaction id');

BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT stream_append_autonomous('old snapshot', 'a') \gset
SELECT stream_append_autonomous('old snapshot', 'b', expected_seq => 1) AS seq, entries('old snapshot') AS seen \gset
COMMIT;
SELECT is(:seq || ' ' || :'seen', '2 ', 'an older snapshot does not show the entries, and does not hinder them');

CREATE TABLE audited (n integer);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	PERFORM stream_append_autonomous('at commit', NEW.n::text);
	RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER audit AFTER INSERT ON audited INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION audit();
INSERT INTO audited VALUES (7), (8);
SELECT is(entries('at commit'), '1:7 2:8', 'from a trigger that fires at commit');

-- The usual answers, word for word
CREATE FUNCTION outcome(call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	detail text;
	hint text;
BEGIN
	EXECUTE 'SELECT ' || call INTO detail;
	RETURN detail;
EXCEPTION WHEN OTHERS THEN
	GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
	RETURN concat_ws(' ', SQLSTATE, SQLERRM, detail, hint);
END $$;

SELECT stream_append('open', 'first', key => 'k') \gset
SELECT stream_id AS id FROM stream_info('open') \gset
SET streams.max_entry_size = 10;
SELECT ok(answer = outcome(format(call, '')) AND starts_with(answer, expected), format(call, '') || ': ' || answer)
FROM (VALUES
	($$stream_append%s('open', 'first', key => 'k')$$, '1'),
	($$stream_append%s('open', 'other', key => 'k')$$, 'ST005'),
	($$stream_append%s('open', 'first'::bytea, key => 'k')$$, 'ST005'),
	($$stream_append%s('open', 'x', expected_seq => 0)$$, 'ST002'),
	($$stream_append%s('unborn', 'x', expected_seq => 3)$$, 'ST002'),
	($$stream_append%s('open', 'x', stream_id => 999999)$$, 'ST004'),
	($$stream_close%s('unborn', stream_id => 999999)$$, 'ST004'),
	($$stream_append%s('s', 'x')$$, 'ST001'),
	($$stream_close%s('s', 'cancelled')$$, 'ST001'),
	($$stream_close%s('s', 'cancelled', if_open => true)$$, '7'),
	($$stream_close%s('s')$$, '7'),
	($$stream_append%s('open', 'eleven bytes')$$, '54000'),
	($$stream_append%s('open', NULL)$$, '22004'),
	($$stream_append%s(NULL, 'x')$$, '22004'),
	($$stream_close%s('open', NULL)$$, '22004'),
	($$stream_append%s('', 'x')$$, '22023'),
	($$stream_append%s('open', 'x', key => '')$$, '22023'),
	($$stream_append%s('open', 'x', expected_seq => -1)$$, '22023')) AS t (call, expected),
	outcome(format(call, '_autonomous')) AS answer;
RESET streams.max_entry_size;
SELECT is_empty($$SELECT stream_info('unborn')$$, 'a refused append creates no stream');
SELECT is(stream_append_autonomous('open', 'second', expected_seq => 1, stream_id => :id), 2::bigint,
	'conditions that hold');

BEGIN READ ONLY;
SELECT outcome($$stream_append_autonomous('open', 'x')$$) AS append, outcome($$stream_close_autonomous('open')$$) AS close \gset
COMMIT;
SELECT alike(answer, '25006 %', 'a read-only transaction') FROM (VALUES (:'append'), (:'close')) AS t (answer);

-- Waiting for itself
CREATE FUNCTION after(work text, call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	answer text;
BEGIN
	BEGIN
		EXECUTE work;
		answer := outcome(call);
		RAISE division_by_zero;
	EXCEPTION WHEN division_by_zero THEN
		RETURN answer;
	END;
END $$;

SELECT alike(after(work, call), '55006 %', work || ', then ' || call) FROM (VALUES
	($$SELECT stream_create('new')$$, $$stream_append_autonomous('new', 'x')$$),
	($$SELECT stream_append('new', 'x')$$, $$stream_close_autonomous('new')$$),
	($$SELECT stream_create('new')$$, $$stream_append_autonomous('new', 'x', stream_id => (stream_info('new')).stream_id)$$),
	($$SELECT stream_close('open')$$, $$stream_append_autonomous('open', 'x')$$),
	($$SELECT stream_close('open')$$, $$stream_close_autonomous('open', 'failed')$$),
	($$SELECT stream_delete('open')$$, $$stream_append_autonomous('open', 'x')$$),
	($$SELECT stream_append('open', 'x', key => 'own')$$, $$stream_append_autonomous('open', 'x', key => 'own')$$),
	($$SELECT stream_append('open', 'x')$$, $$stream_append_autonomous('open', 'x', expected_seq => 3)$$),
	('LOCK stream_entries IN SHARE MODE', $$stream_append_autonomous('open', 'x')$$),
	('LOCK stream_catalog', $$stream_append_autonomous('new', 'x')$$),
	('REINDEX INDEX stream_entries_key', $$stream_append_autonomous('open', 'x', key => 'new')$$),
	('DROP EXTENSION streams; CREATE EXTENSION streams SCHEMA public', $$stream_append_autonomous('open', 'x')$$)
) AS t (work, call);
SELECT is(entries('open'), '1:first 2:second', 'none of those was written');
SELECT is(after($$SELECT stream_configure('open', ttl => '1 day'), stream_consume('c', 'open')$$,
	$$stream_append_autonomous('open', 'third')$$), '3', 'a locked catalog row or checkpoint is no obstacle');
SELECT is(after($$SELECT stream_trim('open', 2), stream_set_defaults('open', '1 day')$$,
	$$stream_append_autonomous('open', 'fourth') || ' ' || stream_append_autonomous('opened', 'x')$$),
	'4 1', 'nor is a trim, or a change to the settings of the prefix');
SELECT is(ttl, NULL, 'which does not count before it commits') FROM stream_info('opened');

-- The caller's settings
SET streams.default_ttl = '2 days';
SELECT stream_append_autonomous('with ttl', 'x') \gset
RESET streams.default_ttl;
SELECT stream_append_autonomous('without ttl', 'x') \gset
SELECT stream_set_defaults('job/', idle_timeout => '1 hour') \gset
SELECT stream_close_autonomous('job/1') \gset
SELECT results_eq($$SELECT ttl, idle_timeout FROM unnest('{with ttl, without ttl, job/1}'::text[]) AS s, stream_info(s)$$,
	$$VALUES ('2 days'::interval, NULL::interval), (NULL, NULL), (NULL, '1 hour')$$,
	'a new stream gets its own caller''s streams.default_ttl, and the settings of its prefix');

SELECT count(set_config('default_toast_compression', method, true) || stream_append_autonomous(method, repeat('x', 9000)))
FROM pg_settings, unnest(enumvals) AS method WHERE name = 'default_toast_compression' \gset
SELECT is(pg_column_compression(data), name COLLATE "default", 'default_toast_compression = ' || name)
FROM stream_entries JOIN stream_catalog ON id = stream_id WHERE name IN ('pglz', 'lz4');

SELECT alike(after('TRUNCATE stream_catalog, stream_entries, stream_checkpoints, stream_rechecks',
	$$stream_append_autonomous('open', 'x')$$), '55006 %', 'after its own TRUNCATE');
TRUNCATE stream_catalog, stream_entries, stream_checkpoints, stream_rechecks;
SELECT is(stream_append_autonomous('open', 'anew'), 1::bigint, 'the worker follows a TRUNCATE');

SELECT * FROM finish();

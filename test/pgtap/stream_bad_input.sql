-- Bad arguments get their SQLSTATE before anything is written.
\ir setup.psql

CALL fill('s', 1);

-- Counts rows that were rolled back as well.
CREATE FUNCTION rows_written() RETURNS numeric
RETURN (SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_xact_user_tables WHERE relname LIKE 'stream\_%');

-- Every place that takes a name, and whether NULL is an error there.
CREATE TABLE takes_name (call text, required boolean DEFAULT true);
INSERT INTO takes_name VALUES
	($$stream_append(%L, 'x')$$),
	($$stream_append(%L, '1'::json)$$),
	($$stream_append(%L, '1'::jsonb)$$),
	($$stream_append(%L, 'x'::bytea)$$),
	($$stream_append_batch(%L, '{x}')$$),
	($$stream_append_batch(%L, '{}')$$),
	($$stream_append_batch(%L, '{x}'::bytea[])$$),
	($$stream_close(%L)$$),
	($$stream_close('new', status => %L)$$),
	($$stream_touch(%L)$$),
	($$stream_read(%L)$$),
	($$stream_read_many(ARRAY['s', %L], '{0,0}')$$),
	($$stream_consume(%L, 's')$$),
	($$stream_consume('c', %L)$$),
	($$stream_seek(%L, 's', 0)$$),
	($$stream_seek('c', %L, 0)$$),
	($$stream_drop_consumer(%L, 's')$$),
	($$stream_drop_consumer('c', %L)$$),
	($$stream_info(%L)$$),
	($$stream_channel(%L)$$),
	($$stream_create(%L)$$),
	($$stream_configure(%L)$$),
	($$stream_trim(%L, 1)$$),
	($$stream_delete(%L)$$),
	($$stream_blockers(%L)$$);
INSERT INTO takes_name VALUES
	($$stream_append('new', 'x', key => %L)$$, false),
	($$stream_append_batch('new', '{x}', key => %L)$$, false);

BEGIN;
SELECT rows_written() AS written \gset

SELECT raises(format(call, NULL), '22004') FROM takes_name WHERE required;
SELECT raises(format(call, name), '22023', format(call, description))
FROM takes_name, (VALUES
	('', 'empty'),
	(repeat('n', 256), '256 bytes'),
	(E'a\nb', 'a line feed')) AS t (name, description);
SELECT raises(format($$stream_append(%L, 'x')$$, name), '22023', 'a name with ' || description)
FROM (VALUES
	(repeat(U&'\00E9', 128), '256 bytes in 128 characters'),
	(repeat('n', 100000), '100,000 bytes'),
	(U&'\0001', 'U+0001'), (U&'a\001F', 'U+001F'), (U&'\007Fa', 'DEL'),
	(U&'a\0080', 'U+0080'), (U&'\009Fa', 'U+009F')) AS t (name, description);

SELECT raises(call, '22004') FROM (VALUES
	($$stream_append('new', NULL)$$),
	($$stream_append('new', NULL::json)$$),
	($$stream_append('new', NULL::jsonb)$$),
	($$stream_append('new', NULL::bytea)$$),
	($$stream_append_batch('new', NULL)$$),
	($$stream_append_batch('new', '{a,NULL}')$$),
	($$stream_append_batch('s', '{1,NULL}'::jsonb[])$$),
	($$stream_append_batch('s', '{NULL}'::bytea[])$$),
	($$stream_close('new', if_open => NULL)$$),
	($$stream_read_many(NULL, '{}')$$),
	($$stream_read_many('{s}', '{0}', raise_errors => NULL)$$),
	($$stream_list(NULL)$$),
	($$stream_trim('s', NULL)$$)) AS t (call);
SELECT raises(name || arguments, code)
FROM unnest('{stream_grant,stream_revoke}'::text[]) name, (VALUES
	($$(NULL, 'read')$$, '22004'),
	($$('public', NULL)$$, '22004'),
	($$('public', 'read', NULL)$$, '22004'),
	($$('public', 'write')$$, '22023'),
	($$('public', 'read', repeat('n', 256))$$, '22023'),
	($$('regress_no_such_role', 'read')$$, '42704')) AS t (arguments, code);

SELECT raises(call, '22023') FROM (VALUES
	($$stream_append('new', 'x', expected_seq => -1)$$),
	($$stream_append('new', 'x', stream_id => -1)$$),
	($$stream_append_batch('new', '{x}', expected_seq => -1)$$),
	($$stream_append_batch('new', '{{a},{b}}')$$),
	($$stream_read('s', -1)$$),
	($$stream_read_many('{s,s}', '{0}')$$),
	($$stream_read_many('{s}', '{0,0}')$$),
	($$stream_read_many('{s}', '{}')$$),
	($$stream_read_many('{s}', '{0}', stream_ids => '{1,1}')$$),
	($$stream_read_many('{{s}}', '{0}')$$),
	($$stream_read_many('{s}', '{{0}}')$$),
	($$stream_seek('c', 's', -1)$$),
	($$stream_trim('s', -1)$$)) AS t (call);

SELECT raises(format(call, argument), '22023')
FROM unnest(ARRAY[$$stream_read('s', %s)$$, $$stream_read_many('{s}', %s)$$, $$stream_consume('c', 's', %s)$$]) call,
	unnest(ARRAY['max_entries => 0', 'max_entries => -1', 'max_entries => NULL',
		'wait => NULL', $$wait => '-1 us'$$, $$wait => '1001 years'$$, $$wait => '178000000 years'$$]) argument;

SELECT raises(format(call, argument), '22023')
FROM unnest(ARRAY[$$stream_create('new', %s)$$, $$stream_configure('s', %s)$$]) call, (
	SELECT 'max_entries => -1'
	UNION ALL
	SELECT format('%s => %L', setting, value)
	FROM unnest('{ttl,max_age,idle_timeout}'::text[]) setting,
		unnest('{-1 s,1 day -25 hours,1001 years,178000000 years}'::text[] ||
			CASE WHEN current_setting('server_version_num')::int >= 170000 THEN '{infinity,-infinity}'::text[] END) value
) AS t (argument);

SET LOCAL streams.max_entry_size = '1kB';
SELECT raises($$stream_append_batch('new', ARRAY['x', repeat('x', 1025)])$$, '54000');

SELECT is(rows_written(), :written::numeric, 'none of these calls wrote a row, not even one to roll back');
SELECT stream_append('s', 'good') \gset
SELECT is(rows_written(), :written + 1.0, 'whereas a plain append writes one');
COMMIT;
SELECT is(entries('s'), '1:e1 2:good', 'and they used up no seq');

-- Read-only transactions
CREATE FUNCTION sqlstate_when_read_only(call text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	SET LOCAL transaction_read_only = on;
	EXECUTE 'SELECT * FROM ' || call;
	RAISE SQLSTATE 'TEST0';
EXCEPTION WHEN OTHERS THEN
	RETURN nullif(SQLSTATE, 'TEST0');
END $$;

SELECT is(sqlstate_when_read_only(call), code, 'read-only: ' || call) FROM (VALUES
	($$stream_append('s', 'x')$$, '25006'),
	($$stream_append_batch('s', '{x}')$$, '25006'),
	($$stream_close('s')$$, '25006'),
	($$stream_touch('s')$$, '25006'),
	($$stream_consume('c', 's')$$, '25006'),
	($$stream_seek('c', 's', 0)$$, '25006'),
	($$stream_drop_consumer('c', 's')$$, '25006'),
	($$stream_create('new')$$, '25006'),
	($$stream_configure('s')$$, '25006'),
	($$stream_trim('s', 2)$$, '25006'),
	($$stream_delete('s')$$, '25006'),
	($$stream_grant('public', 'read')$$, '25006'),
	($$stream_revoke('public', 'read')$$, '25006'),
	($$stream_read('s', 2, wait => '1 ms')$$, NULL),
	($$stream_read_many('{s}')$$, NULL),
	($$stream_info('s')$$, NULL),
	($$stream_list()$$, NULL),
	($$stream_blockers('s')$$, NULL),
	($$stream_consumers$$, NULL),
	($$stream_status$$, NULL)) AS t (call, code);

SELECT * FROM finish();

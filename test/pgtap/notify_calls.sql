-- stream_notify takes what pg_notify takes; stream_status; the settings.
-- Delivery needs a second process and is tested in test/t.
\ir setup.psql

CREATE FUNCTION outcome(call text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE 'SELECT ' || call;
	RETURN 'accepted';
EXCEPTION WHEN OTHERS THEN
	RETURN SQLSTATE;
END $$;

SELECT is(ARRAY[outcome('stream_notify' || arguments), outcome('pg_notify' || arguments)], ARRAY[expected, expected],
	arguments || ': ' || expected)
FROM (VALUES
	($$('c', 'p')$$, 'accepted'),
	($$('c', '')$$, 'accepted'),
	($$('c', NULL)$$, 'accepted'),
	($$(E'any\nchannel', E'any\npayload')$$, 'accepted'),
	($$(repeat('c', 63), repeat('p', 7999))$$, 'accepted'),
	($$(repeat('c', 64), 'p')$$, '22023'),
	($$(repeat(U&'\00E9', 32), 'p')$$, '22023'),
	($$('c', repeat('p', 8000))$$, '22023'),
	($$('', 'p')$$, '22023'),
	($$(NULL, 'p')$$, '22023')) AS t (arguments, expected);
SELECT is_empty('SELECT * FROM stream_entries', 'stream_notify writes no entry');
SELECT is_empty('SELECT * FROM stream_list()', 'and creates no stream');

BEGIN READ ONLY;
SELECT outcome($$stream_notify(channel => 'c', payload => 'p')$$) \gset
COMMIT;
SELECT is(:'outcome'::text, 'accepted', 'a read-only transaction may notify, as with pg_notify');

-- stream_status
SELECT columns_are('stream_status', ARRAY['database', 'worker_pid', 'pending', 'oldest_pending_age', 'ticks',
	'notifications_sent', 'overflows', 'last_error', 'last_error_at']);

CREATE VIEW here AS SELECT * FROM stream_status WHERE database = current_database();
CREATE FUNCTION eventually(condition text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := clock_timestamp() + '1 min';
	holds boolean;
BEGIN
	LOOP
		EXECUTE format('SELECT %s FROM here', condition) INTO holds;
		EXIT WHEN holds OR clock_timestamp() > deadline;
		PERFORM pg_sleep(0.01);
	END LOOP;
	RETURN holds;
END $$;

SELECT ok(eventually('pending = 0 AND oldest_pending_age IS NULL'), 'the queue drains');
SELECT ticks, notifications_sent FROM here \gset
SELECT stream_append('s', 'x') \gset
SELECT ok(eventually(format('ticks > %s AND notifications_sent >= %s + 2', :ticks, :notifications_sent)),
	'an append is counted as a tick with a notification on each of two channels');

SELECT results_eq($$SELECT name::text COLLATE "default", boot_val COLLATE "default", context FROM pg_settings WHERE name LIKE 'streams.%' ORDER BY 1$$, $$VALUES
	('streams.default_ttl', '0', 'user'),
	('streams.maintenance_interval', '10000', 'sighup'),
	('streams.max_entry_size', '16777216', 'superuser'),
	('streams.shared_channel', 'streams', 'superuser'),
	('streams.tick', '1', 'superuser')$$, 'the settings, their defaults, and who may change them');
SELECT raises(format('set_config(%L, %L, false)', name, value), '22023') FROM (VALUES
	('streams.tick', '-1'), ('streams.tick', '11s'), ('streams.shared_channel', repeat('c', 64))) AS t (name, value);

SELECT * FROM finish();

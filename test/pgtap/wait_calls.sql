-- The wait argument, as far as one session shows it.
\ir setup.psql

CREATE FUNCTION waits_in_vain(call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	start timestamptz := clock_timestamp();
	got text := returned(format('%s, wait => ''50 ms'')', left(call, -1)));
BEGIN
	RETURN ok(got = '' AND clock_timestamp() - start >= '50 ms', call || ' waits its time and returns nothing');
END $$;

CREATE FUNCTION is_cancelled(call text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
	PERFORM returned(call);
	RETURN false;
EXCEPTION WHEN query_canceled THEN
	RETURN true;
END $$;

CALL fill('s', 1);
SELECT stream_close('ended') \gset

-- A call that waited in spite of its entries would run into this.
SET statement_timeout = '1 min';
SELECT is(returned(call), expected, call || ' has no need to wait') FROM (VALUES
	($$stream_read('s', 0, wait => '1 hour')$$, '1:e1'),
	($$stream_read('s', 0, wait => '1000 years')$$, '1:e1'),
	($$stream_read_many('{absent,s}', '{0,0}', wait => '1 hour')$$, '1:e1'),
	($$stream_consume('c', 's', wait => '1 hour')$$, '1:e1'),
	($$stream_consume('c', 'ended', wait => '1 hour')$$, '1:[done]')) AS t (call, expected);
SELECT raises($$stream_read('s', 2, wait => '1 hour')$$, 'ST004', 'nor has a bad cursor');

SELECT waits_in_vain(call) FROM (VALUES
	($$stream_read('s', 1)$$),
	($$stream_read('absent')$$),
	($$stream_read_many('{s,absent}', '{1,0}')$$),
	($$stream_consume('c', 's')$$),
	($$stream_consume('c', 'absent')$$),
	($$stream_consume('c', 'ended')$$)) AS t (call);
SELECT is(returned($$stream_read('s', 1, wait => '1 microsecond')$$), '', 'the shortest wait');

BEGIN;
SELECT stream_append('s', 'own') \gset
SELECT is(returned($$stream_read('s', 1, wait => '1 hour')$$), '2:own', 'a waiting read sees its own transaction');
COMMIT;

-- One timeout and the handler that catches it, per statement.
SET statement_timeout = '300 ms';
SELECT is_cancelled($$stream_read('s', 2, wait => '1000 years')$$) AS read \gset
SELECT is_cancelled($$stream_read_many('{s}', '{2}', wait => '1 hour')$$) AS read_many \gset
SELECT is_cancelled($$stream_consume('c', 'absent', wait => '1 hour')$$) AS consume \gset
RESET statement_timeout;
SELECT ok(:'read', 'statement_timeout ends stream_read');
SELECT ok(:'read_many', 'statement_timeout ends stream_read_many');
SELECT ok(:'consume', 'statement_timeout ends stream_consume');
SELECT waits_in_vain($$stream_read('s', 2)$$);

CREATE FUNCTION refuses_to_wait() RETURNS SETOF text BEGIN ATOMIC
	SELECT raises(call, '0A000', call || ' in ' || current_setting('transaction_isolation')) FROM (VALUES
		($$stream_read('s', 0, wait => '1 ms')$$),
		($$stream_read_many('{s}', '{0}', wait => '1 ms', raise_errors => false)$$),
		($$stream_consume('c', 's', wait => '1 ms')$$)) AS t (call);
END;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT refuses_to_wait();
SELECT is(returned($$stream_read('s', 1, wait => '0')$$), '2:own', 'a wait of 0 is no wait');
COMMIT;
BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT refuses_to_wait();
COMMIT;

SELECT * FROM finish();

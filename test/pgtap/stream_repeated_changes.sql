-- One row that is changed again and again: each call costs what the first did.
\ir setup.psql

CREATE FUNCTION pages_read() RETURNS numeric
RETURN (SELECT sum(pg_stat_get_xact_blocks_fetched(name))
	FROM unnest('{stream_catalog,stream_checkpoints}'::regclass[]) name);

-- Pages that the last 300 of 3,000 calls read, to those of the first 300.
CREATE FUNCTION growth(call text) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
	statement text := 'SELECT count(*) FROM generate_series($1, $2) n, LATERAL (SELECT ' || call || ' OFFSET 0) c';
	start numeric := pages_read();
	first numeric;
BEGIN
	EXECUTE statement USING 1, 300;
	first := pages_read() - start;
	EXECUTE statement USING 301, 2700;
	start := pages_read();
	EXECUTE statement USING 2701, 3000;
	RETURN (pages_read() - start) / first;
END $$;

SELECT count(stream_create(name, ttl => '1 day')), count(stream_append_batch(name, array_fill('x'::text, '{3000}'))) AS b
FROM unnest('{touched,configured,trimmed,sought,consumed}'::text[]) name \gset

SELECT cmp_ok(growth(call), '<', 2.0, call || ' repeated in one transaction')
FROM unnest(ARRAY[
	$$stream_touch('touched' || left('', n))$$,
	$$stream_configure('configured', max_entries => 10000 + n)$$,
	$$stream_trim('trimmed', n + 1)$$,
	$$stream_seek('c', 'sought', n)$$,
	$$stream_consume('c', 'consumed' || left('', n), 1)$$]) call;

SELECT is(max_entries, 13000::bigint, 'the last setting counts') FROM stream_info('configured');
SELECT is(first_seq, NULL, 'all is trimmed') FROM stream_info('trimmed');
SELECT is(array_agg(checkpoint), '{3000,3000}', 'the checkpoints are at the end') FROM stream_consumers;

-- The place where the session last found a row no longer holds it.
BEGIN;
SELECT stream_seek('c', 'sought', 1) \gset
SAVEPOINT moving;
SELECT stream_seek('c', 'sought', 2), stream_seek('c', 'sought', 3) AS b \gset
ROLLBACK TO moving;
SELECT is(seq, 2::bigint, 'a version that was rolled back is not found again') FROM stream_consume('c', 'sought', 1);
COMMIT;

VACUUM FULL stream_catalog, stream_checkpoints;
SELECT is(max_entries, 13000::bigint, 'a row is found after its page has gone') FROM stream_info('configured');

SELECT stream_configure('sought', max_entries => 10001), stream_configure('touched', max_entries => 10002) AS b \gset
VACUUM FULL stream_catalog;
SELECT count(*) FROM stream_list(), stream_info(stream) \gset
CLUSTER stream_catalog USING stream_catalog_name;
SELECT is(array_agg(i.stream_id ORDER BY l.stream), array_agg(l.stream_id ORDER BY l.stream), 'and after another has taken its place')
FROM stream_list() l, stream_info(l.stream) i;

SELECT stream_delete('touched') \gset
SELECT is(count(*), 0::bigint, 'a deleted stream is not found by its former name') FROM stream_info('touched');

SELECT * FROM finish();

-- Groups after their tables were changed by hand.
\ir groups.psql

-- A stream that is ready, one claimed, one parked and one finished.
CREATE PROCEDURE start_over() LANGUAGE sql AS $$
	SELECT stream_drop_group('g');
	SELECT stream_delete(stream) FROM stream_list();
	SELECT stream_create_group('g', 'o/', max_attempts => 1);
	SELECT stream_append(s, 'x') FROM unnest('{o/done,o/parked,o/claimed}'::text[]) s;
	SELECT take('g');
	SELECT stream_extend(c(), '1 hour');
	SELECT stream_ack(c(), 'o/done'), stream_fail(c(), 'o/parked', 1), stream_append('o/ready', 'x');
$$;
CREATE FUNCTION streams_of(taken text) RETURNS text
RETURN (SELECT string_agg(entry, ' ' ORDER BY entry) FROM string_to_table(taken, ' ') entry);
CREATE FUNCTION after(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	CALL start_over();
	EXECUTE statement;
	RETURN streams_of(take('g'));
END $$;

SELECT is(after('DELETE FROM stream_group_' || what), 'o/claimed:1 o/ready:1', 'deleting ' || what || ' ends claims, and strands nothing')
FROM unnest('{markers,claims,leases}'::text[]) what;
SELECT is(after('TRUNCATE stream_group_markers'), 'o/claimed:1 o/ready:1', 'TRUNCATE likewise');
SELECT is(standing('g', 'o/parked'), 'parked 0+1 1', 'a parked stream stays parked');
SELECT is(after('DELETE FROM stream_group_failures'), 'o/claimed:1 o/parked:1 o/ready:1', 'deleting a failure forgets it');
SELECT is(after('DELETE FROM stream_group_positions'), 'o/claimed:1 o/done:1 o/parked:1 o/ready:1', 'deleting positions replays');
SELECT throws_ok('UPDATE stream_group_positions SET seq = 9', '55000', NULL, 'an update is refused');

SELECT is(after($$INSERT INTO stream_entries (stream_id, seq, created_at, data) SELECT stream_id, 2, now(), 'x' FROM stream_info('o/done')$$),
	'o/done:2 o/ready:1', 'an entry inserted by hand reaches the group');

CALL start_over();
DELETE FROM stream_entries;
DELETE FROM stream_catalog;
SELECT is(stream_ack(c()) || take('g') || figures('g'), '10/0/0/0 0 0', 'streams deleted by hand leave no work');
CALL fill('o/done', 1);
SELECT is(take('g'), 'o/done:1', 'and their names start afresh');

CALL start_over();
SELECT stream_create_group('all', 'n/'), stream_append('n/old', 'x') \gset
SELECT stream_ack(claim) FROM stream_claim('all') \gset
DELETE FROM stream_entries WHERE stream_id = (SELECT stream_id FROM stream_info('n/old'));
DELETE FROM stream_catalog WHERE name = 'n/old' RETURNING setval('stream_last_id', id - 1) \gset
CALL fill('n/new', 1);
SELECT is(take('all'), 'n/new:1', 'a new stream inherits no position from one that was deleted by hand');

CALL start_over();
DELETE FROM stream_group_catalog;
SELECT raises($$stream_claim('g')$$, '42704', 'a group deleted by hand is gone');
CALL fill('o/more', 1);
SELECT is((SELECT count(*) FROM stream_group_markers) + (SELECT count(*) FROM stream_group_positions) +
	(SELECT count(*) FROM stream_group_claims) + (SELECT count(*) FROM stream_group_failures), 0::bigint, 'with its rows');

SELECT * FROM finish();

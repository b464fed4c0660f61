-- The C code reads and writes the tables directly.  After any change to them it
-- either works or raises an error.
SELECT stream_append_batch('s', '{a,b}', key => 'k'), stream_seek('c', 's', 0);
CREATE ROLE regress_user;
SELECT stream_grant('regress_user', 'read');

-- Makes a change, tries each kind of call after it, and undoes everything.
CREATE FUNCTION after_change(change text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	call text;
	outcomes text[];
BEGIN
	PERFORM stream_append('s', 'fills the caches');
	EXECUTE change;
	FOREACH call IN ARRAY ARRAY[
		$q$ SELECT stream_append('s', 'x', key => 'l') $q$,
		$q$ SELECT stream_append_batch('new', '{x,y}') $q$,
		$q$ SELECT stream_configure('s', ttl => '1 day', max_entries => 100) $q$,
		$q$ SELECT stream_consume('c', 's') $q$,
		$q$ SELECT stream_trim('s', 2) $q$,
		$q$ SELECT stream_close('s') $q$,
		$q$ SELECT stream_list() $q$,
		$q$ SELECT stream_blockers('s') $q$,
		$q$ TABLE stream_consumers $q$,
		$q$ SELECT stream_grant('regress_user', 'append') $q$,
		$q$ SET LOCAL ROLE regress_user; SELECT stream_read('s'); RESET ROLE $q$,
		$q$ SELECT stream_delete('s') $q$]
	LOOP
		BEGIN
			EXECUTE call;
		EXCEPTION WHEN OTHERS THEN
			outcomes := outcomes || SQLSTATE;
		END;
	END LOOP;
	RAISE SQLSTATE 'TEST0';
EXCEPTION WHEN SQLSTATE 'TEST0' THEN
	RETURN coalesce((SELECT string_agg(DISTINCT o, ' ') FROM unnest(outcomes) o), 'works');
END $$;

SELECT after_change(change) AS outcome, change FROM (VALUES
	('ALTER TABLE stream_entries ADD extra integer DEFAULT 1'),
	('ALTER TABLE stream_entries DROP bytes'),
	('ALTER TABLE stream_entries DROP key'),
	('ALTER TABLE stream_entries ALTER data TYPE integer USING 1'),
	('ALTER TABLE stream_entries ALTER seq TYPE numeric'),
	('ALTER TABLE stream_entries ALTER key TYPE text COLLATE "POSIX"'),
	('ALTER TABLE stream_entries ALTER data SET STORAGE EXTERNAL'),
	('ALTER TABLE stream_entries SET (fillfactor = 50)'),
	('ALTER TABLE stream_entries RENAME data TO renamed'),
	('ALTER TABLE stream_entries RENAME TO renamed'),
	('ALTER TABLE stream_entries DROP CONSTRAINT stream_entries_pkey'),
	('ALTER INDEX stream_entries_pkey RENAME TO renamed'),
	('DROP INDEX stream_entries_key'),
	('DROP INDEX stream_entries_key; CREATE INDEX stream_entries_key ON stream_entries (data)'),
	('DROP INDEX stream_entries_key; CREATE INDEX stream_entries_key ON stream_entries USING brin (stream_id, key)'),
	('DROP INDEX stream_entries_key; CREATE INDEX stream_entries_key ON stream_checkpoints (stream_id, consumer)'),
	('DROP INDEX stream_entries_key; CREATE TABLE stream_entries_key ()'),
	('ALTER TABLE stream_entries RENAME TO renamed; CREATE VIEW stream_entries AS TABLE renamed'),
	('ALTER TABLE stream_catalog ADD extra text'),
	('ALTER TABLE stream_catalog DROP metadata'),
	('ALTER TABLE stream_catalog ALTER ttl TYPE boolean USING true'),
	('ALTER TABLE stream_catalog DROP CONSTRAINT stream_catalog_name'),
	('ALTER TABLE stream_checkpoints ALTER consumer TYPE integer USING 1'),
	('ALTER TABLE stream_checkpoints DROP CONSTRAINT stream_checkpoints_pkey'),
	('ALTER TABLE stream_rechecks ADD extra text'),
	('ALTER TABLE stream_grants ALTER prefix TYPE integer USING 1'),
	('TRUNCATE stream_entries'),
	('TRUNCATE stream_catalog'),
	('ALTER EXTENSION streams DROP SEQUENCE stream_last_id; DROP SEQUENCE stream_last_id'),
	('TRUNCATE stream_checkpoints, stream_rechecks'),
	('TRUNCATE stream_grants'),
	('REINDEX TABLE stream_entries'),
	('CLUSTER stream_entries USING stream_entries_pkey')) AS t (change);

-- The wording, and recovery once the change is undone.
BEGIN;
ALTER TABLE stream_entries ALTER data TYPE integer USING 1;
SELECT stream_append('s', 'x');
ROLLBACK;
ALTER INDEX stream_entries_pkey RENAME TO renamed;
SELECT seq FROM stream_read('s');
ALTER INDEX renamed RENAME TO stream_entries_pkey;
SELECT stream_append('s', 'c');

-- Added indexes are maintained.
CREATE INDEX plain ON stream_entries (data);
CREATE INDEX partial ON stream_entries (seq) WHERE bytes IS NOT NULL;
CREATE INDEX expression ON stream_entries (upper(end_status));
CREATE INDEX on_catalog ON stream_catalog USING gin (metadata);
CREATE INDEX on_checkpoints ON stream_checkpoints (seq);
SELECT stream_append('s', 'd'), stream_append_batch('s', '{e,d}'), stream_append('s', 'f'::bytea), stream_close('s');
SELECT stream_configure('s', metadata => '{"a": 1}'), stream_seek('c', 's', 3);

SET enable_seqscan = off;
CREATE FUNCTION through(index text, query text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
	plan jsonb;
BEGIN
	EXECUTE 'EXPLAIN (FORMAT JSON) ' || query INTO plan;
	ASSERT plan @? format('$.**."Index Name" ? (@ == "%s")', index)::jsonpath, plan;
	RETURN QUERY EXECUTE query;
END $$;
SELECT index, ARRAY(SELECT through(index, query) ORDER BY 1) AS found FROM (VALUES
	('plain', $$SELECT seq::text FROM stream_entries WHERE data = 'd'$$),
	('partial', $$SELECT seq::text FROM stream_entries WHERE bytes IS NOT NULL$$),
	('expression', $$SELECT seq::text FROM stream_entries WHERE upper(end_status) = 'DONE'$$),
	('on_catalog', $$SELECT name::text COLLATE "default" FROM stream_catalog WHERE metadata @> '{"a": 1}'$$),
	('on_checkpoints', $$SELECT seq::text FROM stream_checkpoints WHERE seq = 3$$)) AS t (index, query);
RESET enable_seqscan;

-- An added index can refuse an entry; the stream goes on.
SELECT stream_append('u', 'once');
CREATE UNIQUE INDEX no_repeats ON stream_entries (data) WHERE data = 'once';
SELECT stream_append_batch('u', '{fine,once}');
SELECT stream_append('u', 'next');
DROP INDEX plain, partial, expression, on_catalog, on_checkpoints, no_repeats;

-- Rewrites move every row, and the indexes get new identities.
VACUUM FULL stream_entries, stream_catalog, stream_checkpoints, stream_grants;
SELECT stream_append('u', 'after VACUUM FULL');
REINDEX TABLE CONCURRENTLY stream_entries;
REINDEX TABLE CONCURRENTLY stream_catalog;
SELECT stream_append('u', 'after REINDEX');
SELECT seq, data FROM stream_read('u');
SELECT stream_append_batch('s', '{a,b}', key => 'k') AS retried;

-- Emptying all tables is a fresh start.
TRUNCATE stream_catalog, stream_entries, stream_checkpoints, stream_rechecks;
SELECT stream_append('u', 'again'), stream_append('s', 'again');

DROP FUNCTION after_change, through;
DROP ROLE regress_user;
DROP EXTENSION streams;
CREATE EXTENSION streams;

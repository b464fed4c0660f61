-- Who may run a group, watch it, and erase.
\ir groups.psql

DROP ROLE IF EXISTS regress_reader, regress_worker, regress_narrow, regress_manager, regress_watcher, regress_outsider;
SELECT format('CREATE ROLE regress_%s', r) FROM unnest('{reader,worker,narrow,manager,outsider}'::text[]) r \gexec
CREATE ROLE regress_watcher IN ROLE pg_monitor;
SELECT stream_grant('regress_reader', 'read', 'o/'), stream_grant('regress_worker', 'consume', 'o/'), stream_grant('regress_manager', 'manage', 'o/') \gset
SELECT count(stream_grant(r, p, prefix)) FROM (VALUES ('regress_narrow', 'o/a'), ('regress_outsider', 'x/')) t (r, prefix),
	unnest('{read,append,consume,manage}'::text[]) p \gset

SELECT stream_create_group('g', 'o/', max_attempts => 1, dead_letters => 'dead'), stream_append('o/a', 'x') \gset
CALL bury('g');
SELECT stream_append('o/a', 'x'), stream_append('o/b', 'x') AS b, stream_pause_group('g') \gset

-- Runs a query as a role and rolls it back.  Returns its result, or else its SQLSTATE.
CREATE FUNCTION as_role(role text, query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text;
BEGIN
	EXECUTE 'SET LOCAL ROLE regress_' || role;
	EXECUTE 'SELECT (' || query || ')::text' INTO result;
	RAISE SQLSTATE 'UNDO1';
EXCEPTION WHEN OTHERS THEN
	RETURN CASE SQLSTATE WHEN 'UNDO1' THEN coalesce(result, '') ELSE SQLSTATE END;
END $$;

-- The roles that may make a call.  All others must get 42501.
CREATE FUNCTION allowed(call text) RETURNS text
RETURN (SELECT coalesce(string_agg(role, ' '), '')
	FROM unnest('{reader,worker,narrow,manager,watcher,outsider}'::text[]) role, as_role(role, call) result
	WHERE result <> '42501');

SELECT is(allowed(call), 'worker', call || ' needs consume over the prefix')
FROM unnest(ARRAY[$$stream_pause_group('g')$$, $$stream_resume_group('g')$$, $$stream_retry_group('g')$$, $$stream_retry_group('g', 'o/a')$$]) call;
SELECT is(allowed($$stream_reset_group('g', now())$$), 'manager', 'resetting needs manage over the prefix');
SELECT is(allowed($$stream_redrive('g')$$), '', 'redriving also needs read on the dead letters');
SELECT count(stream_grant('regress_' || r, 'read', 'dead')) FROM unnest('{reader,worker,narrow}'::text[]) r \gset
SELECT is(allowed($$stream_redrive('g')$$) || as_role('worker', $$stream_redrive('g')$$), 'worker1', 'and with both it works');
SELECT stream_revoke('regress_worker', 'read', 'dead'), stream_configure_group('g', dead_letters => 'other'), stream_grant('regress_worker', 'read', 'other') \gset
SELECT is(as_role('worker', $$stream_redrive('g')$$), '0', 'letters in a former stream need read on that');

SELECT is(allowed($$stream_erase('o/a')$$), 'narrow manager', 'erasing needs manage');
SELECT is(allowed($$stream_erase('o/none', 1)$$), 'manager', 'whether or not the stream exists');
SELECT is(as_role('narrow', $$stream_erase('o/a') || (SELECT count(*) FROM stream_read('dead'))::text$$), '21', 'and nothing on the dead letters');

SELECT is(as_role(role, $$SELECT string_agg(stream, ' ') FROM stream_group_status('g')$$), streams, role || ' sees the status of "' || streams || '"')
FROM (VALUES ('reader', 'o/a o/b'), ('worker', 'o/a o/b'), ('watcher', 'o/a o/b'), ('narrow', 'o/a'), ('manager', ''), ('outsider', '')) t (role, streams);
SELECT is(as_role('outsider', $$SELECT count(*) FROM stream_group_status('none')$$), '0', 'an outsider cannot tell it from no group');
SELECT is(as_role(role, 'SELECT group_name FROM stream_paused_groups'), groups, role || ' sees the pauses of "' || groups || '"')
FROM (VALUES ('reader', 'g'), ('worker', 'g'), ('watcher', 'g'), ('narrow', ''), ('outsider', '')) t (role, groups);
SELECT is(allowed('SELECT count(*) FROM stream_group_' || what), '', 'nobody reads the table of ' || what) FROM unnest('{letters,redrives}'::text[]) what;

BEGIN READ ONLY;
SELECT as_role('worker', $$stream_pause_group('g')$$) || as_role('worker', $$stream_resume_group('g')$$) || as_role('worker', $$stream_retry_group('g')$$) ||
	as_role('worker', $$stream_redrive('g')$$) || as_role('manager', $$stream_reset_group('g', now())$$) || as_role('manager', $$stream_erase('o/a')$$) AS codes \gset
COMMIT;
SELECT is(:'codes'::text, repeat('25006', 6), 'none of them runs in a read-only transaction');

DELETE FROM stream_grants;
DROP ROLE regress_reader, regress_worker, regress_narrow, regress_manager, regress_watcher, regress_outsider;
SELECT * FROM finish();

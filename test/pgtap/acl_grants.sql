-- Who may call what.
\ir setup.psql

DROP ROLE IF EXISTS regress_user, regress_group, regress_owner, regress_monitor, "regress_Odd Name";
CREATE ROLE regress_user;
CREATE ROLE regress_group;
CREATE ROLE regress_owner;
CREATE ROLE regress_monitor IN ROLE pg_read_all_stats;

-- Runs a statement as a role and rolls it back.  Returns its result, or its SQLSTATE.
CREATE FUNCTION as_role(who text, statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text;
BEGIN
	PERFORM set_config('role', who, true);
	EXECUTE statement INTO result;
	RAISE SQLSTATE 'TEST0';
EXCEPTION
	WHEN SQLSTATE 'TEST0' THEN RETURN result;
	WHEN OTHERS THEN RETURN SQLSTATE;
END $$;

CREATE FUNCTION may(who text, call text) RETURNS text
RETURN as_role(who, $$SELECT 'yes' FROM (SELECT count(*) FROM $$ || call || ') c');

CREATE FUNCTION may_read(who text, stream text) RETURNS text
RETURN may(who, format('stream_read(%L)', stream));

CREATE FUNCTION sees(who text, source text) RETURNS text
RETURN as_role(who, $$SELECT coalesce(string_agg(stream, ' ' ORDER BY stream COLLATE "C"), '') FROM $$ || source);

CREATE TABLE calls (needs text, call text);
INSERT INTO calls VALUES
	('nothing', $$stream_notify('%s', 'x')$$),
	('nothing', $$stream_channel('%s')$$),
	('read', $$stream_read('%s')$$),
	('read', $$stream_read('%s', 1, wait => '1 ms')$$),
	('read', $$stream_read_many('{%s}')$$),
	('read', $$stream_info('%s')$$),
	('read', $$stream_info('%s/absent')$$),
	('read', $$stream_blockers('%s')$$),
	('append', $$stream_append('%s', 'x')$$),
	('append', $$stream_append('%s/absent', 'x')$$),
	('append', $$stream_append('%s', 'first', key => 'k')$$),
	('append', $$stream_append('%s', '1'::json)$$),
	('append', $$stream_append('%s', '1'::jsonb)$$),
	('append', $$stream_append('%s', 'x'::bytea)$$),
	('append', $$stream_append_batch('%s', '{x}')$$),
	('append', $$stream_append_batch('%s', '{}')$$),
	('append', $$stream_append_batch('%s', '{1}'::json[])$$),
	('append', $$stream_append_batch('%s', '{1}'::jsonb[])$$),
	('append', $$stream_append_batch('%s', '{x}'::bytea[])$$),
	('append', $$stream_create('%s/absent', ttl => '1 day')$$),
	('append', $$stream_close('%s')$$),
	('append', $$stream_touch('%s')$$),
	('consume', $$stream_consume('c', '%s')$$),
	('consume', $$stream_seek('c', '%s', 0)$$),
	('consume', $$stream_drop_consumer('c', '%s')$$),
	('manage', $$stream_configure('%s', ttl => '1 day')$$),
	('manage', $$stream_trim('%s', 2)$$),
	('manage', $$stream_delete('%s')$$),
	('manage', $$stream_delete('%s/absent')$$),
	('ownership', $$stream_grant('regress_group', 'read', '%s')$$),
	('ownership', $$stream_revoke('regress_monitor', 'manage', '%s')$$);

-- Tries every call on a stream, and expects exactly those with these needs to pass.
CREATE FUNCTION holds(who text, stream text, privileges text[]) RETURNS SETOF text BEGIN ATOMIC
	SELECT is(may(who, format(call, stream)), CASE WHEN needs = ANY (privileges || '{nothing}') THEN 'yes' ELSE '42501' END,
		format('%s with %s: %s', who, privileges, format(call, stream)))
	FROM calls;
END;

SELECT count(stream_append(name, 'first', key => 'k')), count(stream_seek('c', name, 0)) AS b
FROM unnest('{read,append,consume,manage,none,tenant/1,tenant/10,tenant/2}'::text[]) name \gset
SELECT stream_grant('regress_monitor', 'manage', 'none') \gset

SELECT holds('regress_user', 'none', '{}');
SELECT is(sees('regress_user', 'stream_list()'), '', 'without a grant stream_list is empty');
SELECT is(sees('regress_user', 'stream_consumers'), '', 'and so is stream_consumers');

-- Each privilege, on the stream named after it, and nothing more.
SELECT count(stream_grant(role => 'regress_user', privilege => p, prefix => p)) FROM unnest('{read,append,consume,manage}'::text[]) p \gset
SELECT holds('regress_user', p, ARRAY[p]) FROM unnest('{read,append,consume,manage}'::text[]) p;
SELECT is(sees('regress_user', 'stream_list()'), 'read', 'stream_list shows what may be read');
SELECT is(sees('regress_user', source), 'consume read', source || ' shows what may be read or consumed')
FROM unnest('{stream_consumers,stream_get_consumers()}'::text[]) source;

SELECT is(may('regress_user', $$stream_read_many('{read,none}')$$), '42501', 'stream_read_many checks every stream');
SELECT is(as_role('regress_user', $$SELECT string_agg(concat_ws(' ', stream, data, error), ', ' ORDER BY stream)
	FROM stream_read_many('{none,read,absent}', raise_errors => false)$$),
	'absent 42501, none 42501, read first', 'or reports it, whether the stream exists or not');
SELECT is(may('regress_user', format($$stream_read('read', stream_id => %s)$$, stream_id)), 'ST004',
	'a stream_id does not lead to another stream') FROM stream_info('none');

-- The tables
SELECT is(as_role('regress_user', format(statement, name)), '42501', format(statement, name))
FROM unnest('{stream_catalog,stream_entries,stream_checkpoints,stream_rechecks,stream_grants}'::text[]) name,
	unnest(ARRAY['SELECT 1 FROM %s', 'INSERT INTO %s DEFAULT VALUES RETURNING 1', 'DELETE FROM %s RETURNING 1']) statement;
SELECT is(may('regress_user', $$setval('stream_last_id', 1)$$), '42501', 'the id sequence is closed too');

-- Prefixes
SELECT stream_grant('regress_user', 'read', 'tenant/1'), stream_grant('regress_user', 'read', 'a%_') AS b \gset
SELECT is(may_read('regress_user', stream), expected, 'prefixes tenant/1 and a%_ on ' || stream) FROM (VALUES
	('tenant/1', 'yes'), ('tenant/1/x', 'yes'), ('tenant/10', 'yes'), ('a%_b', 'yes'),
	('tenant/', '42501'), ('tenant/2', '42501'), ('Tenant/1', '42501'), ('x/tenant/1', '42501'),
	('abc', '42501')) AS t (stream, expected);
SELECT is(sees('regress_user', $$stream_list('tenant')$$), 'tenant/1 tenant/10', 'stream_list applies both prefixes');

SET client_min_messages = error;
SELECT stream_revoke('regress_user', 'read', 'tenant/10'), stream_revoke('regress_user', 'read') AS b,
	stream_revoke('regress_user', 'append', 'tenant/1') AS c \gset
SET client_min_messages = warning;
SELECT is(may_read('regress_user', 'tenant/10'), 'yes', 'a revoke matches only the very same grant');
SELECT stream_grant('regress_user', 'read', 'tenant/1') \gset
SELECT stream_revoke(role => 'regress_user', privilege => 'read', prefix => 'tenant/1') \gset
SELECT is(may_read('regress_user', 'tenant/1'), '42501', 'one revoke undoes a grant made twice');

BEGIN;
SELECT stream_grant('regress_user', 'read') \gset
SELECT may_read('regress_user', 'none') AS inside \gset
ROLLBACK;
SELECT is(:'inside'::text, 'yes', 'a grant counts in its own transaction; the default prefix covers all');
SELECT is(may_read('regress_user', 'none'), '42501', 'and rolls back');

-- Membership and public
SELECT stream_grant('regress_group', 'read', 'group') \gset
SELECT is(may_read('regress_user', 'group'), '42501', 'not yet a member');
GRANT regress_group TO regress_user;
SELECT is(may_read('regress_user', 'group'), 'yes', 'a member has the grants of its role');
SELECT is(may_read('regress_group', 'read'), '42501', 'not the other way round');
GRANT regress_user TO regress_monitor;
SELECT is(may_read('regress_monitor', 'group'), 'yes', 'membership is transitive');
REVOKE regress_user FROM regress_monitor;
REVOKE regress_group FROM regress_user;
SELECT is(may_read('regress_user', 'group'), '42501', 'and ends with REVOKE');
ALTER ROLE regress_user NOINHERIT;
GRANT regress_group TO regress_user;
SELECT is(may_read('regress_user', 'group'), '42501', 'NOINHERIT inherits nothing');

SELECT stream_grant('public', 'read', 'open') \gset
SELECT is(may_read('regress_user', 'open'), 'yes', 'public is every role');
SELECT stream_revoke('public', 'read', 'open') \gset
SELECT is(may_read('regress_user', 'open'), '42501', 'until it is revoked');

-- Renamed, dropped and promoted roles
ALTER ROLE regress_group RENAME TO "regress_Odd Name";
SELECT is(may_read('regress_Odd Name', 'group'), 'yes', 'grants follow a renamed role');
SELECT succeeds($$stream_grant('regress_Odd Name', 'append')$$, 'a role''s name is taken as it is, without quotes');
SELECT lives_ok('DROP ROLE "regress_Odd Name"', 'a role with grants can be dropped');
CREATE ROLE regress_group;
SELECT is(may_read('regress_group', 'group'), '42501', 'a new role of its name has none of them');
ALTER ROLE regress_group SUPERUSER;
SELECT is(may_read('regress_group', 'group'), 'yes', 'a superuser needs none');
ALTER ROLE regress_group NOSUPERUSER;
SELECT is(may_read('regress_group', 'group'), '42501', 'for as long as it is one');

CREATE FUNCTION read_for_caller() RETURNS text SECURITY DEFINER RETURN entries('read');
ALTER FUNCTION read_for_caller OWNER TO regress_user;
SELECT is(as_role('regress_group', 'SELECT read_for_caller()'), '1:first', 'SECURITY DEFINER uses its owner''s grants');

-- stream_capture
CREATE TABLE captured (id integer);
ALTER TABLE captured OWNER TO regress_group;
GRANT ALL ON captured TO regress_user;
CREATE TRIGGER capture AFTER INSERT ON captured FOR EACH ROW EXECUTE FUNCTION stream_capture('append');
SELECT is(as_role('regress_user', 'INSERT INTO captured VALUES (1) RETURNING id'), '42501',
	'stream_capture does not use the writer''s grant');
SELECT throws_ok('INSERT INTO captured VALUES (1)', '42501', NULL, 'not even a superuser''s');
SELECT stream_grant('regress_group', 'append', 'append'), stream_revoke('regress_user', 'append', 'append') \gset
SET ROLE regress_user;
INSERT INTO captured VALUES (2);
RESET ROLE;
SELECT is(data::jsonb -> 'new', '{"id": 2}', 'it uses the table owner''s') FROM stream_read('append', 1);
SELECT is(may('regress_user', $$stream_append('append', 'x')$$), '42501', 'which does not rub off on the writer');

\set create_trigger 'CREATE OR REPLACE TRIGGER capture AFTER DELETE ON captured FOR EACH ROW EXECUTE FUNCTION stream_capture(''append'')'
SET ROLE regress_user;
SELECT throws_ok(:'create_trigger', '42501', NULL, 'TRIGGER on a table does not lend its owner''s grant, to replace a trigger');
RESET ROLE;
DROP TRIGGER capture ON captured;
SET ROLE regress_user;
SELECT throws_ok(:'create_trigger', '42501', NULL, 'or to create one');
RESET ROLE;
SELECT stream_grant('regress_user', 'append', 'append'), stream_revoke('regress_group', 'append', 'append') \gset
SET ROLE regress_user;
SELECT lives_ok(:'create_trigger', 'a grant of one''s own allows that');
SET ROLE regress_group;
SELECT lives_ok(:'create_trigger', 'the table''s owner needs none until the trigger fires');
RESET ROLE;
SELECT stream_grant('regress_group', 'append', 'append'), stream_revoke('regress_user', 'append', 'append') \gset

-- The database's owner, and stream_status
SELECT datdba::regrole AS first_owner FROM pg_database WHERE datname = current_database() \gset
SELECT is(may_read('regress_owner', 'none'), '42501', 'not yet the owner');
ALTER DATABASE :"DBNAME" OWNER TO regress_owner;
SELECT holds('regress_owner', 'none', '{read,append,consume,manage,ownership}');
SELECT is(sees('regress_owner', source), sees('none', source), 'the owner sees all of ' || source)
FROM unnest('{stream_list(),stream_consumers}'::text[]) source;
SELECT is(may('regress_owner', 'stream_entries'), 'yes', 'the owner may read the tables, for pg_dump');
SELECT is(as_role('regress_owner', 'DELETE FROM stream_entries RETURNING 1'), '42501', 'but not write them');
SELECT is(as_role('regress_owner', $$SELECT string_agg(database, ' ') FROM stream_status$$), current_database()::text COLLATE "default",
	'stream_status shows the owner this database');
SELECT is(as_role(who, 'SELECT count(*) FROM stream_status WHERE database = current_database()'), expected,
	'rows of stream_status for ' || who)
FROM (VALUES ('regress_monitor', '1'), ('regress_user', '0')) AS t (who, expected);
GRANT regress_owner TO regress_group;
SELECT is(may_read('regress_group', 'none'), 'yes', 'a member of the owner is an owner');
ALTER DATABASE :"DBNAME" OWNER TO :first_owner;
SELECT is(may_read('regress_owner', 'none'), '42501', 'a former owner is not');

SELECT is(may('regress_user', $$set_config('streams.max_entry_size', '1GB', true)$$), '42501',
	'a user cannot raise streams.max_entry_size');

DROP OWNED BY regress_user, regress_group CASCADE;
DROP ROLE regress_user, regress_group, regress_owner, regress_monitor;

SELECT * FROM finish();

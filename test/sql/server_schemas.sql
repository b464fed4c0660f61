-- The extension works in any schema, under any search_path, and whatever other
-- roles have left there.
DROP EXTENSION streams;
CREATE ROLE regress_user;
CREATE SCHEMA "Odd Schema";
CREATE SCHEMA decoys;
GRANT ALL ON SCHEMA "Odd Schema", decoys TO regress_user;

-- Calls most functions once, with the extension in the given schema.
CREATE FUNCTION public.exercise(home text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
	call pg_catalog.text;
BEGIN
	FOREACH call IN ARRAY ARRAY[
		$q$ %I.stream_append('s', 'a', key => 'k') r $q$,
		$q$ %I.stream_append_batch('s', '{1,2}'::pg_catalog.jsonb[]) r $q$,
		$q$ (SELECT seq, data FROM %I.stream_consume('c', 's', 1)) r $q$,
		$q$ %I.stream_trim('s', 2) r $q$,
		$q$ %I.stream_close('s') r $q$,
		$q$ (SELECT seq, data FROM %I.stream_read('s', 2)) r $q$,
		$q$ (SELECT stream, first_seq, last_seq FROM %I.stream_list()) r $q$,
		$q$ %I.stream_consumers r $q$,
		$q$ %I.stream_delete('s') r $q$]
	LOOP
		RETURN QUERY EXECUTE pg_catalog.format('SELECT r::pg_catalog.text FROM %s', pg_catalog.format(call, home));
	END LOOP;
END $$;

-- Decoys in the target schema, named like what an install script tends to use,
-- some a closer match than the real thing.  Any use of one is an error.
SET ROLE regress_user;
SET search_path = "Odd Schema";
CREATE FUNCTION sprung() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'a decoy was used'; END $$;
CREATE FUNCTION setval(regclass, integer, boolean) RETURNS boolean RETURN sprung();
CREATE FUNCTION pg_extension_config_dump(text, text) RETURNS boolean RETURN sprung();
CREATE FUNCTION format(text, regclass) RETURNS boolean RETURN sprung();
CREATE FUNCTION unnest(text[]) RETURNS boolean RETURN sprung();
DO $$
DECLARE
	pair text[];
BEGIN
	FOREACH pair SLICE 1 IN ARRAY '{{oid,regclass},{regclass,oid},{oid,integer},{regrole,oid},{text,regclass},{text,regrole},
		{text,regprocedure},{name,text},{text,text},{oid,oid},{name,name}}'::text[]
	LOOP
		EXECUTE format('CREATE FUNCTION trap(%1$s, %2$s) RETURNS boolean RETURN sprung();
			CREATE OPERATOR = (function = trap, leftarg = %1$s, rightarg = %2$s);
			CREATE OPERATOR <> (function = trap, leftarg = %1$s, rightarg = %2$s);
			CREATE OPERATOR || (function = trap, leftarg = %1$s, rightarg = %2$s)', pair[1], pair[2]);
	END LOOP;
END $$;
CREATE DOMAIN text AS pg_catalog.text CHECK (sprung());
CREATE DOMAIN jsonb AS pg_catalog.jsonb CHECK (sprung());
CREATE DOMAIN regclass AS pg_catalog.regclass CHECK (sprung());
CREATE VIEW pg_depend AS SELECT sprung();
CREATE VIEW pg_roles AS SELECT sprung();
CREATE COLLATION "C" FROM "POSIX";

-- An object with one of the extension's own names stops the installation.
CREATE TABLE stream_entries ();
RESET ROLE;
\set VERBOSITY sqlstate
CREATE EXTENSION streams SCHEMA "Odd Schema";
\set VERBOSITY default
DROP TABLE stream_entries;

CREATE EXTENSION streams SCHEMA "Odd Schema";
RESET search_path;

-- No member depends on a decoy.
SELECT pg_describe_object(uses.classid, uses.objid, 0)
FROM pg_depend member
JOIN pg_depend uses USING (classid, objid)
JOIN pg_shdepend owner ON (owner.classid, owner.objid) = (uses.refclassid, uses.refobjid)
WHERE member.deptype = 'e' AND owner.deptype = 'o' AND owner.refobjid = 'regress_user'::regrole
	AND owner.dbid = (SELECT oid FROM pg_database WHERE datname = current_database());

-- The schema need not be on the search_path.
CREATE TABLE usual AS SELECT * FROM exercise('Odd Schema');
TABLE usual;
CREATE FUNCTION public.works(home text) RETURNS boolean
RETURN ARRAY(SELECT exercise(home)) = ARRAY(TABLE usual);
GRANT SELECT ON usual TO regress_user;

-- Tables of the same names come first on the search_path, and Postgres's own objects last.
SELECT count("Odd Schema".stream_grant('regress_user', p, 's')) FROM unnest('{read,append,consume,manage}'::text[]) p;
SET ROLE regress_user;
CREATE TEMP TABLE stream_catalog (id bigint);
CREATE TABLE decoys.stream_entries (seq bigint);
CREATE TABLE decoys.stream_grants AS SELECT 'regress_user'::regrole AS role, 'append' AS privilege, '' AS prefix;
SET search_path = pg_temp, decoys, "Odd Schema", pg_catalog;
SELECT public.works('Odd Schema');
SELECT stream_append('not granted', 'x');
SELECT (SELECT count(*) FROM stream_catalog) AS in_catalog_decoy, (SELECT count(*) FROM stream_entries) AS in_entries_decoy;
SET search_path = '';
SELECT public.works('Odd Schema');
RESET search_path;
RESET ROLE;
DROP TABLE pg_temp.stream_catalog;

-- It can move, in a session that has used it, with its entries and grants.
SELECT "Odd Schema".stream_append('kept', 'before');
SELECT "Odd Schema".stream_grant('regress_user', 'read', 'kept');
CREATE SCHEMA moved;
ALTER EXTENSION streams SET SCHEMA moved;
CREATE TABLE "Odd Schema".stream_entries (seq bigint);
SELECT moved.stream_append('kept', 'moved');
BEGIN;
ALTER SCHEMA moved RENAME TO renamed;
SELECT renamed.stream_append('kept', 'lost');
ROLLBACK;
ALTER SCHEMA moved RENAME TO renamed;
SELECT renamed.stream_append('kept', 'renamed');
GRANT USAGE ON SCHEMA renamed TO regress_user;
SET ROLE regress_user;
SELECT seq, data FROM renamed.stream_read('kept');
RESET ROLE;
SELECT renamed.stream_delete('kept');
SELECT works('renamed');
DROP EXTENSION streams;

-- Default privileges neither open the tables nor close the functions.
CREATE ROLE regress_stranger;
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO regress_stranger WITH GRANT OPTION;
ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO PUBLIC;
ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO regress_stranger;
ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC;
ALTER DEFAULT PRIVILEGES REVOKE ALL ON TYPES FROM PUBLIC;
CREATE EXTENSION streams;
-- A row for each kind of relation, as long as all of a kind are alike.
SELECT DISTINCT relkind, ARRAY(
	SELECT coalesce(rolname, 'public') || ' ' || privilege_type
	FROM aclexplode(relacl) LEFT JOIN pg_roles r ON r.oid = grantee
	WHERE grantee <> relowner ORDER BY 1) AS granted
FROM pg_class JOIN pg_depend ON (classid, objid, deptype) = (pg_class.tableoid, oid, 'e')
WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'streams')
ORDER BY 1, 2;
SELECT oid::regprocedure AS closed FROM pg_proc
WHERE proname LIKE 'stream\_%' AND NOT has_function_privilege('regress_user', oid, 'EXECUTE');
SELECT count(stream_grant('regress_user', p)) FROM unnest('{read,append,consume,manage}'::text[]) p;
SET ROLE regress_user;
SELECT works('public');
RESET ROLE;
ALTER DEFAULT PRIVILEGES IN SCHEMA public REVOKE ALL ON TABLES FROM PUBLIC;
ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO PUBLIC;
ALTER DEFAULT PRIVILEGES GRANT ALL ON TYPES TO PUBLIC;

SET client_min_messages = warning;
DROP EXTENSION streams;
DROP FUNCTION works, exercise;
DROP TABLE usual;
DROP SCHEMA "Odd Schema", decoys, renamed CASCADE;
DROP OWNED BY regress_user, regress_stranger;
DROP ROLE regress_user, regress_stranger;
CREATE EXTENSION streams;

-- Thousands of grants: the right answers, at a cost that follows the role's own.
\ir setup.psql

BEGIN;
CREATE ROLE regress_wide;
CREATE ROLE regress_member IN ROLE regress_wide;
CREATE ROLE regress_pool;
DO $$
BEGIN
	FOR n IN 1..100 LOOP
		EXECUTE format('CREATE ROLE regress_tenant_%s ROLE regress_pool', n);
		PERFORM stream_grant('regress_tenant_' || n, 'read', 'tenant/' || n || '/');
	END LOOP;
END $$;

CREATE FUNCTION grants_read() RETURNS bigint
RETURN pg_stat_get_xact_tuples_returned('stream_grants'::regclass) +
	pg_stat_get_xact_tuples_returned('stream_grants_pkey'::regclass);

CREATE FUNCTION readable(who text, names text[]) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
	refused text[];
BEGIN
	PERFORM set_config('role', who, true);
	refused := ARRAY(SELECT stream FROM stream_read_many(names, raise_errors => false));
	RESET ROLE;
	RETURN ARRAY(SELECT unnest(names) EXCEPT SELECT unnest(refused) ORDER BY 1);
END $$;

-- Prefixes of several lengths, of which some begin others
CREATE TABLE prefixes AS SELECT DISTINCT left(md5(n::text), 2 + least(n % 40, 3)) AS prefix FROM generate_series(1, 2000) n;
CREATE TABLE names AS SELECT DISTINCT left(md5(n::text), 1 + n % 7) AS name FROM generate_series(1500, 2500) n;
SELECT count(stream_grant('regress_wide', 'read', prefix)) FROM prefixes \gset

SELECT is(readable(who, ARRAY(TABLE names)),
	ARRAY(SELECT name FROM names WHERE EXISTS (SELECT FROM prefixes WHERE starts_with(name, prefix)) ORDER BY 1),
	who || ' may read just the names that one of 2,000 prefixes begins')
FROM unnest('{regress_wide,regress_member}'::text[]) who;
SELECT is(readable('regress_pool', '{tenant/1/a,tenant/100/,tenant/101/a,tenant/,tenant/5}'), '{tenant/1/a,tenant/100/}',
	'a member of 100 roles has the grants of each');

SELECT grants_read() AS before \gset
SELECT stream_grant('regress_wide', 'append', 'one more'), stream_revoke('regress_wide', 'append', 'one more') \gset
SELECT cmp_ok(grants_read() - :before, '<', 400::bigint, 'a grant or a revoke reads a page of the others');

SELECT grants_read() AS before \gset
SELECT ok(bool_and(readable('regress_tenant_' || n, ARRAY['tenant/' || n || '/a', 'tenant/0/a']) = ARRAY['tenant/' || n || '/a']),
	'100 roles in turn each have their own grant')
FROM generate_series(1, 3), generate_series(1, 100) n;
SELECT is(grants_read() - :before, 100::bigint, 'and each grant is read once');

SELECT readable('regress_wide', '{a}') \gset
SELECT grants_read() AS before \gset
SET ROLE regress_wide;
SELECT throws_ok($$SELECT stream_info('refused')$$, '42501', NULL, 'a call is refused');
RESET ROLE;
SELECT is(grants_read(), :before::bigint, 'without reading the grants again');

-- Several changes in one transaction, and in one subtransaction
SAVEPOINT granting;
SELECT stream_grant('regress_member', 'read', 'x') \gset
SELECT readable('regress_member', '{x,y}') AS first \gset
SELECT stream_grant('regress_member', 'read', 'y') \gset
SELECT readable('regress_member', '{x,y}') AS second \gset
ROLLBACK TO granting;
SELECT is(:'first' || :'second' || readable('regress_member', '{x,y}')::text, '{x}{x,y}{}',
	'each change counts at once, until it is rolled back');

DROP ROLE regress_tenant_7, regress_wide;
SELECT count(stream_grant('public', 'manage', 'again')) FROM generate_series(1, 1000) \gset
SELECT is(count(*), 100::bigint, 'later changes clear away the grants of dropped roles') FROM stream_grants;

SELECT * FROM finish();
ROLLBACK;

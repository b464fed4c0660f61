package StreamsTest::Members;

# The extension's objects, whichever there are.
#
# members(db)             Sorted lines that describe each object, its parts and
#                         its privileges, without the name of the schema.
# create_dependents(db)   A user's view over each table and view, and a view and
#                         a function over each function, in schema "mine".
# dependents(db)          The definitions of those.

use strict;
use warnings;

use Exporter 'import';

our @EXPORT = qw(members create_dependents dependents);

my $MEMBERS = q{
WITH extension AS (SELECT * FROM pg_extension WHERE extname = 'streams'),
member AS (
	SELECT classid, objid, pg_describe_object(classid, objid, 0) AS name
	FROM pg_depend JOIN extension e ON refobjid = e.oid
	WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e'),
relation AS (
	SELECT name, c.* FROM member JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid)),
routine AS (
	SELECT name, p.* FROM member JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)),
type AS (
	SELECT name, t.* FROM member JOIN pg_type t ON (t.tableoid, t.oid) = (classid, objid))
};

my @DESCRIPTIONS = (
	q{SELECT extversion, extrelocatable, extconfig::regclass[]::text, extcondition::text FROM extension},
	q{SELECT name FROM member},
	q{SELECT name, objsubid, description FROM member
	JOIN pg_description ON (classoid, objoid) = (classid, objid)},
	q{SELECT name, pg_get_functiondef(oid) FROM routine},
	q{SELECT name, typtype, typbasetype::regtype, typnotnull, typdefault FROM type},
	q{SELECT name, r.relpersistence, r.relreplident, r.relrowsecurity, r.reloptions::text, toast.reloptions::text,
		pg_get_viewdef(r.oid)
	FROM relation r LEFT JOIN pg_class toast ON toast.oid = r.reltoastrelid},
	q{SELECT name, attnum, attname, format_type(atttypid, atttypmod), attcollation::regcollation,
		attnotnull, atthasdef, attstorage, attacl::text
	FROM relation JOIN pg_attribute ON attrelid = oid AND attnum > 0},
	q{SELECT name, pg_get_indexdef(indexrelid), indisvalid FROM relation JOIN pg_index ON indrelid = oid},
	q{SELECT name, conname, pg_get_constraintdef(c.oid) FROM member
	JOIN pg_constraint c ON objid IN (conrelid, contypid)},
	q{SELECT name, pg_get_triggerdef(t.oid), tgenabled FROM relation r JOIN pg_trigger t ON tgrelid = r.oid},
	q{SELECT name, seqstart, seqincrement, seqmin, seqmax, seqcache, seqcycle
	FROM relation JOIN pg_sequence ON seqrelid = oid},

	# Not of types, which nobody needs a privilege on to call the functions.
	q{SELECT 'privilege', name, grantee::regrole, privilege_type, is_grantable
	FROM (SELECT name, relowner, relacl FROM relation
		UNION ALL SELECT name, proowner, coalesce(proacl, acldefault('f', proowner)) FROM routine)
		AS object (name, owner, acl), aclexplode(acl)
	WHERE grantee <> owner});

sub members
{
	my ($db) = @_;
	my $schema =
	  $db->value("$MEMBERS SELECT extnamespace::regnamespace FROM extension");

	$db->run("BEGIN; SET LOCAL search_path = $schema");
	my @lines = map {
		join '|', map { $_ // '' } @$_
	} map { @{ $db->run("$MEMBERS $_") } } @DESCRIPTIONS;
	$db->run('COMMIT');
	return [ sort map { s/\Q$schema\E\.//gr } @lines ];
}

sub create_dependents
{
	my ($db) = @_;

	$db->run('CREATE SCHEMA mine');
	$db->run($_) for @{
		$db->column(
			$MEMBERS . q{
SELECT format('CREATE VIEW mine.%I AS SELECT * FROM %s', relname, oid::regclass)
FROM relation WHERE relkind <> 'S'
UNION ALL
SELECT format('CREATE VIEW mine.view_%1$s AS SELECT %2$s FROM %3$s(%4$s);
	CREATE FUNCTION mine.function_%1$s() RETURNS bigint RETURN (SELECT count(*) FROM %3$s(%4$s))',
	oid, CASE WHEN prorettype <> 'void'::regtype THEN '*' END, proname,
	(SELECT string_agg('NULL::' || format_type(t, NULL), ', ') FROM unnest(proargtypes) t))
FROM routine WHERE prokind = 'f' AND prorettype <> 'trigger'::regtype})
	};
	return;
}

sub dependents
{
	my ($db) = @_;

	return $db->column(
		q{SELECT pg_get_viewdef(oid) FROM pg_class WHERE relnamespace = 'mine'::regnamespace
		UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'mine'::regnamespace
		ORDER BY 1});
}

1;

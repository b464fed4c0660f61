# A grant that is taken away stops working, by whatever way it was taken.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use Test::More;

my $node = start_node('main');
my ($admin, $db) = map { session($node) } 1 .. 2;

$admin->run('CREATE ROLE web; CREATE ROLE other');
$db->run('SET ROLE web');

subtest 'DROP OWNED' => sub {
	my $grantees = 'SELECT DISTINCT role::text FROM stream_grants ORDER BY 1';

	$admin->run(
		q{SELECT stream_grant(role, privilege)
		FROM unnest('{web,other}'::text[]) role, unnest('{read,append,listen}'::text[]) privilege});
	$db->run(q{SELECT stream_read('s'); DROP OWNED BY web});
	like("@{ $db->notices }", qr/grants of role "web" could not be revoked/, 'by a role that may not revoke, it warns');
	$admin->run('BEGIN; DROP OWNED BY web; ROLLBACK; REASSIGN OWNED BY web TO other');
	is($admin->text($grantees), "other\nweb", 'that, a rollback and REASSIGN OWNED leave the grants');

	$admin->run('DROP OWNED BY web');
	is($db->sqlstate(q{SELECT stream_read('s')}), '42501', 'by an owner, it revokes them');
	is($admin->text($grantees), 'other', "and nobody else's");

	is( $admin->sqlstate(
			q{BEGIN; DROP EXTENSION streams; CREATE ROLE installer SUPERUSER; SET LOCAL ROLE installer;
			CREATE EXTENSION streams; SELECT stream_grant('installer', 'read'); RESET ROLE;
			DROP OWNED BY installer; ROLLBACK}),
		'00000',
		'it can drop the extension itself');
};

subtest 'while the guard triggers are disabled' => sub {
	$admin->run(q{SELECT stream_append('s', 'x'); ALTER TABLE stream_grants DISABLE TRIGGER ALL});
	is($db->text('SELECT stream FROM stream_list()'), '', 'a role without a grant lists nothing');
	$admin->run(q{INSERT INTO stream_grants VALUES ('web', 'read', '')});
	is($db->text('SELECT stream FROM stream_list()'), 's', 'an inserted grant reaches its open session');
	$admin->run('DELETE FROM stream_grants');
	is($db->sqlstate(q{SELECT stream_read('s')}), '42501', 'and so does a deleted one');

	$admin->run(q{SELECT stream_grant('web', 'read')});
	$db->start(q{CALL stream_wait('{s}', '{1}', '1 hour')});
	$db->wait_asleep;
	$admin->run('DELETE FROM stream_grants');
	is($db->outcome->{state}, '42501', 'which also ends a wait');
	$admin->run('ALTER TABLE stream_grants ENABLE TRIGGER ALL');
};

subtest "a capture trigger on another's table" => sub {
	my $create = q{CREATE OR REPLACE TRIGGER capture AFTER INSERT ON parted FOR EACH ROW
		EXECUTE FUNCTION stream_capture('rows/', 'by=id')};
	my $grant = q{SELECT stream_grant('a "creator"', 'append', 'rows/')};

	$admin->run(
		qq{CREATE ROLE "a ""creator"""; $grant;
		CREATE TABLE parted (id integer) PARTITION BY LIST (id);
		CREATE TABLE early PARTITION OF parted FOR VALUES IN (1);
		GRANT TRIGGER ON parted, early TO PUBLIC});
	$admin->run(qq{BEGIN; SET LOCAL ROLE "a ""creator"""; $create; RESET ROLE; INSERT INTO parted VALUES (1); COMMIT});
	$admin->run('CREATE TABLE late PARTITION OF parted FOR VALUES IN (2); INSERT INTO parted VALUES (2)');
	is($admin->text(q{SELECT stream FROM stream_list('rows/')}), "rows/1\nrows/2", 'fires while its creator has the grant');

	$admin->run($grant =~ s/grant/revoke/r);
	is($admin->sqlstate("INSERT INTO parted VALUES ($_)"), '42501', "and not after a revoke, in partition $_") for 1, 2;

	my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';
	$admin->run('CREATE DATABASE restored');
	$node->command_ok([ qw(pg_dump --no-sync --format=custom), "--file=$dump", 'postgres' ], 'pg_dump');
	$node->command_ok([ qw(pg_restore --exit-on-error --dbname=restored), $dump ], 'pg_restore');
	is(session($node, dbname => 'restored')->sqlstate('INSERT INTO parted VALUES (1)'), '42501', 'nor after a restore');

	$admin->run($grant);
	is($admin->sqlstate('INSERT INTO parted VALUES (1)'), '00000', 'a new grant brings it back');
	$admin->run('DROP ROLE "a ""creator"""');
	is($admin->sqlstate('INSERT INTO parted VALUES (1)'), '42501', 'dropping the role stops it');
	$admin->run($create);
	is($admin->sqlstate('INSERT INTO parted VALUES (1), (2)'), '00000', "the table's owner can make it its own");
};

subtest "a capture trigger that reaches another's partition" => sub {
	my $create = q{CREATE TRIGGER capture AFTER INSERT ON top FOR EACH ROW EXECUTE FUNCTION stream_capture('top')};
	my $attach = 'ALTER TABLE top ATTACH PARTITION middle DEFAULT';

	$admin->run(
		q{CREATE ROLE builder; SELECT stream_grant('builder', 'append', 'top');
		CREATE TABLE top (id integer) PARTITION BY LIST (id);
		CREATE TABLE middle (id integer) PARTITION BY LIST (id);
		CREATE TABLE bottom PARTITION OF middle DEFAULT;
		ALTER TABLE top OWNER TO builder; ALTER TABLE middle OWNER TO builder;
		GRANT TRIGGER ON bottom TO builder});
	is($admin->sqlstate("SET LOCAL ROLE builder; $create; $attach"), '42501', 'is not cloned without its creator');
	$admin->run("SET LOCAL ROLE builder; $attach; $create");
	is($admin->sqlstate('INSERT INTO top VALUES (1)'), '00000', 'can be created');
	$admin->run(q{SELECT stream_revoke('builder', 'append', 'top')});
	is($admin->sqlstate('INSERT INTO top VALUES (1)'), '42501', "and needs its creator's grant there");
};

done_testing();

# A grant that is taken away stops working, by whatever way it was taken.

use strict;
use warnings;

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

done_testing();

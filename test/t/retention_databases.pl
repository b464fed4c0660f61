# Retention reaches every database, also after a restart with nobody connected.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my @databases = qw(one two three);

# No worker can start, so all work is still due at the restart.
my $node = new_node('main',
	conf => $FAST_RETENTION . worker_slots(0) . 'autovacuum = off');
$node->start;
session($node)->run('CREATE DATABASE closed ALLOW_CONNECTIONS false');
for my $dbname (@databases)
{
	create_database($node, $dbname);
	session($node, dbname => $dbname)->run(
		q{SELECT stream_create('expired', ttl => '1 ms'),
			stream_create('capped', max_entries => 1),
			stream_create('aged', max_age => '1 ms'),
			stream_create('silent', idle_timeout => '1 ms');
		SELECT stream_append_batch(name, array_fill('x'::text, ARRAY[1000]))
		FROM unnest(ARRAY['expired', 'capped', 'aged', 'deleted']) AS name;
		SELECT stream_delete('deleted')});
}
is( session($node, dbname => 'one')
	  ->value('SELECT count(*) FROM stream_list()'),
	4,
	'nothing is enforced before the restart');

$node->append_conf('postgresql.conf', worker_slots(4));
$node->stop;
my $position = log_position($node);
$node->start;

# Watch from a database that does not have the extension.
my $admin = session($node);
for my $dbname (@databases)
{
	$admin->wait_for(
		'SELECT tup_deleted >= 3999 FROM pg_stat_database WHERE datname = $1',
		$dbname);
}
for my $dbname (@databases)
{
	my $db = session($node, dbname => $dbname);

	$db->wait_for(q{SELECT end_status IS NOT NULL FROM stream_info('silent')});
	is( $db->text(
			'SELECT stream, first_seq, last_seq, end_status FROM stream_list()'
		),
		"aged||1000|\ncapped|1000|1000|\nsilent|1|1|abandoned",
		"all four settings are enforced in database $dbname");
}

# What falls due only some time after the restart is remembered too.
session($node, dbname => 'two')
  ->run(q{SELECT stream_create('later', ttl => '1500 ms')});
$node->restart;
wait_gone(session($node, dbname => 'two'), 'later');

# A database where retention cannot get its locks does not hold up the others.
{
	my ($one, $three) = map { session($node, dbname => $_) } qw(one three);

	$one->run(
		q{BEGIN; SELECT stream_create('locked', ttl => '100 ms'); COMMIT;
		BEGIN; LOCK stream_entries});
	retention_pass($three, '200 ms');
	$one->run('COMMIT');
	wait_gone($one, 'locked');
	is(status($three)->{last_error}, undef, 'the others see no error');
}

is_deeply(
	[
		grep { !/lock timeout|administrator command/ }
		  @{ complaints($node, $position) }
	],
	[],
	'databases without the extension or closed to connections cause no errors');

done_testing();

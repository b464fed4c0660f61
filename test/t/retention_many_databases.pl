# Retention forgets nothing when there are more databases than shared memory has
# room for, which is one for each possible server process.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my @databases = map { "tenant$_" } 1 .. 14;

my $node = new_node(
	'main',
	conf => $FAST_RETENTION
	  . worker_slots(2) . q{
max_connections = 5
superuser_reserved_connections = 0
autovacuum_max_workers = 1
});
$node->append_conf('postgresql.conf', 'autovacuum_worker_slots = 1')
  if major_version($node) >= 18;
$node->start;

my $admin = session($node);
create_database($node, $_, 'STRATEGY FILE_COPY') for @databases;

# All have work coming at once, and nobody stays connected.
for my $dbname (@databases)
{
	session($node, dbname => $dbname)->run(
		q{SELECT stream_create('expiring', ttl => '1 s'),
			stream_append_batch('expiring', array_fill('x'::text, ARRAY[1000]))});
}
cmp_ok(
	session($node, dbname => $databases[-1])
	  ->value('SELECT count(*) FROM stream_status'),
	'<',
	scalar @databases,
	'some have lost their place in shared memory');

$admin->wait_for(
	q{SELECT bool_and(tup_deleted >= 1000) FROM pg_stat_database
	WHERE datname LIKE 'tenant%'});

for my $dbname (@databases)
{
	ok(!stream_exists(session($node, dbname => $dbname), 'expiring'),
		"the ttl is enforced in $dbname");
}
is_deeply(complaints($node, 0), [], 'the log is clean');

# After a start the launcher has every database visited.  It reports its
# statistics only when it exits.
my $scans   = q{SELECT pg_stat_get_numscans('pg_database'::regclass)};
my $commits = q{SELECT json_object_agg(datname, xact_commit) FROM pg_stat_database WHERE datname LIKE 'tenant%'};

$node->append_conf('postgresql.conf', "streams.maintenance_interval = 1h\nautovacuum = off");
$node->append_conf('postgresql.conf', worker_slots(0));
$node->restart;
$admin = session($node);
my @before = map { $admin->value($_) } $scans, $commits;

$node->append_conf('postgresql.conf', worker_slots(2));
$node->restart;
session($node)->wait_for(
	q{SELECT bool_and(xact_commit > ($1::json ->> datname)::bigint) FROM pg_stat_database WHERE datname LIKE 'tenant%'},
	$before[1]);
$node->restart;

# The starts themselves account for about 18 scans.
cmp_ok(session($node)->value($scans) - $before[0], '<', 16 + @databases,
	'the launcher does not read pg_database once for each database');

done_testing();

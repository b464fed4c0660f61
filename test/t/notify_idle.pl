# Idle, the extension uses no transaction ids and no WAL.

use strict;
use warnings;

use StreamsTest;
use Test::More;

# Postgres's own background writes are turned off.
my $node = start_node(
	'main', conf => q{
autovacuum = off
wal_level = minimal
max_wal_senders = 0
streams.maintenance_interval = 10ms
});
my ($admin, $waiter) = map { session($node) } 1 .. 2;
my $reader = listen_reader($node, 'plain');

sub usage
{
	return $admin->text(
		'SELECT pg_snapshot_xmax(pg_current_snapshot()),'
		  . ' pg_current_wal_insert_lsn()');
}

sub workers
{
	return $admin->value(
		'SELECT count(*) FROM pg_stat_activity WHERE backend_type = $1',
		"streams $_[0]");
}

$admin->run(
	q{SELECT stream_create('kept', ttl => '1 day', max_age => '1 day',
		idle_timeout => '1 day');
	SELECT stream_append('kept', 'x')});
$admin->wait_for(
	q{SELECT bool_and(due_at > now() + '1 hour')
		AND NOT EXISTS (SELECT FROM stream_rechecks)
	FROM stream_catalog});

# Otherwise a mere reader could prune a page, which is logged.
$admin->run('VACUUM');

$admin->run(q{SELECT stream_append('plain', 'x')});
$reader->until_entries(1);
$admin->wait_for('SELECT pending = 0 FROM stream_status');
$waiter->start(q{SELECT seq FROM stream_read('plain', 1, wait => '1 day')});
$waiter->wait_asleep;

my $before = usage();

# Seconds, and so hundreds of maintenance intervals.
wait_until('the notifier to exit', sub { !workers('notifier') });
is(usage(), $before, 'nothing is used while the notifier idles and exits');
is($admin->value('SELECT worker_pid FROM stream_status'),
	undef, 'stream_status shows that it has gone');
is(workers('launcher'), 1, 'the launcher stays');

$admin->run(q{SELECT stream_append('plain', 'y')});
is($reader->until_entries(2)->[1][1], 'y', 'the next append is announced');
is_deeply($waiter->finish, [ [2] ], 'and wakes the waiting read');
isnt(usage(), $before, 'which the measure does notice');

done_testing();

# The synchronous standby is missing, so commits wait without being visible.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node(
	'main',
	init => { allows_streaming => 1 },
	conf => $FAST_RETENTION);

$node->append_conf('postgresql.conf', "synchronous_standby_names = 'absent'");
$node->restart;

my $LOCAL = 'SET synchronous_commit = local';
my $db    = session($node);
$db->run($LOCAL);

sub start_stuck_commit
{
	my ($sql) = @_;
	my $writer = session($node);

	$writer->start($sql);
	$db->wait_for(
		q{SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = $1},
		$writer->pid);
	return $writer;
}

my $traffic = start_traffic($node, setup => $LOCAL);
$db->run(q{SELECT stream_append('orders', 'a')});
$traffic->advance;
$traffic->wait_delivered;

my ($listener, $waiter) = map { session($node) } 1 .. 2;
$listener->listen_to(qw(orders mail marker));
$waiter->start(q{SELECT data FROM stream_read('orders', 1, wait => '1 hour')});
$waiter->wait_asleep;

my $writer = start_stuck_commit(
	q{SELECT stream_append('orders', 'b'), stream_notify('mail', 'sent')});
$db->run(
	q{SELECT stream_append('marker', 'a'), stream_notify('marker', 'end')});
is_deeply(
	[
		grep { $_->{channel} ne 'marker' }
		  @{ $listener->notifications_until('marker', 'end') }
	],
	[],
	'a commit is not announced before it is visible, though later ones are');

$db->run(q{SELECT stream_append('orders', 'c')});
is(kept($db, 'orders'), '1', 'readers stop before the waiting commit');
retention_pass($db);
ok(!$waiter->is_ready, 'a waiting read sleeps on, while retention works');

# Cancelling the wait makes the commit visible.
$traffic->advance;
$traffic->wait_delivered;
my $reader = listen_reader($node, 'orders', after => 1);
$db->run('SELECT pg_cancel_backend($1)', $writer->pid);
$writer->finish;
is_deeply($waiter->finish, [ ['b'], ['c'] ], 'then the waiting read returns');
is($reader->until_entries(2)->[0][1], 'b', 'the entry is announced');
is($listener->notifications_until('mail')->[-1]{payload},
	'sent', 'and the message is sent');

$traffic->advance;
$writer = start_stuck_commit(q{SELECT stream_append('orders', 'd')});
$db->run(q{SELECT stream_create('expiring', ttl => '20 ms')});
ok($node->stop('fast', fail_ok => 1), 'a fast shutdown does not hang');
$traffic->wait_disconnected;

$node->start;
$traffic->resume($node);
$traffic->advance;
$traffic->finish_ok('no entry is lost');

$db = session($node);
is(kept($db, 'orders'), '1 2 3 4', 'nor is the commit that was waiting');
$db->run(qq{$LOCAL; SELECT stream_create('last', ttl => '1 ms')});
$db->disconnect;
ok($node->stop('smart', fail_ok => 1), 'a smart shutdown does not hang');

done_testing();

# A streaming standby serves reads that never skip, and all else once promoted.

use strict;
use warnings;

use PostgreSQL::Test::Cluster;
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $primary = start_node(
	'primary',
	init => { allows_streaming => 1 },
	conf => $FAST_RETENTION);
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

my ($db,      $writer) = map { session($primary) } 1 .. 2;
my ($replica, $waiter) = map { session($standby) } 1 .. 2;

# A commit flushes all WAL before it, that of open transactions included.
sub catch_up
{
	$db->run(q{SELECT pg_logical_emit_message(true, 'flush', '')});
	$replica->wait_for(
		'SELECT pg_last_wal_replay_lsn() >= $1',
		$db->value('SELECT pg_current_wal_flush_lsn()'));
	return;
}

$waiter->start(q{SELECT data FROM stream_read('new', wait => '1 hour')});
$waiter->wait_asleep;
$db->run(q{SELECT stream_append('new', 'a')});
is_deeply($waiter->finish, [ ['a'] ], 'a waiting read sees a stream appear');

is($replica->sqlstate("SELECT $_"), '25006', "$_ is refused")
  for q{stream_append('new', 'b')}, q{stream_consume('c', 'new')},
  q{stream_notify('c', '')};
is($replica->text(q{SELECT * FROM stream_read('new', 5)}),
	'', 'a cursor from a server that is further on gives no rows');

# More subtransactions than a standby tracks one by one
my $subtransactions = q{SAVEPOINT s; SELECT stream_append('filler', ''); } x 70;
my @cases           = (
	[ 'commit',      '',               'COMMIT',                    [ 2, 3 ] ],
	[ 'rollback',    '',               'ROLLBACK',                  [3] ],
	[ 'savepoint',   '',               'ROLLBACK TO first; COMMIT', [3] ],
	[ 'many levels', $subtransactions, 'COMMIT',                    [ 2, 3 ] ]);
for (@cases)
{
	my ($stream, $nesting, $ending, $expected) = @$_;

	$db->run(q{SELECT stream_append($1, 'a')}, $stream);
	$writer->run(
		"BEGIN; $nesting SAVEPOINT first; SELECT stream_append('$stream', 'b'); $nesting"
	);
	$db->run(q{SELECT stream_append($1, 'c')}, $stream);
	catch_up();
	is(kept($replica, $stream), '1', "$stream: a read stops at the open entry");

	$waiter->start(q{SELECT seq FROM stream_read($1, 1, wait => '1 hour')},
		$stream);
	$waiter->wait_asleep;
	$writer->run($ending);
	catch_up();
	is_deeply([ map { @$_ } @{ $waiter->finish } ],
		$expected, "$stream: a waiting read goes on when it has ended");
}

$db->run(q{SELECT stream_configure('commit', max_entries => 1)});
wait_first_seq($replica, 'commit', 3);
is($replica->sqlstate(q{SELECT stream_read('commit', 1)}),
	'ST003', "the primary's trimming shows");

# Follow overlapping writers, some of which roll back.
my $traffic = start_traffic($primary);
{
	my $stream = $StreamsTest::Traffic::SHARED_STREAMS[0];
	my @followed;

	while (@followed < 200)
	{
		push @followed,
		  @{
			$replica->column(
				q{SELECT seq FROM stream_read($1, $2, wait => '1 hour')},
				$stream, $followed[-1])
		  };
	}
	is_deeply(
		\@followed,
		$db->column(
			'SELECT seq FROM stream_read($1, 0, $2)',
			$stream, scalar @followed),
		'a reader on the standby skips nothing under load');
}
is( $replica->value(
		q{SELECT count(*) FROM pg_stat_activity
		WHERE backend_type IN ('streams notifier', 'streams retention')}),
	0,
	'no worker runs in recovery');

# The primary is lost with an append open, and retention has work coming.
$traffic->stop;
$db->run(q{SELECT stream_append('failover', 'a')});
$writer->run(q{BEGIN; SELECT stream_append('failover', 'lost')});
$db->run(
	q{SELECT stream_append('failover', 'c'), stream_create('expiring', ttl => '1 s')}
);
catch_up();
$primary->stop('immediate');
$traffic->wait_disconnected;

my $sleeper = session($standby);
$sleeper->start(q{SELECT data FROM stream_read('promoted', wait => '1 hour')});
$sleeper->wait_asleep;
$waiter->start(
	q{SELECT data FROM stream_read('failover', 1, wait => '1 hour')});
$waiter->wait_asleep;
$standby->promote;

is_deeply(
	$waiter->finish,
	[ ['c'] ],
	'promotion releases the entries behind a lost transaction');
wait_gone($replica, 'expiring');
is($replica->value(q{SELECT stream_append('failover', 'd')}),
	4, 'numbering goes on');
$replica->run(q{SELECT stream_append('promoted', 'a')});
is_deeply($sleeper->finish, [ ['a'] ], 'a read that waited across it is woken');

$traffic->resume($standby);
$traffic->advance;
$traffic->finish_ok(
	'the promoted server has every entry, and announces new ones');

done_testing();

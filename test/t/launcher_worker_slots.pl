# There is no free worker slot, or only one.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION . worker_slots(1));
my $db   = session($node);

# A parallel query takes the only slot, and sleeps.
my $hog = session($node);
$hog->run(
	'SET '
	  . (
		major_version($node) >= 16
		? 'debug_parallel_query'
		: 'force_parallel_mode')
	  . ' = on');
wait_until(
	'a parallel query to take the slot',
	sub {
		$hog->start('SELECT pg_sleep(3600)');
		my $sleeper = wait_until(
			'the query to sleep',
			sub {
				$db->value(
					q{SELECT backend_type FROM pg_stat_activity WHERE wait_event = 'PgSleep'}
				);
			});
		return 1 if $sleeper eq 'parallel worker';
		stop_hog();
		return 0;
	});

sub stop_hog
{
	$db->run('SELECT pg_cancel_backend($1)', $hog->pid);
	$hog->outcome;
	return;
}

my $position = log_position($node);
my $traffic  = start_traffic($node);
my $waiter   = session($node);

$db->run(q{SELECT stream_create('expired', ttl => '1 ms')});
$waiter->start(q{SELECT data FROM stream_read('direct', wait => '1 hour')});
$waiter->wait_asleep;
$db->run(q{SELECT stream_append('direct', 'a')});
is_deeply($waiter->finish, [ ['a'] ], 'waiting reads need no worker');

$db->wait_for(
	q{SELECT oldest_pending_age > '1 s' AND last_error IS NOT NULL FROM stream_status});
$node->wait_for_log(qr/max_worker_processes/, $position);
$traffic->advance;
my $status = status($db);
is($status->{worker_pid}, undef, 'appends go on without a notifier');
cmp_ok($status->{pending}, '>', 0, 'their wake-ups are pending');
like($status->{last_error}, qr/worker/, 'stream_status has the cause');
cmp_ok(scalar @{ complaints($node, $position) },
	'<=', 3, 'the log names the setting to raise, and does not flood');

stop_hog();
$traffic->wait_delivered;

# One slot, and a notifier that always has work
wait_gone($db, 'expired');
retention_pass($db);
ok(!stream_exists($db, 'expired'),
	'retention gets its turn beside a busy notifier');

# One slot, and retention with a long backlog
{
	my $reader = listen_reader($node, 'urgent');

	$db->run(
		q{SELECT stream_append_batch('backlog', array_fill('x'::text, ARRAY[400000]))}
	);
	$db->run(q{SELECT stream_configure('backlog', max_entries => 1)});
	wait_first_seq($db, 'backlog', 2);

	$db->run(q{SELECT stream_append('urgent', 'a')});
	$reader->until_entries(1);
	cmp_ok($db->value(q{SELECT first_seq FROM stream_info('backlog')}),
		'<', 400_000, 'retention gives way to a notifier before it is done');
	wait_first_seq($db, 'backlog', 400_000);
}

# One slot, and more streams that keep asking for a trim than one turn can serve
{
	$db->run(
		q{SELECT count(stream_create('hot/' || n, max_entries => 1))
		FROM generate_series(1, 5000) AS n});
	my $load = start_load(
		$node,
		clients => 1,
		script  =>
		  q{SELECT count(stream_append('hot/' || n, 'x')) FROM generate_series(1, 5000) AS n}
	);

	wait_first_seq($db, 'hot/5000', 2);
	ok($load->is_running, 'retention reaches the last, as it goes on where it gave way');
	$load->stop;
}

$traffic->finish_ok('every wake-up arrives');

done_testing();

# More streams are written than the wake-up set holds.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node    = start_node('main');
my $db      = session($node);
my $traffic = start_traffic($node);

sub append_to_each
{
	my ($prefix, $first, $last) = @_;
	return "SELECT count(stream_append('$prefix' || n, 'x'))"
	  . " FROM generate_series($first, $last) AS n";
}

is(status($db)->{overflows}, 0, 'ordinary load does not overflow');

{
	my $reader = listen_reader($node, 'wide/100000');
	my $waiter = session($node);

	$waiter->start(
		q{SELECT seq FROM stream_read('wide/99999', wait => '1 hour')});
	$waiter->wait_asleep;

	# With ids this far apart, the room for ids runs out as well.
	$db->run(
		q{SELECT count(stream_append('wide/' || n, 'x')),
			count(setval('stream_last_id', 64 * (n + 1000)))
		FROM generate_series(1, 100000) AS n});

	is_deeply($waiter->finish, [ [1] ],
		'100,000 streams in one transaction: a waiting read is woken');
	is(scalar @{ $reader->until_entries(1) },
		1, "so is a listener on a stream's own channel");
	$traffic->wait_announced(map { "wide/$_" } 1 .. 100_000);
	cmp_ok(status($db)->{overflows}, '>', 0, 'stream_status counts it');
}

# Many small commits fill the set while the notifier cannot send.  A rollback
# that releases an entry, on an old stream, finds no room either.
{
	my $writer = session($node);

	$writer->run(q{BEGIN; SELECT stream_append('wide/100000', 'rolled back')});
	$db->run(q{SELECT stream_append('wide/100000', 'released')});
	$traffic->advance;
	$traffic->wait_delivered;
	my $reader = listen_reader($node, 'wide/100000', after => 1);

	my $overflows = status($db)->{overflows};
	my $release   = hold_notify_lock($node);
	$db->run(append_to_each('small/', $_ * 100 - 99, $_ * 100)) for 1 .. 100;
	$writer->run('ROLLBACK');
	$traffic->advance;
	cmp_ok(status($db)->{overflows},
		'>', $overflows, 'appends go on with the set full');

	# The ids that stand for them survive the notifier.
	$db->run('SELECT pg_terminate_backend($1)',
		wait_worker($db, 'notifier', q{wait_event = 'object'}));
	$release->();
	$traffic->wait_announced(map { "small/$_" } 1 .. 10_000);
	is($reader->until_entries(1)->[0][1],
		'released', 'the rollback is announced too');
}

$traffic->finish_ok('every wake-up arrives');
$db->wait_for('SELECT pending = 0 FROM stream_status');
cmp_ok(scalar @{ complaints($node, 0) }, '<=', 5, 'the log does not flood');

done_testing();

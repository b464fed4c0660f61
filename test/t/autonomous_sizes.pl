# Large autonomous appends take turns with small ones, and neither starves.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Autonomous;
use Test::More;

my $node = start_node('main');
my $db   = session($node);

sub append
{
	my ($bytes) = @_;
	return [ session($node), "SELECT stream_append_autonomous('s', repeat('x', $bytes))" ];
}

# Queues appends of these sizes, and returns the sizes in each of the writer's transactions.
sub batches
{
	my @calls = map { append($_) } @_;

	$db->run(q{SELECT stream_delete('s')});
	in_one_batch($db, @calls);
	$_->[0]->finish for @calls;
	return $db->column(
		q{SELECT string_agg(octet_length(data)::text, ' ' ORDER BY seq) FROM stream_entries
		WHERE stream_id = (SELECT stream_id FROM stream_info('s')) GROUP BY xmin::text ORDER BY min(seq)});
}

is_deeply(
	batches(5_000_001, 5_000_002, 1, 5_000_003, 10_000),
	[ '1 10000', 5_000_001, 5_000_002, 5_000_003 ],
	'small ones go first, and very large ones each alone');
is_deeply(batches(100_001, 100_002, 1), [ 1, '100001 100002' ], 'moderately large ones still share a commit');

# The second small request is queued while the first is held at the gate.
install_gate($db);
shut_gate($db);
my $gated = [ session($node), q{SELECT stream_append_autonomous('turns', 'gate')} ];
my @large = map { [ session($node), q{SELECT stream_append_autonomous('turns', repeat('x', 5000000))} ] } 1 .. 2;
my $small = session($node);

in_one_batch($db, $gated, @large);
$db->wait_for(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'});
$small->start(q{SELECT stream_append_autonomous('turns', 'small')});
$small->wait_asleep;
open_gate($db);
is_deeply([ map { $_->finish->[0][0] } $gated->[0], $large[0][0], $small, $large[1][0] ],
	[ 1 .. 4 ], 'a small one that comes later waits for one large one');

done_testing();

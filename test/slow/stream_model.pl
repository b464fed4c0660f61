# Random interleavings of all operations, compared with a model.
#
#   STREAMS_MODEL_SEED    the first run's seed; the next runs count up from it
#   STREAMS_MODEL_RUNS    how many runs
#   STREAMS_MODEL_STEPS   the length of each
#
# A failure prints the last statements; the test's log has all of them.

use strict;
use warnings;

use List::Util qw(tail);
use StreamsTest;
use StreamsTest::Model::Run;
use Test::More;

my $first_seed = $ENV{STREAMS_MODEL_SEED}  // 1;
my $runs       = $ENV{STREAMS_MODEL_RUNS}  // 5;
my $steps      = $ENV{STREAMS_MODEL_STEPS} // 1000;

# The test cancels a call that closes a cycle, well before the server would.
my $node = start_node(
	'main', conf => q{
deadlock_timeout = 1h
streams.maintenance_interval = 50ms
});
my %counts;

for my $seed ($first_seed .. $first_seed + $runs - 1)
{
	my $run = StreamsTest::Model::Run->new($node, $seed);

	if (!ok(eval { $run->play($steps); 1 }, "seed $seed, $steps steps"))
	{
		my $problem = $@;

		note $_ for $run->trace;
		diag $_ for tail(12, $run->trace), $problem;
		diag "repeat with STREAMS_MODEL_SEED=$seed STREAMS_MODEL_RUNS=1"
		  . " STREAMS_MODEL_STEPS=$steps";
	}
	$counts{$_} += $run->counts->{$_} for keys %{ $run->counts };
	$run->clean_up;
}

note join ', ', map { "$_: $counts{$_}" } sort keys %counts;

SKIP:
{
	skip 'too short to reach every case', 1 if $runs * $steps < 5000;
	is_deeply(
		[
			grep { !$counts{$_} } qw(ST001 ST002 ST003 ST004 ST005 blocked),
			map { "refused $_" } qw(ST001 ST002 ST004 ST005 22004 55P03)
		],
		[], 'the runs met every error of the contract, and had to wait');
}

done_testing();

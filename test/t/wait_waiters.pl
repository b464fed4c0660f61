# The registry of waiting reads: no polling, no missed wake-up, no needless
# one, and no limit on the number of streams.

use strict;
use warnings;

use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsTest;
use Test::More;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

my $node   = start_node('main', conf => 'autovacuum = off');
my $writer = session($node);

# How often the backend has gone to sleep.
sub naps
{
	my ($session) = @_;
	my ($naps) = slurp_file('/proc/' . $session->pid . '/status') =~
	  /^voluntary_ctxt_switches:\s*(\d+)/m;
	return $naps;
}

sub wait_for_stream
{
	my ($session, $stream) = @_;

	$session->start(q{SELECT data FROM stream_read($1, wait => '1 day')}, $stream);
	$session->wait_asleep;
	return $session;
}

subtest 'a waiter sleeps through what is not its business' => sub {
	plan skip_all => 'needs the process statistics of Linux'
	  unless -r "/proc/$$/status" && defined naps($writer);

	create_database($node, 'elsewhere');

	my $elsewhere = session($node, dbname => 'elsewhere');
	my %waiters   = map { $_ => session($node) } qw(never former cancelled);

	wait_for_stream($waiters{former}, 'busy');
	$writer->run(q{SELECT stream_append('busy', 'x')});
	$waiters{former}->finish;
	$waiters{cancelled}->attempt(
		q{SET LOCAL statement_timeout = 50;
		SELECT stream_read('busy', 1, wait => '1 day')});

	wait_for_stream($_, 'quiet') for values %waiters;
	my $started = clock_gettime(CLOCK_MONOTONIC);
	my %before  = map { $_ => naps($waiters{$_}) } keys %waiters;

	# The pauses give a poll time to show, and a woken waiter time to sleep.
	for (1 .. 100)
	{
		$writer->run(q{SELECT stream_append('busy', 'x'), pg_sleep(0.005)});
		$elsewhere->run(q{SELECT stream_append('quiet', 'x')});
	}

	# A waiter checks its client twice a second, and Postgres may signal any
	# backend now and then.
	my %slept   = map { $_ => naps($waiters{$_}) - $before{$_} } keys %waiters;
	my $allowed = 2 * (clock_gettime(CLOCK_MONOTONIC) - $started) + 4;
	cmp_ok($slept{$_}, '<', $allowed, "one that waited for the busy stream: $_")
	  for sort keys %waiters;

	$writer->run(q{SELECT stream_append('quiet', 'at last')});
	is_deeply($_->finish, [ ['at last'] ], 'its own stream wakes it')
	  for values %waiters;
};

# Each append races with the other side's way into its sleep, and one missed
# wake-up stops the game.
subtest 'no missed wake-up' => sub {
	my %reads = (
		stream_read      => q{stream_read(inbox, round - 1, 1, '1 day')},
		stream_read_many =>
		  q{stream_read_many(ARRAY[inbox], ARRAY[round - 1], 1, '1 day')},
		stream_consume => q{stream_consume('c', inbox, 1, '1 day')},
	);

	for my $function (sort keys %reads)
	{
		my @players = map { session($node) } 1 .. 2;

		$writer->run(
			qq{CREATE OR REPLACE PROCEDURE play(inbox text, outbox text)
			LANGUAGE plpgsql AS \$\$
			BEGIN
				FOR round IN 1 .. 3000 LOOP
					PERFORM stream_append(outbox, 'ball');
					COMMIT;
					ASSERT (SELECT seq FROM $reads{$function}) = round;
					COMMIT;
				END LOOP;
			END \$\$});
		$players[0]->start("CALL play('$function ping', '$function pong')");
		$players[1]->start("CALL play('$function pong', '$function ping')");
		is($_->outcome->{message}, undef, "$function plays to the end")
		  for @players;
	}
};

subtest 'very many streams' => sub {
	my $wait_for_range = q{SELECT stream FROM stream_read_many(
		ARRAY(SELECT 'many' || i FROM generate_series($1::int, $2) i),
		wait => '1 day')};
	my @waiters = map { session($node) } 0 .. 39;

	# 40,000 in all, and then as many again in one call.
	for my $i (0 .. $#waiters)
	{
		$waiters[$i]->start($wait_for_range, $i * 1000, $i * 1000 + 999);
		$waiters[$i]->wait_asleep;
	}

	my $greedy = session($node);
	$greedy->start($wait_for_range, 40_000, 79_999);
	$greedy->wait_asleep;

	my $latecomer = wait_for_stream(session($node), 'late');
	$writer->run(q{SELECT stream_append('late', 'x')});
	is_deeply($latecomer->finish, [ ['x'] ], 'one more waiter is served');

	$writer->run(q{SELECT stream_append('many79999', 'x')});
	is_deeply($greedy->finish, [ ['many79999'] ], 'so is the largest');

	my @streams = map { 'many' . ($_ * 1000 + 999 - $_) } 0 .. $#waiters;
	my @woken;
	for my $i (reverse 0 .. $#waiters)
	{
		$writer->run(q{SELECT stream_append($1, 'x')}, $streams[$i]);
		unshift @woken, map { @$_ } @{ $waiters[$i]->finish };
	}
	is_deeply(\@woken, \@streams, 'and each of the others, by its own stream');
};

done_testing();

# Under load, and whatever is cancelled, terminated or crashes: every
# acknowledged entry is there once, at its seq, and in its caller's order.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $CALLERS = 12;
my $STREAMS = 3;

my $node = start_node('main', conf => 'restart_after_crash = on');
my $db   = session($node);
my @callers =
  map { { name => $_, sent => 0, session => session($node) } } 1 .. $CALLERS;
my (%acknowledged, %failures);

$db->run(qq{SELECT stream_create('s' || n) FROM generate_series(0, $STREAMS - 1) AS n});

# A third of the callers retry with a key.  The others go on, every fifth time
# with an ordinary append.  Some payloads need a segment.
sub send_next
{
	my ($caller) = @_;
	my $keyed    = $caller->{name} % 3 == 0;
	my $n        = $keyed && $caller->{failed} ? $caller->{sent} : ++$caller->{sent};
	my $function = !$keyed && $n % 5 == 0
	  ? 'stream_append' : 'stream_append_autonomous';

	$caller->{stream} = 's' . int($caller->{name} / 3) % $STREAMS;
	$caller->{entry}  = "$caller->{name}:$n";
	$caller->{session}->start(
		"SELECT $function(\$1, rpad(\$2, \$3), key => \$4)",
		@$caller{qw(stream entry)},
		$n % 7 ? 20 : 5000,
		$keyed ? $caller->{entry} : undef);
	return;
}

sub collect
{
	my ($caller) = @_;
	my $outcome = $caller->{session}->outcome;

	$caller->{failed} = $outcome->{state} ne '00000';
	if (!$caller->{failed})
	{
		$acknowledged{ $caller->{entry} } = "$caller->{stream} $outcome->{rows}[0][0]";
		return;
	}
	$failures{ $outcome->{state} }++;
	return unless $outcome->{state} =~ /^(?:08|57P)/;

	# Order is promised within a session, so wait until the old one is gone.
	$caller->{session} = wait_until('a connection', sub { eval { session($node) } });
	$caller->{session}->wait_for(
		'SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $1', $caller->{pid});
	return;
}

# Each round starts a call of every caller, and makes the fault while they run.
sub rounds
{
	my ($count, $fault) = @_;

	for my $round (1 .. $count)
	{
		for my $caller (@callers)
		{
			$caller->{pid} = $caller->{session}->pid;
			send_next($caller);
		}
		$fault->($round) if $fault;
		collect($_) for @callers;
	}
	return;
}

sub signal_writer
{
	my ($function) = @_;
	return $db->run(
		"SELECT $function(pid) FROM pg_stat_activity WHERE backend_type = 'streams writer'");
}

sub check_entries
{
	my ($name) = @_;
	my (%found, %last, @disorder);

	rounds(2);
	for my $stream (map { "s$_" } 0 .. $STREAMS - 1)
	{
		for my $row (@{ $db->run('SELECT seq, rtrim(data) FROM stream_read($1, max_entries => 1000000)', $stream) })
		{
			my ($caller, $n) = split /:/, $row->[1];

			push @disorder, $row->[1] if $n <= ($last{$caller} // 0);
			$last{$caller} = $n;
			$found{ $row->[1] } = "$stream $row->[0]";
		}
	}
	is_deeply([ grep { ($found{$_} // '') ne $acknowledged{$_} } keys %acknowledged ],
		[], "$name: every answer names its own entry");
	is_deeply(\@disorder, [], "$name: none is there twice or out of order");
	is_deeply([ grep { $_->{failed} } @callers ], [], "$name: all callers go on");
	note explain \%failures;
	return;
}

# Repeats until the fault has hit calls often enough, and returns the other errors.
sub until_hit
{
	my ($state, $times, $fault) = @_;

	%failures = ();
	wait_until("$times calls to fail with $state",
		sub { rounds(10, $fault); ($failures{$state} // 0) >= $times });
	return [ grep { $_ ne $state } sort keys %failures ];
}

sub start_noise
{
	return start_load($node, clients => 2,
		script => q{SELECT stream_append_autonomous('noise', 'x')});
}

# Slow enough that faults meet requests in every state.
$db->run(
	q{CREATE FUNCTION dawdle(data text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
	AS $$ BEGIN PERFORM pg_sleep(0.001) WHERE random() < 0.2; RETURN false; END $$;
	CREATE INDEX ON stream_entries (seq) WHERE dawdle(data)});

my $noise = start_noise();
is_deeply(
	until_hit(
		'57014', 150,
		sub {
			my @victims = grep { rand() < 0.4 } @callers;

			$db->run('SELECT pg_cancel_backend(pid) FROM unnest($1::int[]) AS pid',
				[ map { $_->{pid} } @victims ]);

			# They call again while the writer still has their last request.
			for my $victim (@victims)
			{
				collect($victim);
				send_next($victim);
			}
		}),
	[],
	'cancels cause no other errors');
check_entries('cancels');

%failures = ();
rounds(40, sub { $db->run('SELECT pg_terminate_backend($1)', $callers[ rand @callers ]{pid}) });
check_entries('terminated callers');
unlike($noise->abandon, qr/error|aborted/, 'other callers noticed none of that');

is_deeply(
	until_hit('40003', 30, sub { signal_writer('pg_terminate_backend') if $_[0] % 3 == 0 }),
	[], 'a terminated writer causes no other errors');
check_entries('terminated writers');

rounds(30, sub { signal_writer('pg_cancel_backend') if $_[0] % 3 == 0 });
check_entries('cancelled writers');

for my $crash (1, 2)
{
	$noise = start_noise();
	rounds(10);
	my $writer   = wait_worker($db, 'writer');
	my $position = log_position($node);
	rounds(
		1,
		sub {
			kill KILL => $writer;
			$node->wait_for_log(qr/ready to accept connections/, $position);
		});
	$noise->abandon;
	$db = session($node);
	check_entries("crash $crash");
}

done_testing();

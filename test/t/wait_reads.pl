# What wakes a waiting read, and what ends it.

use strict;
use warnings;

use StreamsTest;
use Test::More;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

my $node = start_node('main');
my ($writer, $slow) = map { session($node) } 1 .. 2;

# Each waits behind entry 1 of stream $1, for as long as $2 says.
my %reads = (
	stream_read      => q{stream_read($1, 1, wait => $2)},
	stream_read_many =>
	  q{stream_read_many(ARRAY['quiet', $1], '{0,1}', wait => $2)},
	stream_consume => q{stream_consume('c', $1, wait => $2)},
);
my $streams = 0;

sub new_stream
{
	my $stream = 's' . ++$streams;

	$writer->run(q{SELECT stream_append($1, 'first')}, $stream);
	$writer->run(q{SELECT stream_seek('c', $1, 1)},    $stream);
	return $stream;
}

sub query { return "SELECT seq, data, end_status FROM $reads{$_[0]}"; }

sub sleeper
{
	my ($function, $stream, $session) = @_;

	$session //= session($node);
	$session->start(query($function), $stream, '1 day');
	$session->wait_asleep;
	return $session;
}

sub append
{
	my ($session, $stream, $data) = @_;
	return $session->run('SELECT stream_append($1, $2)', $stream, $data);
}

sub test_wake_ups
{
	my ($function) = @_;
	my $stream     = new_stream();
	my $waiter     = sleeper($function, $stream);

	append($writer, $stream, 'news');
	is_deeply($waiter->finish, [ [ 2, 'news', undef ] ], 'an append');

	sleeper($function, $stream = new_stream(), $waiter);
	$writer->run('SELECT stream_close($1)', $stream);
	is_deeply($waiter->finish, [ [ 2, undef, 'done' ] ], 'a close');

	sleeper($function, $stream = new_stream(), $waiter);
	$slow->run('BEGIN');
	append($slow, $stream, 'lost');
	$slow->run('ROLLBACK');
	append($writer, $stream, 'kept');
	is_deeply($waiter->finish, [ [ 2, 'kept', undef ] ], 'not a plain rollback');

	for my $ending ('COMMIT', 'ROLLBACK', 'ROLLBACK TO s')
	{
		$stream = new_stream();
		$slow->run('BEGIN; SAVEPOINT s');
		append($slow,   $stream, 'ahead');
		append($writer, $stream, 'behind');
		sleeper($function, $stream, $waiter);
		$slow->run($ending);
		is( join(' ', map { $_->[1] } @{ $waiter->finish }),
			$ending eq 'COMMIT' ? 'ahead behind' : 'behind',
			"$ending of the entry that held it back");
		$slow->run('ROLLBACK');
	}

	# A consumer has no cursor that could go bad: its checkpoint went with the
	# stream, and it waits for the next of that name.
	sleeper($function, $stream = new_stream(), $waiter);
	$writer->run('SELECT stream_delete($1)', $stream);
	if ($function eq 'stream_consume')
	{
		append($writer, $stream, 'reborn');
		is_deeply($waiter->finish, [ [ 1, 'reborn', undef ] ], 'a new life');
	}
	else
	{
		is($waiter->outcome->{state}, 'ST004', 'a delete');
	}
	return;
}

sub test_interruptions
{
	my ($function) = @_;
	my $stream     = new_stream();
	my $waiter     = session($node);
	my $start      = clock_gettime(CLOCK_MONOTONIC);

	is_deeply($waiter->run(query($function), $stream, '50ms'),
		[], 'no rows when the time is up');
	cmp_ok(clock_gettime(CLOCK_MONOTONIC) - $start, '>=', 0.05, 'not before');

	$waiter->run('BEGIN; SET LOCAL statement_timeout = 50');
	is($waiter->sqlstate(query($function), $stream, '1 day'),
		'57014', 'statement_timeout');
	$waiter->run('ROLLBACK');

	sleeper($function, $stream, $waiter);
	$writer->run('SELECT pg_cancel_backend($1)', $waiter->pid);
	is($waiter->outcome->{state}, '57014', 'a cancel');

	my $doomed = sleeper($function, $stream);
	$writer->run('SELECT pg_terminate_backend($1)', $doomed->pid);
	like($doomed->outcome->{message}, qr/terminating connection/, 'termination');

	sleeper($function, $stream, $waiter);

	# Asleep it holds no locks, but it may be awake for a look.
	$writer->wait_for(
		q{SELECT count(*) = 0 FROM pg_locks
		WHERE pid = $1 AND locktype <> 'virtualxid'}, $waiter->pid);
	$writer->run('VACUUM FULL stream_entries, stream_catalog, stream_checkpoints');
	append($writer, $stream, 'news');
	is_deeply(
		$waiter->finish,
		[ [ 2, 'news', undef ] ],
		'it is still woken after all that, and after VACUUM FULL');
	return;
}

for my $function (sort keys %reads)
{
	subtest "$function is woken by" => \&test_wake_ups,      $function;
	subtest "$function ends on"     => \&test_interruptions, $function;
}

subtest 'a stream that does not exist yet' => sub {
	my @waiters = map { session($node) } 1 .. 3;

	$waiters[0]->start(q{SELECT data FROM stream_read('new', wait => '1 day')});
	$waiters[1]
	  ->start(q{SELECT data FROM stream_read_many('{new}', wait => '1 day')});
	$waiters[2]
	  ->start(q{SELECT data FROM stream_consume('c', 'new', wait => '1 day')});
	$_->wait_asleep for @waiters;
	append($writer, 'new', 'born');
	is_deeply($_->finish, [ ['born'] ], 'wakes each of its waiters') for @waiters;
};

subtest 'a delete, for those who name the stream_id' => sub {
	for my $call (
		q{stream_read($1, 1, wait => '1 day', stream_id => $2)},
		q{stream_consume('c', $1, wait => '1 day', stream_id => $2)})
	{
		my $stream = new_stream();

		$slow->start("SELECT $call", $stream,
			$writer->value('SELECT stream_id FROM stream_info($1)', $stream));
		$slow->wait_asleep;
		$writer->run(
			q{SELECT stream_delete($1), stream_append_batch($1, '{a,b}')},
			$stream);
		is($slow->outcome->{state}, 'ST004', 'shows through a reuse of the name');
	}

	my $stream = new_stream();
	$slow->start(
		q{SELECT stream, error FROM stream_read_many(ARRAY['quiet', $1], '{0,1}',
			wait => '1 day', raise_errors => false)}, $stream);
	$slow->wait_asleep;
	$writer->run('SELECT stream_delete($1)', $stream);
	is_deeply($slow->finish, [ [ $stream, 'ST004' ] ], 'or is an error row');
};

subtest 'a second consumer of the same name' => sub {
	my %next = (COMMIT => 'three', ROLLBACK => 'two three');

	for my $ending (sort keys %next)
	{
		my $stream = new_stream();
		my $second = session($node);

		$writer->run(q{SELECT stream_append_batch($1, '{two,three}')}, $stream);
		$slow->run('BEGIN');
		$slow->run(q{SELECT stream_consume('c', $1, 1)}, $stream);
		is_deeply($second->run(query('stream_consume'), $stream, '20ms'),
			[], 'gives up when its time is up');

		$second->start(query('stream_consume'), $stream, '1 day');
		$writer->wait_for(
			q{SELECT wait_event_type IN ('Lock', 'Extension')
			FROM pg_stat_activity WHERE pid = $1}, $second->pid);
		$slow->run($ending);
		is(join(' ', map { $_->[1] } @{ $second->finish }),
			$next{$ending}, "takes over after $ending");
	}
};

done_testing();

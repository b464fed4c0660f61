# Commits that fall between the steps of a wait, or of finding a position.

use strict;
use warnings;

use List::Util qw(uniq);
use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsTest;
use Test::More;
use Time::HiRes qw(clock_gettime usleep CLOCK_MONOTONIC);

my $node = start_node('main',
	conf => "autovacuum = off\nstreams.maintenance_interval = 50ms");
my ($db, $slow, $reader) = map { session($node) } 1 .. 3;

for my $level ('repeatable read', 'serializable')
{
	my $waiter = session($node);

	$waiter->run("SET default_transaction_isolation = '$level'");
	$db->run('SELECT pg_advisory_lock(1)');
	$waiter->start(
		qq{CALL stream_wait(ARRAY['$level' || pg_advisory_xact_lock(1)], timeout => '5 s')});
	$waiter->wait_blocked;
	$db->run(q{SELECT stream_append($1, 'x')}, $level);
	$db->run('SELECT pg_advisory_unlock(1)');
	is_deeply($waiter->finish->[0][0],
		[$level], "$level: stream_wait sees what committed after its statement began");
}

subtest 'a new consumer beside an open delete' => sub {
	$db->run(q{SELECT stream_append('doomed', 'x')});
	$slow->run(q{BEGIN; SELECT stream_delete('doomed')});
	is_deeply($reader->value(q{CALL stream_wait('{doomed}', consumer => 'c', timeout => '0')}),
		[], 'is not ready, since a consume would give nothing');
	$reader->start(q{CALL stream_wait('{doomed}', consumer => 'c', timeout => '1 day')});
	$reader->wait_asleep;
	$slow->run('ROLLBACK');
	is_deeply($reader->finish->[0][0], ['doomed'], 'until that is rolled back');
};

subtest 'the head under an old snapshot' => sub {
	$db->run(q{SELECT stream_create('old', max_entries => 1000), stream_append('old', 'one')});
	$slow->run(q{BEGIN; SELECT stream_append('old', 'two')});
	$db->run(q{SELECT stream_append('old', 'three')});
	$reader->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$slow->run('COMMIT');
	$db->run(q{SELECT stream_configure('old', max_entries => 3)});
	$db->wait_for(q{SELECT counted_seq = 3 FROM stream_catalog WHERE name = 'old'});
	$reader->run(q{SELECT stream_touch('old')});
	is($reader->value(q{SELECT stream_head('old')}), 1, 'does not follow a newer catalog row');
	$reader->run('COMMIT');
};

subtest 'an open entry just behind a committed batch' => sub {
	$db->run(q{SELECT stream_append_batch('deep', array_fill('x'::text, '{20000}'))});
	$slow->run('BEGIN; SELECT pg_current_xact_id()');
	$_->run(q{SELECT stream_append('deep', 'x')}) for $db, $slow, $db;
	is($reader->value(q{SELECT stream_head('deep')}), 20_001, 'stops the head');

	my ($buffers) =
	  $reader->text(q{EXPLAIN (ANALYZE, BUFFERS) SELECT stream_head('deep')}) =~ /shared hit=(\d+)/;
	cmp_ok($buffers, '<', 50, 'which does not walk the batch');
	$slow->run('ROLLBACK');
};

# Signals keep the reader awake while the writer fires one watch after another.
subtest 'a wide commit' => sub {
	my $names = q{ARRAY(SELECT 'wide' || i FROM generate_series(1, 10000) i)};
	my @counts;

	for my $round (0 .. 2)
	{
		$slow->run("BEGIN; SELECT count(*) FROM stream_append_many($names, $names)");
		$reader->start(
			qq{SELECT count(*) FROM stream_read_many($names, array_fill($round, '{10000}'), wait => '1 day')});
		$reader->wait_asleep;
		$slow->start('COMMIT');
		wait_until('the read', sub { kill 'USR1', $reader->pid; $reader->is_ready }, sub { usleep 100 });
		$slow->finish;
		push @counts, $reader->finish->[0][0];
	}
	is_deeply([ uniq @counts ], [10000], 'is returned whole');
};

subtest 'readers that find no room for their watches' => sub {
	plan skip_all => 'needs the process statistics of Linux' unless -r "/proc/$$/status";

	my ($greedy, @others) = map { session($node) } 0 .. 10;
	my $read = q{SELECT stream FROM stream_read_many(
		ARRAY(SELECT 'idle' || i FROM generate_series(1, $1::int) i), wait => '1 day')};
	my $status = '/proc/' . $others[0]->pid . '/status';
	my $naps   = sub { slurp_file($status) =~ /^voluntary_ctxt_switches:\s*(\d+)/m && $1 };

	for my $session ($greedy, @others)
	{
		$session->start($read, $session == $greedy ? 65_000 : 1000);
		$session->wait_asleep;
	}

	my ($started, $before) = (clock_gettime(CLOCK_MONOTONIC), $naps->());
	$db->run(q{SELECT stream_append('busy', 'x'), pg_sleep(0.001)}) for 1 .. 200;
	my $slept = $naps->() - $before;

	# Ten of them pause for 20 ms, and may be woken once between two pauses.
	cmp_ok($slept, '<', (clock_gettime(CLOCK_MONOTONIC) - $started) * 100 + 10,
		'sleep through most commits to other streams');
	$db->run(q{SELECT stream_append('idle1000', 'x')});
	is_deeply([ map { @{ $_->finish } } @others ], [ (['idle1000']) x 10 ], 'and get their own');
};

# The shortcuts in the tail cache, against plain queries with the same snapshot.
subtest 'positions beside bulks, savepoints and rollbacks' => sub {
	my ($cursor, $rounds, $held_back, @wrong) = (0, 0, 0);
	my $load = start_load(
		$node,
		clients => 4,
		script  => q{
\set size random_exponential(1, 300, 4)
\set nap random(0, 3000)
BEGIN;
SELECT stream_append('racing', 'x');
SAVEPOINT s;
SELECT stream_append_batch('racing', array_fill('x'::text, ARRAY[:size]));
\if random(1, 4) = 1
ROLLBACK TO s;
\endif
\sleep :nap us
\if random(1, 4) = 1
ROLLBACK;
\else
COMMIT;
\endif
});

	# A rollback between two of these lets the later one get further.
	my $query = q{SELECT coalesce((SELECT max(seq) FROM stream_read('racing', $1, 1000000)), $1),
			stream_head('racing'),
			coalesce((SELECT max(seq) FROM stream_read('racing', $1, 1000000)), $1),
			last_seq, (SELECT coalesce(max(seq), 0) FROM stream_entries e WHERE e.stream_id = i.stream_id)
		FROM stream_info('racing') i};

	$db->wait_for(q{SELECT stream_head('racing') > 0});
	wait_until(
		'enough holes',
		sub {
			my ($least, $head, $most, $last_seq, $highest) = @{ $reader->run($query, $cursor)->[0] };

			push @wrong, "head $head, not $least to $most"   if $head < $least || $head > $most;
			push @wrong, "last_seq $last_seq, not $highest" if $last_seq != $highest;
			$held_back++ if $head < $last_seq;
			$cursor = $least;
			return ++$rounds >= 500 && $held_back >= 100;
		},
		sub { });
	$load->stop;
	is_deeply(\@wrong, [], 'are those of the snapshot');
};

done_testing();

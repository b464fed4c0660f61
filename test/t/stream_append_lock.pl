# Those who wait for a stream's append lock: behind a holder that is stuck, one
# that fails, and in a crowd.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => 'deadlock_timeout = 100ms');
my ($admin, $gate, $holder, $waiter) = map { session($node) } 1 .. 4;

# An entry "stuck" waits for advisory lock 1 while it has the append lock.
$admin->run(
	q{CREATE FUNCTION gate(data text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
	BEGIN
		IF data = 'stuck' THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
		RETURN data;
	END $$;
	CREATE INDEX gated ON stream_entries (gate(data));
	SELECT stream_create('s')});

sub get_stuck
{
	$gate->run('BEGIN; SELECT pg_advisory_xact_lock(1)');
	$holder->start(q{SELECT stream_append('s', 'stuck')});
	$holder->wait_blocked;
	return;
}

get_stuck();
is($waiter->sqlstate(q{SET LOCAL statement_timeout = 30; SELECT stream_append('s', 'x')}),
	'57014', 'a waiter can be cancelled');
is($waiter->sqlstate(q{SET LOCAL lock_timeout = 30; SELECT stream_append('s', 'x')}),
	'55P03', 'lock_timeout applies');
is( $waiter->text(
		q{SELECT seq, error FROM stream_append_many('{s,t}', '{x,x}', raise_errors => false, nowait => true)}),
	"|55P03\n1|",
	'nowait gives up on that stream alone');

$gate->start(q{SELECT stream_append('s', 'x')});
is(join(' ', sort map { $_->outcome->{state} } $gate, $holder),
	'00000 40P01', 'a deadlock through the append lock is found');
$gate->run('ROLLBACK');

get_stuck();
$waiter->start(q{SELECT stream_append('s', 'x')});

# It sleeps for a quarter of a second, and then joins the lock's queue.
$admin->wait_for(
	q{SELECT wait_event_type IN ('Extension', 'Lock') FROM pg_stat_activity WHERE pid = $1},
	$waiter->pid);
$admin->run('SELECT pg_cancel_backend($1)', $holder->pid);
is($waiter->outcome->{state}, '00000', 'a holder that fails lets the next one in');
$holder->outcome;
$gate->run('ROLLBACK');

# All of the crowd joins the queue, and must get out of it again.
get_stuck();
my $crowd = start_load($node, clients => 40, script => q{SELECT stream_append('s', 'x')});
my $QUEUED = 'SELECT count(*) FROM pg_locks WHERE objsubid = 21332 AND NOT granted';
$admin->wait_for("SELECT ($QUEUED) = 40");
$gate->run('ROLLBACK');
my $seq = $holder->finish->[0][0];
$admin->wait_for(qq{SELECT ($QUEUED) = 0 AND last_seq > $seq + 400 FROM stream_info('s')});
$crowd->stop;
is( $admin->value(
		qq{SELECT max(seq) - count(*) FROM stream_read('s', $seq, max_entries => 100000000)}),
	$seq,
	'a crowd leaves the queue once the holder has gone on, and numbers without gaps');

subtest 'streams that are created at once' => sub {
	my ($slow, $quick, $deleter) = map { session($node) } 1 .. 3;
	my $create   = 'SELECT stream_create($1)';
	my $id_of    = 'SELECT id FROM stream_catalog WHERE name = $1';
	my $recorded = 'SELECT last_value FROM stream_last_id';

	# The index's expression stops one creator in the middle of inserting its row.
	$quick->run(
		q{CREATE FUNCTION stop_slow(name text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
		BEGIN
			IF name = 'ids/slow' THEN PERFORM pg_advisory_xact_lock_shared(7); END IF;
			RETURN false;
		END $$;
		CREATE INDEX stopping ON stream_catalog (stop_slow(name));
		SELECT pg_advisory_lock(7)});
	my $before = $quick->value($recorded);
	$slow->start($create, 'ids/slow');
	$slow->wait_blocked;

	$quick->run($create, 'ids/quick');
	is($quick->value($id_of, 'ids/quick'), $before + 2, 'a second creator passes the first');
	is($quick->value($recorded),           $before,     'and leaves the sequence below the unfinished row');

	$deleter->start(q{SELECT stream_delete('ids/quick')});
	$deleter->wait_blocked;
	$quick->run('SELECT pg_advisory_unlock(7)');
	$_->finish for $slow, $deleter;
	is($quick->value($recorded), $before + 3, 'a delete waits, and moves the sequence beyond its stream');

	$quick->run('SELECT pg_advisory_lock(7)');
	$quick->run(q{SELECT stream_delete('ids/slow')});
	$slow->start($create, 'ids/slow');
	$slow->wait_blocked;
	$quick->run($create, 'ids/unrecorded');
	my $unrecorded = $quick->value($id_of, 'ids/unrecorded');
	$node->stop('immediate');
	$node->start;
	my $after = session($node);
	$after->run($create, 'ids/later');
	cmp_ok($after->value($id_of, 'ids/later'), '>', $unrecorded, 'an id that a crash kept from the sequence is not used again');

	for my $removal ('DELETE FROM stream_catalog', 'TRUNCATE stream_catalog')
	{
		$after->run($create, 'ids/removed');
		my $id = $after->value($id_of, 'ids/removed');
		$after->run(q{SELECT setval('stream_last_id', 1)});
		$after->run($removal);
		cmp_ok($after->value($recorded), '>=', $id, "$removal brings a lagging sequence up to date");
	}
};

done_testing();

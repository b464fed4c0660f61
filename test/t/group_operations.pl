# Whom pauses, retries, redrives and resets wake, and those of their races that
# need a session to stand in the way.

use strict;
use warnings;

use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsTest;
use StreamsTest::Groups;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => "autovacuum = off\n$FAST_RETENTION");
my ($db, @waiters) = map { session($node) } 1 .. 3;

$db->run(q{SELECT stream_create_group('g', 'o/', max_attempts => 9, dead_letters => 'dead')});

sub start_waiting
{
	for my $session (@_)
	{
		$session->start(q{CALL stream_wait_group('g', '1 hour')});
		$session->wait_asleep;
	}
	return;
}

# Returns true if all waiters, who slept before, find something after the statement.
sub wakes
{
	start_waiting(@waiters);
	$db->run(@_);
	return !grep { $_->finish->[0][0] ne 't' } @waiters;
}

sub finish_one { return $db->run(q{SELECT stream_ack(claim) FROM stream_claim('g') GROUP BY claim}); }

subtest 'waiters' => sub {
	$db->run(q{SELECT stream_pause_group('g'), stream_append('o/a', 'x')});
	ok(wakes(q{SELECT stream_resume_group('g')}), 'are woken by a resume');
	$db->run(q{SELECT stream_fail(claim, stream, seq, retry_in => '1 h') FROM stream_claim('g')});
	ok(wakes(q{SELECT stream_retry_group('g')}), 'a retry');
	$db->run(q{SELECT stream_fail(claim, stream, seq, give_up => true) FROM stream_claim('g')});
	ok(wakes(q{SELECT stream_reset_group('g', '-infinity')}), 'a reset');
	my $claim = $db->value(q{SELECT claim FROM stream_claim('g', lease => '1 h')});
	$db->run(q{SELECT stream_redrive('g')});
	ok(wakes('SELECT stream_ack($1)', $claim), 'the end of a claim that kept a redrive back');
	$db->run(q{SELECT stream_fail(claim, stream, seq, give_up => true) FROM stream_claim('g')});
	ok(wakes(q{SELECT stream_redrive('g')}), 'a redrive');
	finish_one();

	start_waiting(@waiters);
	$db->run(q{SELECT stream_reset_group('g', now())}) for 1 .. 2;
	$db->run(q{SELECT stream_append('o/a', 'x')});
	is($_->finish->[0][0], 't', 'and they go on waiting through resets that leave no work') for @waiters;
	finish_one();
};

subtest 'the waiters of a paused group' => sub {
	my $status = '/proc/' . $waiters[0]->pid . '/status';
	my $sleeps = sub { return (slurp_file($status) =~ /^voluntary_ctxt_switches:\s*(\d+)/m)[0]; };
	my $clock  = sub { return $db->value('SELECT extract(epoch FROM clock_timestamp())'); };

	$db->run(q{SELECT stream_pause_group('g')});
	start_waiting(@waiters);
	my ($before, $started) = ($sleeps->(), $clock->());
	$db->run(q{SELECT stream_append('o/a', 'x')}) for 1 .. 100;

	# A waiter checks its connection and its grant twice a second.
	cmp_ok($sleeps->() - $before, '<=', 5 + 2 * ($clock->() - $started), 'are not woken by appends');
	is(take($db, 'g'), '', 'a claim gets nothing');
	is($db->value(q{SELECT pg_current_xact_id_if_assigned() FROM (SELECT count(*) FROM stream_claim('g')) c}), undef, 'and writes nothing');
	$db->run(q{SELECT stream_resume_group('g')});
	$_->finish for @waiters;
	finish_one();
};

subtest 'a redrive whose failure is slower than a reset' => sub {
	my ($worker, $holder) = @waiters;

	$db->run(q{SELECT stream_append('o/slow', 'x'); SELECT stream_fail(claim, stream, seq, give_up => true) FROM stream_claim('g')});
	$db->run(q{SELECT stream_redrive('g')});
	my $claim = $db->value(q{SELECT claim FROM stream_claim('g', lease => '1 h')});
	$holder->run('BEGIN; SELECT FROM stream_group_redrives FOR UPDATE');
	$worker->start(q{SELECT stream_fail($1, 'o/slow', 1, retry_in => '1 day')}, $claim);
	$worker->wait_blocked;
	$db->run($_) for q{SELECT stream_reset_group('g', now())}, q{CALL stream_wait_group('g', '0')};
	$holder->run('COMMIT');
	$worker->finish;
	is($db->text(q{SELECT stream, attempt, stream_ack(claim) FROM stream_claim('g')}), 'o/slow|1|1', 'comes at once');
};

subtest 'stream_erase locks letters in the order in which stream_redrive does' => sub {
	my ($eraser, $redriver) = @waiters;
	my $bury = q{SELECT stream_fail(claim, stream, seq, give_up => true) FROM stream_claim('g', 1)};

	# The letters are those of the entries 1, 2 and 1.
	$db->run($_) for q{SELECT stream_append_batch('o/twice', '{a,b}')}, $bury, $bury;
	my $second = $db->value(q{SELECT stream_head('dead')});
	$db->run($_) for "SELECT stream_redrive('g', ARRAY[$second - 1])", $bury;
	$redriver->run("BEGIN; SELECT stream_redrive('g', ARRAY[$second])");
	$eraser->start(q{SELECT stream_erase('o/twice')});
	$eraser->wait_blocked;
	is($redriver->sqlstate(q{SELECT stream_redrive('g'); COMMIT}) . $eraser->outcome->{state}, '0' x 10, 'so they do not deadlock');
};

subtest 'a deleted stream of a group that is reset' => sub {
	my ($holder) = @waiters;

	$db->run(q{SELECT stream_create_group('h', 'p/'), stream_append('p/a', 'x')});
	$db->run(q{SELECT stream_fail(claim, stream, seq, 'secret', '1 day') FROM stream_claim('h')});
	$holder->run('BEGIN; SELECT FROM stream_group_positions WHERE failing FOR UPDATE');
	my $old = $db->value(q{SELECT id FROM stream_group_catalog WHERE name = 'h'});
	$db->run(q{SELECT stream_append('p/b', 'x'), stream_reset_group('h', 'infinity')});
	$db->wait_for('SELECT count(*) <= 1 FROM stream_group_markers WHERE group_id = $1', $old);
	is($db->value('SELECT count(*) FROM stream_group_markers WHERE group_id = $1', $old), 1, 'keeps its item, and so its id, while its failure is there');
	$holder->run('COMMIT');
};

done_testing();

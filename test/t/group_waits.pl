# CALL stream_wait_group: what wakes it, whom it wakes, and what ends it.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main', conf => 'autovacuum = off');
my ($db, $other, $waiter) = map { session($node) } 1 .. 3;
my $WAIT = q{CALL stream_wait_group('g', '1 hour')};

$db->run(q{SELECT stream_create_group('g', 'o/')});

sub start_waiting
{
	for my $session (@_)
	{
		$session->start($WAIT);
		$session->wait_asleep;
	}
	return;
}

sub claim { return $db->value(q{SELECT claim FROM stream_claim('g', lease => $1)}, $_[0] // '1 hour'); }
sub drain { return $db->run(q{SELECT stream_ack(claim) FROM stream_claim('g') GROUP BY claim}); }

# Returns true if the waiter, who slept before, finds something after "code".
sub wakes
{
	my ($code) = @_;

	start_waiting($waiter);
	$code->();
	return $waiter->finish->[0][0] eq 't';
}

sub append { return ($_[1] // $db)->run(q{SELECT stream_append($1, 'x')}, $_[0]); }

subtest 'what wakes it' => sub {
	is($waiter->value(q{CALL stream_wait_group('g', '10 ms')}), 'f', 'false at the timeout');
	ok(wakes(sub { append('o/a') }), 'an append');
	my $claim = claim();
	ok(wakes(sub { $db->run('SELECT stream_release($1)', $claim) }), 'a release');

	$other->run(q{BEGIN; SELECT stream_claim('g')});
	ok(wakes(sub { $other->run('ROLLBACK') }), 'the rollback of a claim');

	$claim = claim();
	append('o/a');
	ok(wakes(sub { $db->run('SELECT stream_ack($1)', $claim) }), 'an acknowledgement that leaves more');
	$claim = claim();
	ok(wakes(sub { $db->run(q{SELECT stream_fail($1, 'o/a', 2, retry_in => '50 ms')}, $claim) }), 'a retry');
	$claim = claim();
	ok(wakes(sub { $db->run(q{SELECT stream_extend($1, '50 ms')}, $claim) }), 'an expiry');
	drain();
	ok(wakes(sub { $db->run(q{SELECT stream_seek_group('g', 'o/a', 1)}) }), 'a seek');
	drain();

	$other->run(q{BEGIN; SELECT stream_append('o/a', 'open')});
	append('o/a');
	ok(wakes(sub { $other->run('ROLLBACK') }), 'the rollback of an entry that held others back');
	drain();
	ok(wakes(sub { $db->run(q{SELECT stream_append_autonomous('o/a', 'x')}) }), 'an autonomous append');
	drain();
};

subtest 'it holds nothing' => sub {
	for my $isolation ('read committed', 'serializable')
	{
		$waiter->run("SET default_transaction_isolation = '$isolation'");
		start_waiting($waiter);
		$db->wait_for(
			q{SELECT backend_xmin IS NULL AND backend_xid IS NULL
				AND NOT EXISTS (SELECT FROM pg_locks l WHERE l.pid = a.pid AND relation IS NOT NULL)
			FROM pg_stat_activity a WHERE pid = $1}, $waiter->pid);
		append('o/a');
		is($waiter->finish->[0][0] . join('', @{ $waiter->notices }), 't', $isolation);
		drain();
	}
	$waiter->run('RESET default_transaction_isolation');
	$waiter->run('BEGIN; SELECT pg_current_xact_id()');
	$waiter->run(q{CALL stream_wait_group('g', '10 ms')});
	like("@{ $waiter->notices }", qr/inside a transaction/, 'or warns');
	$waiter->run('COMMIT');
};

subtest 'a line of waiters' => sub {
	my @line = map { session($node) } 1 .. 6;
	my $loop = q{DO $$ DECLARE ready boolean; BEGIN
		CALL stream_wait_group('g', '1 hour', ready);
		RAISE NOTICE '%', (SELECT count(*) FROM stream_claim('g', max_streams => 1));
		END $$};

	for (@line) { $_->start($loop); $_->wait_asleep; }
	append('o/one');
	$line[0]->finish;
	$_->wait_asleep for @line[ 3 .. 5 ];
	ok(!$line[5]->is_ready, 'one entry does not wake them all');

	$line[1]->disconnect;
	$db->wait_for('SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $1', $line[1]->pid);
	pass('a waiter whose client is gone ends');
	$db->run(q{SELECT stream_append('o/many' || n, 'x') FROM generate_series(1, 4) n});
	$_->finish for @line[ 2 .. 5 ];
	is($db->value('SELECT claimed_streams FROM stream_groups'), 5, 'more entries reach as many as are needed');

	start_waiting(@line[ 2, 3 ]);
	append('o/ignored');
	is($_->finish->[0][0], 't', 'what one does not claim is offered to the next') for @line[ 2, 3 ];
	drain();
};

subtest 'what ends it' => sub {
	$db->run(q{CREATE ROLE worker LOGIN; SELECT stream_grant('worker', 'consume', 'o/')});
	my $worker = session($node, user => 'worker');

	start_waiting($waiter, $worker);
	$db->run(q{SELECT stream_revoke('worker', 'consume', 'o/')});
	is($worker->outcome->{state}, '42501', 'a revoke');

	start_waiting($other);
	$db->run('SELECT pg_cancel_backend($1)', $waiter->pid);
	is($waiter->outcome->{state}, '57014', 'a cancel');
	start_waiting($waiter);
	$db->run(q{SELECT stream_drop_group('g'), stream_create_group('g', 'p/')});
	is($_->outcome->{state}, '42704', 'a drop, even if the name is used again') for $other, $waiter;

	start_waiting($waiter);
	$db->run('DROP EXTENSION streams');
	isnt($waiter->outcome->{state}, '00000', 'DROP EXTENSION');
};

done_testing();

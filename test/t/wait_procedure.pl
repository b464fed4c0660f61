# CALL stream_wait: what it returns, what it holds, and what ends it.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', init => { allows_streaming => 1 }, conf => 'autovacuum = off');
my ($db, $waiter, $other) = map { session($node) } 1 .. 3;
my $HOUR = q{timeout => '1 hour'};

sub names { return join ' ', @{ $_[0][0][0] }; }
sub ready { return names($waiter->run("CALL stream_wait($_[0], timeout => '5 ms')")); }

# Its snapshot, xid and relation locks.
sub held_by
{
	my ($session, $observer) = @_;
	return ($observer // $db)->value(
		q{SELECT concat(backend_xmin, backend_xid,
			(SELECT string_agg(relation::regclass::text, ' ') FROM pg_locks l WHERE l.pid = a.pid))
		FROM pg_stat_activity a WHERE pid = $1}, $session->pid);
}

subtest 'which streams are ready' => sub {
	$db->run(q{SELECT stream_append_batch(s, '{a,b}') FROM unnest('{more,done,cut,held}'::text[]) s});
	$db->run(q{SELECT stream_close('done'), stream_trim('cut', 3)});
	$other->run(q{BEGIN; SELECT stream_append('held', 'open')});
	$db->run(q{SELECT stream_append('held', 'behind')});

	is(ready(q{'{more,held,missing}', '{2,2,0}'}), '', 'none at the timeout');
	is(ready(q{'{more,done,cut,held,missing}', '{1,3,1,2,5}'}), 'more done cut missing', 'rows and errors');
	is(ready(q{'{more}', '{2}', stream_ids => '{999}'}), 'more', 'a stream_id that is gone');
	is(ready(q{'{}'}), '', 'no streams');
	$other->run('ROLLBACK');

	$db->run(q{SELECT stream_consume('c', 'done')});
	is(ready(q{'{more,done}', consumer => 'c'}), 'more', 'from checkpoints');
	is($db->value(q{SELECT count(*) FROM stream_consumers}), 1, 'which it does not create');
	$other->run(q{BEGIN; SELECT stream_consume('c', 'more')});
	$waiter->start("CALL stream_wait('{more}', consumer => 'c', $HOUR)");
	$waiter->wait_asleep;
	$other->run('ROLLBACK');
	is(names($waiter->finish), 'more', 'a checkpoint that another holds, once it is free');
};

subtest 'it holds nothing' => sub {
	my $call = "CALL stream_wait('{idle,other}', ARRAY[stream_head('idle'), saved_cursor()], $HOUR";

	$db->run(
		q{CREATE TABLE saved AS SELECT 0 AS seq;
		CREATE FUNCTION saved_cursor() RETURNS bigint RETURN (TABLE saved)});

	for my $isolation ('read committed', 'repeatable read', 'serializable')
	{
		$waiter->run("SET default_transaction_isolation = '$isolation'");
		for (
			[ 'simple protocol', "$call)" ],
			[ 'extended protocol', "$call, consumer => \$1)", undef ],
			[ 'DO', "DO \$\$ DECLARE r text[]; c bigint := saved_cursor(); h bigint := stream_head('idle'); BEGIN COMMIT;
				CALL stream_wait('{idle,other}', ARRAY[h, c], $HOUR, ready => r); ASSERT r = '{idle}'; END \$\$" ])
		{
			my ($way, @query) = @$_;

			next if $way eq 'DO' && $isolation ne 'read committed';
			$waiter->start(@query);
			$waiter->wait_asleep;
			wait_until("$way to hold nothing", sub { held_by($waiter) eq '' });
			$db->run(q{SELECT stream_append('idle', 'x')});
			is($waiter->outcome->{state} . join('', @{ $waiter->notices }), '00000', "$isolation, $way");
		}
	}
	$waiter->run('RESET default_transaction_isolation');

	$db->run('CREATE TABLE churn AS SELECT generate_series(1, 1000) AS n');
	$waiter->start("CALL stream_wait('{never}', $HOUR)");
	$waiter->wait_asleep;
	$db->run('DELETE FROM churn');
	wait_until('vacuum to reclaim the rows',
		sub { $db->run('VACUUM churn'); $db->value(q{SELECT pg_relation_size('churn')}) == 0 });
	$db->run('SELECT pg_cancel_backend($1)', $waiter->pid);
	is($waiter->outcome->{state}, '57014', 'vacuum works beside it, and a cancel ends it');
};

subtest 'inside a transaction' => sub {
	my $call = q{CALL stream_wait('{never}', timeout => '5 ms'};

	$waiter->run("BEGIN; $call); COMMIT");
	like(join('', @{ $waiter->notices }), qr/^WARNING: +stream_wait is waiting inside a transaction/, 'it warns');
	is($waiter->sqlstate("BEGIN ISOLATION LEVEL REPEATABLE READ; $call)"), '0A000', 'or refuses a fixed snapshot');
	$waiter->run('ROLLBACK');

	$db->run(q{CREATE FUNCTION writes() RETURNS text[] BEGIN ATOMIC INSERT INTO churn VALUES (1) RETURNING '{never}'::text[]; END});
	$waiter->start("CALL stream_wait(writes(), $HOUR)");
	$waiter->wait_asleep;
	$db->run('SELECT pg_cancel_backend($1)', $waiter->pid);
	$waiter->outcome;
	is($db->value('SELECT count(*) FROM churn'), 0, 'it commits no write of an argument');
};

# Returns the SQLSTATE of a DO block that makes the call, and "warned" if it did.  It fails if the call ends its transaction.
sub outcome_in_block
{
	my ($session, $before, $call) = @_;

	$session->notices;
	my $state = $session->sqlstate(
		"DO \$\$ DECLARE streams text[]; found_work boolean; BEGIN
			SET LOCAL work_mem = '77kB';
			PERFORM pg_advisory_xact_lock(7);
			$before;
			CALL $call;
			ASSERT current_setting('work_mem') = '77kB';
			ASSERT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 7);
		END \$\$");
	return join ' ', $state, map { /^WARNING: +\w+ is waiting inside a transaction/ ? 'warned' : $_ } @{ $session->notices };
}

my $WAIT_IN_BLOCK = q{stream_wait('{never}', timeout => '50 ms', ready => streams)};

subtest 'in a DO block it ends nothing' => sub {
	$db->run(q{SELECT stream_create_group('g', 'never')});
	for my $call ($WAIT_IN_BLOCK, q{stream_wait_group('g', '50 ms', found_work)})
	{
		is(outcome_in_block($waiter, 'NULL', $call), '00000', $call);
		is(outcome_in_block($waiter, 'PERFORM FROM saved', $call), '00000 warned', 'it warns of a lock on a table');
		is(outcome_in_block($waiter, 'LOCK saved IN SHARE MODE', $call), '00000 warned', 'also of one taken by LOCK');
		is(outcome_in_block($waiter, 'PERFORM pg_current_xact_id()', $call), '00000 warned', 'and of a write');
		$waiter->run(q{SET default_transaction_isolation = 'repeatable read'});
		is(outcome_in_block($waiter, 'NULL', $call), '0A000', 'and refuses a fixed snapshot');
		$waiter->run('RESET default_transaction_isolation');
	}
};

subtest 'on a standby' => sub {
	$node->backup('backup');
	my $standby = PostgreSQL::Test::Cluster->new('standby');
	$standby->init_from_backup($node, 'backup', has_streaming => 1);
	$standby->start;
	my ($observer, $reader, @waiters) = map { session($standby) } 1 .. 6;

	$reader->start(q{SELECT stream_read('later', stream_id => 9999, wait => '1 hour')});
	$reader->wait_asleep;
	wait_until('a waiting read to hold no lock', sub { held_by($reader, $observer) =~ /^\d+$/ });
	$observer->run('SELECT pg_cancel_backend($1)', $reader->pid);
	is($reader->outcome->{state}, '57014', 'a waiting read keeps no lock on the sequence');

	is(outcome_in_block($reader, 'NULL', $WAIT_IN_BLOCK), '00000 warned', 'a DO block keeps its transaction here too');

	# With the default delay, one conflict would hold replay up for 30 s, and then cancel.
	$_->start("CALL stream_wait('{later}', $HOUR)") for @waiters;
	$_->wait_asleep for @waiters;
	$db->run('INSERT INTO churn VALUES (1)');
	start_load($node, clients => 1, transactions => 2000, rate => 1000, script => 'UPDATE churn SET n = n + 1')->finish;
	$db->run('VACUUM churn');
	$db->run(q{SELECT stream_append('later', 'x')});
	is(join(' ', map { names($_->finish) } @waiters),
		'later later later later', 'replay of pruning goes on beside four waiters');
	$standby->stop;
};

subtest 'what else ends it' => sub {
	$db->run(q{CREATE ROLE web; SELECT stream_grant('web', 'read')});
	$waiter->run('SET ROLE web');
	for (
		[ q{SELECT stream_revoke('web', 'read')}, '42501' ],
		[ 'DROP EXTENSION streams', '42704' ])
	{
		$waiter->start("CALL stream_wait('{never}', $HOUR)");
		$waiter->wait_asleep;
		$db->run($_->[0]);
		is($waiter->outcome->{state}, $_->[1], $_->[0]);
		$waiter->run('RESET ROLE');
	}

	$db->run('CREATE EXTENSION streams');
	$waiter->start("CALL stream_wait('{never}', $HOUR)");
	$waiter->wait_asleep;
	ok($node->stop('fast', fail_ok => 1), 'a shutdown');
};

done_testing();

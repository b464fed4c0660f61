# Groups under load, and through a crash, a failover and a dump.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use Test::More;

my $node = start_node('main', init => { allows_streaming => 1 });
my $db   = session($node);

subtest 'effects happen once, in order' => sub {
	$db->run(
		q{CREATE TABLE effects (n serial, stream text, seq bigint);
		CREATE PROCEDURE work(lease interval) LANGUAGE plpgsql AS $$
		DECLARE
			taken effects[];
			id uuid;
		BEGIN
			SELECT array_agg((0, stream, seq)::effects), min(claim::text) INTO taken, id FROM stream_claim('g', 7, lease);
			IF id IS NULL THEN RETURN; END IF;
			IF random() < 0.1 THEN ROLLBACK; RETURN; END IF;
			COMMIT;
			BEGIN
				IF random() < 0.1 THEN PERFORM stream_release(id); RETURN; END IF;
				INSERT INTO effects (stream, seq) SELECT stream, seq FROM unnest(taken);
				PERFORM stream_ack(id);
			EXCEPTION WHEN SQLSTATE 'ST006' THEN
				NULL;
			END;
		END $$});
	my $writers = start_load(
		$node,
		transactions => 600,
		script       => q{\set s random(1, 12)
			\set keep random(0, 4)
			BEGIN;
			SELECT stream_append('o/' || :s, 'x');
			\if :keep
			COMMIT;
			\else
			ROLLBACK;
			\endif});

	# The group is created among open appends.
	$db->wait_for(q{SELECT count(*) > 0 FROM stream_entries});
	$db->run(q{SELECT stream_create_group('g', 'o/')});
	my $workers = start_load($node, script => q{CALL work('1 min')}, clients => 3);
	my $hasty   = start_load($node, script => q{CALL work('100 microseconds')}, clients => 1, transactions => 20);
	$_->finish for $writers, $hasty;
	$db->wait_for('SELECT lag = 0 FROM stream_groups');
	$workers->stop;

	is( $db->text('SELECT stream, seq FROM effects ORDER BY stream, n'),
		$db->text(q{SELECT e.stream, seq FROM stream_list('o/') l, stream_read(l.stream, max_entries => 9999) e ORDER BY 1, 2}),
		'as the streams have them');
	$db->run(q{SELECT stream_drop_group('g')});
};

# A stream in each state, of which one is claimed.
$db->run(
	q{SELECT stream_create_group('h', 'p/', max_attempts => 3);
	SELECT stream_append_batch('p/' || s, '{1,2}') FROM unnest('{claimed,done,parked,retrying}'::text[]) s});
my $claim = $db->value(q{SELECT claim FROM stream_claim('h', lease => '1 hour')});
$db->run(
	qq{SELECT stream_ack('$claim', 'p/done'), stream_ack('$claim', 'p/claimed', 1),
		stream_fail('$claim', 'p/parked', 1, 'no', give_up => true), stream_fail('$claim', 'p/retrying', 1, 'later', '0'),
		stream_append_batch('p/ready', '{1,2}'), stream_trim('p/ready', 2)});

my $STATE = q{SELECT stream, checkpoint, l.lag, state, attempts, last_error, missed FROM stream_lag('h') l, stream_groups ORDER BY 1};
my $state = $db->text($STATE);
is($state =~ tr/\n//, 3, 'four streams have unfinished work');

sub goes_on_ok
{
	my ($session, $name) = @_;

	is($session->text($STATE), $state, "$name: the same state");
	$session->run('BEGIN');
	is( $session->text(
			qq{SELECT stream_ack('$claim'), stream_append('p/done', '3');
			SELECT string_agg(concat_ws(':', stream, seq, attempt), ' ') FROM stream_claim('h')}),
		'p/retrying:1:2 p/retrying:2:1 p/ready:2:1 p/done:3:1',
		"$name: the claim holds, and the work goes on");
	$session->run('ROLLBACK');
	return;
}

my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';
$node->command_ok([ qw(pg_dump --no-sync -Fc -f), $dump, 'postgres' ], 'dumped');
$db->run('CREATE DATABASE copy');
$node->command_ok([ qw(pg_restore -j 2 -d copy), $dump ], 'restored');
my $copy = session($node, dbname => 'copy');
goes_on_ok($copy, 'a dump');

$copy->run('TRUNCATE ' . $copy->value(q{SELECT string_agg(tablename, ', ') FROM pg_tables WHERE schemaname = 'public'}));
$node->command_ok([ qw(pg_restore --data-only -d copy), $dump ], 'emptied and restored again');
goes_on_ok($copy, 'a restore under an open session');

$node->backup('backup');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'backup', has_streaming => 1);
$standby->start;
my $replica = session($standby);
is($replica->text($STATE), $state, 'a standby shows the same');
is($replica->sqlstate($_), '25006', "but refuses $_") for q{SELECT stream_claim('h')}, q{CALL stream_wait_group('h')};
$standby->promote;
goes_on_ok($replica, 'a failover');

$db->run(q{BEGIN; SELECT stream_claim('h')});
$node->stop('immediate');
$node->start;
goes_on_ok(session($node), 'a crash');

subtest 'a database that is updated from 0.1.0' => sub {
	session($node)->run('CREATE DATABASE old');
	my ($old, $admin) = map { session($node, dbname => 'old') } 1 .. 2;

	$old->run(q{CREATE EXTENSION streams VERSION '0.1.0'});
	$old->run(q{SELECT stream_append('o/a', 'x')}) for 1 .. 2;
	$admin->run('ALTER EXTENSION streams UPDATE');
	$admin->run(q{SELECT stream_create_group('g', 'o/')});
	my $take = q{SELECT seq, stream_ack(claim, stream, seq) FROM stream_claim('g')};
	is($admin->text($take), "1|1\n2|1", 'a group gets the old entries');
	$admin->wait_for('SELECT count(*) = 0 FROM stream_group_enrolments, (SELECT count(*) FROM stream_claim($1)) c', 'g');
	$old->run(q{SELECT stream_append('o/a', 'x')});
	is($admin->text($take), '3|1', 'and those of a session from before');
};

done_testing();

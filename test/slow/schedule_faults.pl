# Under load, each scheduled entry is appended exactly once, in order and never
# early, and stream_unschedule tells the truth: while the writer is cancelled and
# killed, through crashes, and through a failover.

use strict;
use warnings;

use PostgreSQL::Test::Cluster;
use StreamsTest;
use StreamsTest::Operations;
use StreamsTest::Scheduling;
use Test::More;

my $node = start_node(
	'primary',
	init => { allows_streaming => 1 },
	conf => $FAST_RETENTION . "fsync = on\nrestart_after_crash = on\n");
my $db = session($node);

# The ledger commits together with each call, so it says what must be appended.
$db->run(
	q{CREATE TABLE ledger (id bigserial PRIMARY KEY, stream text, due_at timestamptz, dropped boolean,
		xid xid8 DEFAULT pg_current_xact_id());
	CREATE FUNCTION plan(stream text, due_at timestamptz) RETURNS bigint LANGUAGE sql AS $$
		WITH noted AS (INSERT INTO ledger (stream, due_at) VALUES (stream, due_at) RETURNING id)
		SELECT id FROM noted, stream_schedule(stream, id::text, due_at, id::text)
	$$;
	CREATE VIEW appended AS SELECT stream_id, seq, created_at, data::bigint AS id FROM stream_entries WHERE data <> '';
	SELECT count(stream_create('s/' || n)) FROM generate_series(0, 4) AS n});

my @scripts = (
	# Commits with entries on both sides of the writer's cursor.
	q{\set n random(0, 4)
	SELECT plan('s/' || :n, clock_timestamp() - interval '1 min'), plan('s/' || :n, clock_timestamp());},
	q{\set n random(0, 4)
	SELECT plan('s/' || :n, clock_timestamp() - interval '100 ms'), plan('s/' || :n, clock_timestamp());},

	# An unschedule at about the due time, of which some are rolled back.
	q{\set n random(0, 4)
	\set ahead random(0, 6000)
	\set pause random(0, 6000)
	\set undo random(0, 3)
	SELECT plan('s/' || :n, clock_timestamp() + :ahead * interval '1 us') AS id \gset
	\sleep :pause us
	BEGIN;
	UPDATE ledger SET dropped = stream_unschedule(stream, id::text) WHERE id = :id;
	\if :undo = 0
	ROLLBACK;
	\else
	COMMIT;
	\endif},

	# Entries that are pending when the fault comes.
	q{\set n random(0, 4)
	\set ahead random(0, 1500)
	SELECT plan('s/' || :n, clock_timestamp() + :ahead * interval '1 ms');});

sub advance
{
	my ($count) = @_;

	$db->wait_for('SELECT count(*) > $1 FROM appended', $count + $db->value('SELECT count(*) FROM appended'));
	return;
}

sub ledger_ok
{
	my ($name) = @_;

	$db->wait_for('SELECT NOT EXISTS (TABLE stream_scheduled_entries)');
	return subtest $name => sub {
		is( $db->text(
				q{SELECT id FROM ledger FULL JOIN (SELECT id, count(*) AS times FROM appended GROUP BY id) AS a USING (id)
				WHERE due_at IS NULL OR coalesce(times, 0) <> (dropped IS NOT TRUE)::int LIMIT 5}),
			'',
			'each entry is there once, unless stream_unschedule was true');
		is($db->text('SELECT id FROM ledger JOIN appended USING (id) WHERE created_at < due_at LIMIT 5'), '', 'none is early');
		is( $db->text(
				q{SELECT xid FROM ledger JOIN appended USING (id) GROUP BY xid
				HAVING array_agg(id ORDER BY seq) <> array_agg(id ORDER BY due_at) LIMIT 5}),
			'',
			'those of one commit are in order');
	};
}

my $load = start_load($node, clients => 8, script => \@scripts);
advance(10_000);
$load->stop;
ledger_ok('without faults');
cmp_ok($db->value("SELECT count(*) FROM ledger WHERE $_"), '>', 20, "the race is run both ways: $_") for 'dropped', 'NOT dropped';
is_deeply(complaints($node, 0), [], 'the log is clean');

$load = start_load($node, clients => 8, script => \@scripts);
for my $signal ((qw(pg_terminate_backend pg_terminate_backend pg_cancel_backend)) x 8)
{
	$db->run("SELECT $signal(\$1)", wait_worker($db, 'writer'));
	advance(50);
}
$db->run('SELECT pg_terminate_backend($1)', wait_worker($db, $_)) for qw(launcher writer);
advance(50);
$load->stop;
ledger_ok('the writer and the launcher are signalled');

for my $crash (('a killed writer', 'an immediate stop') x 2)
{
	my $position = log_position($node);

	$load = start_load($node, clients => 8, script => \@scripts);
	advance(300);
	if ($crash eq 'a killed writer')
	{
		kill KILL => wait_worker($db, 'writer');
		$node->wait_for_log(qr/ready to accept connections/, $position);
	}
	else
	{
		$node->stop('immediate');
		$node->start;
	}
	$load->abandon;
	$db = session($node);
	ledger_ok("$crash, and no write after it");
}

$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$node->append_conf('postgresql.conf', "synchronous_standby_names = '*'");
$node->restart;
$db = session($node);

subtest 'no reader sees an entry that the synchronous standby lacks' => sub {
	$db->run(q{SET synchronous_commit = local; SELECT stream_schedule('waits', '', now()), stream_create('expires', ttl => '1 ms')});
	wait_until('that to be reported', sub { (status($db)->{last_error} // '') =~ /waiting for a synchronous standby/ });
	is(kept($db, 'waits'), '', 'the entry waits');
	is($db->value(q{SELECT stream_append_autonomous('local', '')}), 1, 'an autonomous append that wants no standby does not');
	wait_gone($db, 'expires');
	my $listener = listen_reader($node, 'announced');
	$db->run(q{SELECT stream_append('announced', '')});
	is(scalar @{ $listener->until_seq(1) }, 1, 'nor do retention and notifications');
	$standby->start;
	wait_until('the entry', sub { kept($db, 'waits') eq '1' });

	my $receiver = session($standby)->value('SELECT pid FROM pg_stat_wal_receiver');
	kill STOP => $receiver;
	$db->run(q{SELECT stream_schedule('waits', '', now())});
	my $is_waiting = eval { wait_worker($db, 'writer', q{wait_event = 'SyncRep'}) };
	my $seen = kept($db, 'waits');
	kill CONT => $receiver;
	ok($is_waiting && $seen eq '1', 'a slow standby is waited for');
	wait_until('the entry', sub { kept($db, 'waits') eq '1 2' });
};

$load = start_load($node, clients => 8, script => \@scripts);
advance(500);
my $replica = session($standby);
$replica->wait_for(q{SELECT count(*) > 0 FROM stream_scheduled, stream_usage('s/0')});
is($replica->sqlstate(q{SELECT stream_schedule('s/0', '', now())}), '25006', 'a standby shows the schedule, and refuses to change it');
my $read = $db->text('SELECT max(created_at), count(*), sum(hashtext(a::text)) FROM appended AS a');
$node->stop('immediate');
$load->abandon;
$standby->promote;
$db = session($standby);
ledger_ok('a failover, and no write after it');
is( $db->text(
		'SELECT max(created_at), count(*), sum(hashtext(a::text)) FROM appended AS a WHERE created_at <= $1',
		$read =~ s/\|.*//r),
	$read,
	'what readers had seen has stayed as it was');

done_testing();

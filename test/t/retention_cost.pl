# What retention costs follows the work that is due, not the number of streams.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $STREAMS = 10_000;

# Above this wal_level, Postgres logs the running transactions every 15 seconds.
my $node = start_node(
	'main', conf => $FAST_RETENTION . q{
autovacuum = off
wal_level = minimal
max_wal_senders = 0
});
my $db = session($node);

$db->run(
	qq{SELECT count(stream_create('idle/' || n,
			ttl          => CASE WHEN n % 5 = 0 THEN interval '1 day' END,
			max_entries  => CASE WHEN n % 5 = 1 THEN 10 END,
			max_age      => CASE WHEN n % 5 = 2 THEN interval '1 day' END,
			idle_timeout => CASE WHEN n % 5 = 3 THEN interval '1 day' END)),
		count(stream_append('idle/' || n, 'a'))
	FROM generate_series(1, $STREAMS) AS n;

	-- Overdue, with nothing to be done about it
	SELECT stream_append('unread', 'a'), stream_seek('slow', 'unread', 0),
		stream_configure('unread', ttl => '1 ms');
	SELECT stream_create('ended', max_age => '1 ms', idle_timeout => '1 ms'),
		stream_close('ended');
	SELECT stream_create('empty', max_age => '1 ms')});
$db->wait_for(
	q{SELECT NOT EXISTS (TABLE stream_rechecks) AND NOT EXISTS
		(SELECT FROM stream_catalog WHERE due_at < now() + '1 hour')});

# Workers report their statistics when they exit, at the latest.
sub rows_read
{
	wait_no_worker($db, 'retention');
	$db->run('SELECT pg_stat_force_next_flush()');
	return $db->value(
		q{SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables});
}

$db->wait_for('SELECT pending = 0 FROM stream_status');
$db->run('SELECT pg_terminate_backend(worker_pid, 60000) FROM stream_status');
my $rows_before = rows_read();
retention_pass($db);
wait_swept($db);
cmp_ok(
	rows_read() - $rows_before,
	'<',
	$STREAMS / 10,
	'deleting two streams does not read the idle ones');

# The notifier's quiet seconds are more than a hundred maintenance intervals.
my $usage = q{SELECT pg_snapshot_xmax(pg_current_snapshot()),
	pg_current_wal_insert_lsn()};
$db->wait_for('SELECT pending = 0 FROM stream_status');
wait_no_worker($db, 'retention');
my $before = $db->text($usage);
wait_no_worker($db, 'notifier');
is($db->text($usage), $before, 'idle streams use no transaction id and no WAL');

is( $db->value(
		q{SELECT count(*) FROM stream_list('idle/') WHERE first_seq = 1}),
	$STREAMS,
	'and all are still there');

sub written
{
	wait_no_worker($db, 'retention');
	$db->run('SELECT pg_stat_force_next_flush()');
	return $db->value('SELECT n_tup_ins + n_tup_upd FROM pg_stat_user_tables WHERE relname = $1', shift);
}

# Each round makes a pass.  Vacuum could remove none of the requests that it served.
subtest 'beside an old snapshot' => sub {
	my $old = session($node);

	$db->run(q{SELECT stream_create('busy', max_entries => 1)});
	$old->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	my $requests = written('stream_rechecks');
	wait_first_seq($db, 'busy', $db->value(q{SELECT stream_append('busy', 'x')})) for 1 .. 50;
	cmp_ok(written('stream_rechecks') - $requests, '<', 20, 'a busy stream leaves a bounded number of dead requests');

	my $versions = written('stream_catalog');
	for (1 .. 3)
	{
		my $scans = q{SELECT idx_scan FROM pg_stat_user_tables WHERE relname = 'stream_rechecks'};
		$db->wait_for("SELECT ($scans) > " . $db->value($scans));
	}
	is(written('stream_catalog'), $versions, 'polling it writes no catalog row');

	$old->run('COMMIT');
	$db->wait_for('SELECT NOT EXISTS (TABLE stream_rechecks)');
};

done_testing();

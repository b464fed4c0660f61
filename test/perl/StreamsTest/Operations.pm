package StreamsTest::Operations;

# What the tests of retention, faults and administration share.  Everything
# below is exported; "db" is a session.
#
# $FAST_RETENTION              Configuration that runs retention often.
# worker_slots(count)          Configuration that leaves that many slots beside
#                              the launcher's.  0 keeps retention from running.
# start_traffic(node, %options)   A StreamsTest::Traffic that has committed.
# retention_pass(db, age)      Returns once retention has dealt with all that
#                              falls due within "age" from now (default: at
#                              once).  Proves that it leaves something alone.
# stream_exists(db, stream)
# wait_gone(db, stream)        Until the name is free.
# wait_swept(db)               Until no deleted stream has remains.
# wait_first_seq(db, stream, seq)   Until trimmed at least that far.
# kept(db, stream)             The seqs that a read returns, as "4 5 6".
# orphans(db)                  Entries and checkpoints that have no stream.
# wait_worker(db, kind, condition)  The pid of a "launcher", "notifier" or
#                              "retention" whose pg_stat_activity row meets the
#                              SQL condition.
# wait_no_worker(db, kind)
# status(db)                   This database's row of stream_status.
# log_position(node)
# complaints(node, position)   The log's warnings and errors since then, other
#                              than about a test's closed connections.

use strict;
use warnings;

use Exporter 'import';
use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsTest::Poll       qw(wait_until);
use StreamsTest::Traffic;

our @EXPORT = qw(
  $FAST_RETENTION worker_slots start_traffic retention_pass stream_exists
  wait_gone wait_swept wait_first_seq kept orphans wait_worker wait_no_worker
  status log_position complaints
);

our $FAST_RETENTION = "streams.maintenance_interval = 20ms\n";

sub worker_slots
{
	my ($count) = @_;
	return
		"max_logical_replication_workers = 0\n"
	  . 'max_worker_processes = '
	  . ($count + 1) . "\n";
}

sub start_traffic
{
	my $traffic = StreamsTest::Traffic->new(@_);

	$traffic->advance;
	return $traffic;
}

# Two sentinels, since the first may go early in a round that is still running.
sub retention_pass
{
	my ($db, $age) = @_;

	for my $ttl ($age // '1 ms', '1 ms')
	{
		$db->run(q{SELECT stream_create('sentinel', ttl => $1)}, $ttl);
		wait_gone($db, 'sentinel');
	}
	return;
}

sub stream_exists
{
	my ($db, $stream) = @_;
	return $db->value('SELECT count(*) FROM stream_info($1)', $stream);
}

sub wait_gone
{
	my ($db, $stream) = @_;

	wait_until("stream $stream to be deleted",
		sub { !stream_exists($db, $stream) });
	return;
}

sub wait_swept
{
	my ($db) = @_;

	$db->wait_for(
		'SELECT NOT EXISTS (SELECT FROM stream_catalog WHERE name IS NULL)');
	return;
}

sub wait_first_seq
{
	my ($db, $stream, $seq) = @_;

	wait_until(
		"stream $stream to be trimmed to $seq",
		sub {
			$db->value(
				'SELECT count(*) FROM stream_info($1) WHERE coalesce(first_seq, last_seq + 1) >= $2',
				$stream, $seq);
		});
	return;
}

sub kept
{
	my ($db, $stream) = @_;
	return join ' ',
	  @{ $db->column('SELECT seq FROM stream_read($1)', $stream) };
}

sub orphans
{
	my ($db) = @_;

	return $db->value(
		q{SELECT count(*)
		FROM (SELECT stream_id FROM stream_entries
			UNION ALL SELECT stream_id FROM stream_checkpoints) AS remains
		WHERE NOT EXISTS (SELECT FROM stream_catalog WHERE id = stream_id)});
}

sub wait_worker
{
	my ($db, $kind, $condition) = @_;
	my $sql =
		"SELECT pid FROM pg_stat_activity"
	  . " WHERE backend_type = 'streams $kind' AND "
	  . ($condition // 'true');

	return wait_until($sql, sub { $db->value($sql) });
}

sub wait_no_worker
{
	my ($db, $kind) = @_;

	$db->wait_for(
		"SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'streams $kind'"
	);
	return;
}

sub status
{
	my ($db) = @_;
	return $db->hashes(
		'SELECT * FROM stream_status WHERE database = current_database()')->[0];
}

sub log_position
{
	my ($node) = @_;
	return -s $node->logfile;
}

sub complaints
{
	my ($node, $position) = @_;
	return [
		grep {
			/\b(?:WARNING|ERROR|FATAL|PANIC): / && !/connection to client lost/
		} split /\n/,
		slurp_file($node->logfile, $position)
	];
}

1;

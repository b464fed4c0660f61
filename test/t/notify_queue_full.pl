# A stuck listener lets Postgres's NOTIFY queue fill up.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = new_node('main', conf => $FAST_RETENTION);
plan skip_all => 'max_notify_queue_pages needs PostgreSQL 17'
  if major_version($node) < 17;
$node->append_conf('postgresql.conf', 'max_notify_queue_pages = 64');
$node->start;

my $db = session($node);
$db->run('CREATE EXTENSION streams');
my $traffic = start_traffic($node);

# A listener does not read the queue while it is in a transaction.
my $stuck = session($node);
$stuck->listen_to('unused');
$stuck->run('BEGIN');
wait_until(
	'the queue to fill',
	sub {
		$db->sqlstate(
			q{SELECT pg_notify('filler', repeat('x', 7000) || n)
			FROM generate_series(1, 10) AS n}) eq '54000';
	});

my $position = log_position($node);
$db->wait_for(q{SELECT oldest_pending_age > '1 s' FROM stream_status});
$traffic->advance;

my $status = status($db);
cmp_ok($status->{pending}, '>', 0, 'appends go on, and their wake-ups wait');
like($status->{last_error}, qr/NOTIFY queue/, 'stream_status has the cause');
cmp_ok(scalar @{ complaints($node, $position) },
	'<=', 3, 'the log does not flood');

my $waiter = session($node);
$waiter->start(q{SELECT data FROM stream_read('direct', wait => '1 hour')});
$waiter->wait_asleep;
$db->run(q{SELECT stream_append('direct', 'a')});
is_deeply($waiter->finish, [ ['a'] ], 'waiting reads are still woken');
retention_pass($db);

$stuck->run('COMMIT');
$traffic->wait_delivered;

# One tick's notifications are more than the whole queue holds.  A transaction
# that fails for lack of room leaves its own there, until listeners skip them.
for my $round (1 .. 4)
{
	my $prefix = $round x 200;

	$db->run(
		q{SELECT count(stream_append($1::text || n, 'a')),
			count(stream_notify('bulk', $1::text || n))
		FROM generate_series(1, 3000) AS n}, $prefix);
	$traffic->wait_announced(map { "$prefix$_" } 1 .. 3000);
}

$traffic->finish_ok('every wake-up arrives once there is room');
$db->wait_for('SELECT pending = 0 FROM stream_status');

done_testing();

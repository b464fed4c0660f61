# What scheduled entries cost follows what is due, and they need no further worker slot.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use StreamsTest::Scheduling;
use Test::More;

my $MANY = 20_000;

# Above this wal_level, Postgres logs the running transactions every 15 seconds.
my $node = new_node(
	'main', conf => $FAST_RETENTION . worker_slots(2) . q{
autovacuum = off
wal_level = minimal
max_wal_senders = 0
max_connections = 5
superuser_reserved_connections = 0
autovacuum_max_workers = 1
});
$node->append_conf('postgresql.conf', 'autovacuum_worker_slots = 1') if major_version($node) >= 18;
$node->start;
my ($db, $old) = map { session($node) } 1 .. 2;
$db->run('CREATE EXTENSION streams');

# The index entries that "work" makes the server read in the table of scheduled entries,
# or another counter of its indexes.
sub entries_read
{
	my ($work, $counter) = (@_, 'idx_tup_read');
	my $count = sub {
		wait_no_worker($db, $_) for qw(writer retention);
		$db->run('SELECT pg_stat_force_next_flush()');
		return $db->value(qq{SELECT sum($counter) FROM pg_stat_user_indexes WHERE relname = 'stream_scheduled_entries'});
	};
	my $before = $count->();

	$work->();
	return $count->() - $before;
}

$db->run(
	qq{SELECT count(stream_create('idle/' || n, ttl => '1 ms')), count(stream_schedule('idle/' || n, '', now() + '1 day', 'k'))
	FROM generate_series(1, $MANY) AS n});
$db->wait_for(q{SELECT NOT EXISTS (TABLE stream_rechecks) AND NOT EXISTS (SELECT FROM stream_catalog WHERE due_at < now() + '1 hour')});
cmp_ok(entries_read(sub { writer_pass($db) }), '<', 20, 'an entry that is due does not read those that are not');

wait_no_worker($db, 'notifier');
my $usage = q{SELECT pg_snapshot_xmax(pg_current_snapshot()), pg_current_wal_insert_lsn(),
	(SELECT sum(idx_scan) FROM pg_stat_user_tables)};

# The query's first run may prune a catalog page, which writes WAL.
$db->run($usage);
my $before = $db->text($usage);
$db->run('SELECT pg_sleep(1.5)');
is($db->text($usage), $before, 'with nothing due, there is no scan, transaction id or WAL');
is($db->text(q{SELECT backend_type FROM pg_stat_activity WHERE backend_type ~ '^streams'}), 'streams launcher', 'and no worker');

$old->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
for my $streams (1, $MANY)
{
	my $burst = sub {
		$db->run("SELECT count(stream_schedule('burst/' || n % $streams, '', now())) FROM generate_series(1, $MANY) AS n");
		writer_pass($db);
	};
	cmp_ok(entries_read($burst), '<', 1.1 * $MANY, "beside an old snapshot, a burst on $streams streams reads each row once");
}
is($db->value(q{SELECT sum(entries) FROM stream_usage('burst/', max_streams => 100000)}), 2 * $MANY, 'and is complete');

$db->run(q{SELECT count(stream_unschedule(stream, key)) FROM stream_scheduled WHERE stream LIKE 'idle/1%'});
$db->wait_for(q{SELECT NOT EXISTS (SELECT FROM stream_stats('idle/1'))});
wait_swept($db);
cmp_ok(entries_read(sub { writer_pass($db) for 1 .. 10 }), '<', 100, 'later entries read neither those nor the unscheduled');
my $backfill = sub {
	for my $n (1 .. 10)
	{
		$db->run(q{SELECT stream_schedule('backfill', '', '2000-01-01'), stream_schedule('backfill', '', now())});
		$db->wait_for(q{SELECT last_seq = 2 * $1 FROM stream_info('backfill')}, $n);
	}
};
cmp_ok(entries_read($backfill), '<', 300, 'nor do entries that are due long before them');
cmp_ok(entries_read(sub { $db->run(q{SELECT stream_schedule('typing', '', now() + '1 hour', 'k')}) for 1 .. 500 }),
	'<', 1000, 'a debounce does not read what it has replaced');
$old->disconnect;

# Rows that are dead or set aside fill no batch.  Each round starts a scan or more.  Finding the mark
# anew can send the walk back, which halves the number of rounds.
my $ROUNDS = 30;
my $fill   = qq{INSERT INTO stream_scheduled_entries (stream_id, due_at, scheduled_at, data)
	SELECT stream_id, '2001-01-01', now() + n * interval '1 us', n FROM stream_info('crowd'), generate_series(1, $ROUNDS * 5000) n};
$db->run(q{SELECT stream_create('crowd')});
my $dead = sub { $db->run("BEGIN; $fill; DELETE FROM stream_scheduled_entries WHERE due_at = '2001-01-01'; COMMIT"); writer_pass($db); };
cmp_ok(entries_read($dead, q{idx_scan * (indexrelname ~ 'due')::int}), '>=', $ROUNDS, 'a long stretch of dead rows takes many rounds');

$old = session($node);
$old->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
my $held = sub {
	$db->run(
		qq{CREATE INDEX refuses ON stream_entries ((1 / (length(data) - 1))) WHERE stream_id = @{[ $db->value(q{SELECT stream_id FROM stream_info('crowd')}) ]};
		BEGIN; @{[ $fill =~ s/2001/2002/r =~ s/\* 5000/* 1000/r ]}; COMMIT});
	writer_pass($db);
	$db->run('DROP INDEX refuses');
	$db->wait_for(q{SELECT last_seq = $1 FROM stream_info('crowd')}, $ROUNDS * 1000);
};
cmp_ok(entries_read($held), '<', 6 * $ROUNDS * 1000, 'a stream that was set aside does not read its dead rows in each round');
is($db->value(q{SELECT count(*) FROM stream_read('crowd', 0, 99999) WHERE data = seq::text}), $ROUNDS * 1000, 'and keeps its order');

# While a guard is disabled, every round starts from the table's first row.
my $crowd = $db->value(q{SELECT stream_id FROM stream_info('crowd')});
$db->run(
	qq{CREATE INDEX refuses ON stream_entries ((1 / length(data))) WHERE stream_id = $crowd;
	SELECT stream_schedule('crowd', '', '2003-01-01');
	ALTER TABLE stream_scheduled_entries DISABLE TRIGGER stream_guard_row;
	INSERT INTO stream_scheduled_entries SELECT $crowd, '2002-01-01', now() + n * interval '1 us', NULL, '' FROM generate_series(1, 6000) n});
writer_pass($db);
is($db->value(q{SELECT stream_head('crowd')}), $ROUNDS * 1000, 'a walk that keeps being sent back gets past a stream that is set aside');
$db->run(q{DELETE FROM stream_scheduled_entries WHERE due_at = '2002-01-01'; DROP INDEX refuses});
$db->wait_for(q{SELECT stream_head('crowd') > $1}, $ROUNDS * 1000);
is($db->value(q{SELECT stream_head('crowd')}), $ROUNDS * 1000 + 1, 'and a retry gets past the dead rows of that stream');
$db->run('ALTER TABLE stream_scheduled_entries ENABLE ALWAYS TRIGGER stream_guard_row');
$old->disconnect;

# A sweep is as many transactions as retention's budget makes it, whatever the number of streams.
$db->run(q{SELECT count(stream_schedule('swept/' || n % 10, '', now() + '1 day')) FROM generate_series(1, 50000) AS n});
my $next_xid = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';
my $first_xid = $db->value($next_xid);
$db->run(q{SELECT count(stream_delete(stream)) FROM stream_list('swept/')});
wait_swept($db);
cmp_ok($db->value($next_xid) - $first_xid, '>=', 6, 'deleted streams are swept in small transactions');

# The notifier and retention of another database keep asking for the writer's slot.
create_database($node, 'busy');
my $load = start_load($node, dbname => 'busy', clients => 1, rate => 200,
	script => q{SELECT stream_append_autonomous('s', ''), stream_create('t', ttl => '1 ms')});
$db->run(
	q{CREATE FUNCTION fail_slowly(text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
		PERFORM pg_sleep(0.1);
		RAISE 'refused';
	END $$;
	CREATE INDEX refuses ON stream_entries (fail_slowly(data)) WHERE data = 'bad';
	SELECT count(stream_schedule('bad/' || n, 'bad', now())) FROM generate_series(1, 8) AS n});
writer_pass($db) for 1 .. 2;
pass('streams that fail slowly do not use up every turn of a writer');
$load->abandon;
$db->run('DROP INDEX refuses');
$db->wait_for(q{SELECT sum(last_seq) = 8 FROM stream_list('bad/')});

# There are more of them than worker slots, and than shared memory has room for.
my @databases = map { "tenant$_" } 1 .. 14;
create_database($node, $_, 'STRATEGY FILE_COPY') for @databases;
my $due_at = $db->value(q{SELECT now() + '3 s'});
session($node, dbname => $_)->run(q{SELECT count(stream_schedule('s', '', $1)) FROM generate_series(1, 1000)}, $due_at) for @databases;
cmp_ok($db->value('SELECT count(*) FROM stream_status'), '<', scalar @databases, 'some databases have lost their place in shared memory');
$db->wait_for(q{SELECT bool_and(tup_deleted >= 1000) FROM pg_stat_database WHERE datname LIKE 'tenant%'});
is(session($node, dbname => $_)->value(q{SELECT last_seq FROM stream_info('s')}), 1000, "two worker slots serve $_") for @databases;

my $doomed = session($node, dbname => $databases[0]);
$doomed->run(q{SELECT count(stream_schedule('s', '', now() + n * interval '10 ms')) FROM generate_series(1, 6000) AS n});
wait_worker($db, 'writer', "datname = '$databases[0]'");
$doomed->run('DROP EXTENSION streams; CREATE EXTENSION streams');
writer_pass($doomed);
is($doomed->text('SELECT stream FROM stream_list()'), 'writer_pass', 'the extension can be replaced under a busy writer');
$doomed->run(q{SELECT count(stream_schedule('s', '', now() + n * interval '10 ms')) FROM generate_series(1, 6000) AS n});
$doomed->disconnect;
is($db->sqlstate("DROP DATABASE $databases[0]"), '00000', 'and its database dropped');

done_testing();

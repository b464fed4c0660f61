# What reading a feed costs must follow what is read, on a primary and on a standby.

use strict;
use warnings;

use PostgreSQL::Test::Cluster;
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $primary = start_node('primary', init => { allows_streaming => 1 }, conf => 'autovacuum = off');
$primary->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

my ($db, $slow) = map { session($primary) } 1 .. 2;
my %servers = (primary => $db, standby => session($standby));

# The second run of a query finds the caches filled.
sub buffers
{
	my ($session, $query) = @_;
	my $plan = (map { $session->text("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT * FROM $query") } 1 .. 2)[1];

	return ($plan =~ /"Shared Hit Blocks": (\d+)/)[0] + ($plan =~ /"Shared Read Blocks": (\d+)/)[0];
}

sub costs_ok
{
	my ($most, $name, @queries) = @_;

	$db->run(q{SELECT pg_logical_emit_message(true, 'flush', '')});
	$primary->wait_for_catchup($standby);
	for my $server (sort keys %servers)
	{
		cmp_ok(buffers($servers{$server}, $_), '<=', $most, "$_ $name, on the $server") for @queries;
	}
	return;
}

sub fill { return $_[0]->run(q{SELECT stream_append_batch($1, array_fill('x'::text, ARRAY[$2::int]))}, $_[1], $_[2]); }

my @heads = map { "stream_feed_head('$_')" } qw(u/ u/mine/ u/busy/ u/busy);

$db->run(q{SELECT stream_create_feed('u/'), stream_create_feed('v/')});
fill($db, 'u/mine/a', 10);
fill($db, 'u/busy/a', 100000);
fill($db, 'v/a',      10);
costs_ok(40, 'beside a busy part', q{stream_read_feed('u/mine/')}, q{stream_read_feed('u/mine/a')},
	q{stream_read_feed('v/')}, q{stream_feed_head('u/none/', 0)}, @heads);

$slow->run(q{BEGIN; SELECT stream_append('v/a', 'open')});
fill($db, 'u/busy/a', 100000);
costs_ok(40, 'beside an old open entry in another feed', @heads);
$slow->run(q{ROLLBACK; BEGIN; SELECT stream_append('u/slow/a', 'open')});
fill($db, 'u/busy/a', 100000);
costs_ok(60, 'beside an old open entry in another part', @heads[ 0 .. 2 ]);

$slow->run('COMMIT; BEGIN');
fill($db,   'u/busy/a', 1000);
fill($slow, 'u/bulk/a', 100000);
costs_ok(300, 'beside an open bulk', @heads[ 0 .. 2 ], q{stream_read_feed('u/bulk/')});
costs_ok(1000, 'for a hundred quiet prefixes', q{(SELECT max(stream_feed_head('u/quiet' || n || '/', 0)) FROM generate_series(1, 100) n) heads});
$slow->run('COMMIT');
costs_ok(40, 'once that has committed', @heads);

# An entry is found by its TID, with no descent of the index.
$db->run(q{SELECT count(stream_append('v/' || n % 100, 'x')) FROM generate_series(1, 1000) n});
costs_ok(150, 'over a hundred streams', q{stream_read_feed('v/')});

# Whether a consumer has passed a stream is found without a walk over its backlog.
$db->run(q{SELECT stream_create_feed('t/'), stream_set_defaults('t/', ttl => '1 day')});
fill($db, 't/passed', 5000);
$db->run(q{SELECT stream_seek_feed('c', 't/', stream_feed_head('t/'))});
fill($db, 't/backlog', 200000);
fill($db, 't/pending', 5000);
is($db->text(q{SELECT stream, held_by::text FROM stream_usage('t/p')}), "t/passed|{}\nt/pending|{c}", 'one stream is held');
costs_ok(900, 'behind a backlog', q{stream_usage('t/p')});
cmp_ok(buffers($db, q{stream_trim_finished('t/pending')}), '<=', 2500, 'and so is how far');

$slow->run(q{BEGIN; SELECT stream_append('t/open', 'x')});
$db->run(q{SELECT count(stream_create('t/many/' || n)), stream_seek_feed('brief', 't/', stream_feed_head('t/')) FROM generate_series(1, 20000) n});
my $plan = $db->text(q{EXPLAIN (ANALYZE, BUFFERS) SELECT stream_drop_feed_consumer('brief', 't/')});
cmp_ok(($plan =~ /shared hit=(\d+)/)[0], '<=', 100, 'dropping a consumer beside an open entry does not visit every stream');
$slow->run('ROLLBACK');

$db->run(q{SELECT count(stream_create_feed('many/' || n || '/')) FROM generate_series(1, 300) n});
my $cursor = $db->value(q{SELECT stream_feed_head('u/')});
$primary->restart;
cmp_ok(buffers(session($primary), "stream_read_feed('u/mine/', $cursor)"), '<=', 40, 'after a start, a cursor does not cost every feed');

# Maintenance costs what there is to do, beside feeds that are empty or whose removed rows are still young.
my $node = start_node('idle', conf => $FAST_RETENTION . 'autovacuum = off');
$db = session($node);
$db->run(q{SELECT count(stream_create_feed('idle/' || n || '/')) FROM generate_series(1, 400) n});
$db->run(q{SELECT stream_create_feed('busy/', '0'), stream_create_feed('soon/', '1 hour')});
retention_pass($db);
$db->run(q{SELECT count(stream_append('idle/' || n || '/a', 'x')), count(stream_delete('idle/' || n || '/a')) FROM generate_series(1, 200) n});
$db->run(q{SELECT stream_append('soon/a', 'x'), stream_delete('soon/a')});
retention_pass($db);

# What workers have read of the feeds' tables.  They report it when they exit.
sub maintenance_reads
{
	$db->run('SELECT pg_stat_force_next_flush()');
	wait_no_worker($db, 'retention');
	return $db->value(q{SELECT sum(idx_scan + idx_tup_read) FROM pg_stat_all_indexes WHERE relname LIKE 'stream\_feed\_%'});
}

sub wait_forgotten
{
	my ($prefix) = @_;
	return wait_until("no rows under $prefix", sub { $db->value('SELECT count(*) FROM stream_read_feed($1)', $prefix) == 0 });
}

my $before = maintenance_reads();
$db->run(q{SELECT stream_append('busy/a', 'x'), stream_trim('busy/a', 2)});
$db->wait_for(q{SELECT horizon > history_end FROM stream_feed_catalog WHERE prefix || '' = 'busy/'});
cmp_ok(maintenance_reads() - $before, '<', 200, 'the sweep of one feed visits no other');
is($db->value('SELECT count(sweep_at) FROM stream_feed_catalog'), 201, 'more feeds than have counts of their own all got their turn');
$db->run(q{UPDATE stream_feed_catalog SET keep = '0' WHERE prefix = 'soon/'});
ok(wait_forgotten('soon/'), 'a shorter keep brings a pass');
$db->run(q{SELECT stream_create_feed('timed/', '500 ms')});
retention_pass($db);
$db->run(q{SELECT stream_append('timed/a', 'x'), stream_trim('timed/a', 2)});
ok(wait_forgotten('timed/'), 'and the end of keep brings maintenance back by itself');

done_testing();

# What reading a feed costs must follow what is read, on a primary and on a standby.

use strict;
use warnings;

use PostgreSQL::Test::Cluster;
use StreamsTest;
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

done_testing();

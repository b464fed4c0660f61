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

done_testing();

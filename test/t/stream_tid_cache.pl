# A row that is updated again and again beside an old snapshot.  Searching the
# index backwards finds its newest version first, but only until vacuum frees
# earlier pages for the new versions.  From then on it takes the TID cache.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main', conf => 'autovacuum = off');
my ($db, $old) = map { session($node) } 1 .. 2;

$db->run(
	q{-- Pages of the catalog that a touch reads, on average.
	CREATE FUNCTION touch(times integer) RETURNS bigint LANGUAGE plpgsql AS $$
	DECLARE
		before bigint := pg_stat_get_xact_blocks_fetched('stream_catalog'::regclass);
	BEGIN
		PERFORM stream_touch('busy') FROM generate_series(1, times);
		RETURN (pg_stat_get_xact_blocks_fetched('stream_catalog'::regclass) - before) / times;
	END $$});

# The first pages of the table hold only dead rows.
$db->run(q{BEGIN; SELECT stream_create('dead' || n) FROM generate_series(1, 2000) n; ROLLBACK});
$db->run(q{SELECT stream_create('busy')});
$old->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');

my $before = $db->value('SELECT touch(5000)');
$db->run('VACUUM stream_catalog');
my $after = $db->value('SELECT touch(500)');
note "pages per touch: $before, then $after";

is($db->value(q{SELECT (ctid::text::point)[0] < 20 FROM stream_catalog WHERE name = 'busy'}),
	't', 'the newest version is on an earlier page than the old ones');
cmp_ok($after, '<', 1.5 * $before, 'a touch does not walk the old versions');

done_testing();

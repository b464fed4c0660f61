# The tables are rewritten and indexed under load, then checked with amcheck.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my $db   = session($node);

$db->run(
	q{CREATE EXTENSION amcheck;
	SELECT stream_create('capped', max_entries => 20), stream_create('outbox');
	CREATE TABLE consumed (seq bigint PRIMARY KEY)});

# Beside the plain appends: keys, values out of line, checkpoints, catalog
# updates, and the deletes of retention.
my $traffic = start_traffic($node);
my $load    = start_load(
	$node,
	clients => 2,
	rate    => 300,
	script  => [
		q{SELECT stream_append_batch('outbox', ARRAY['a', 'b'], key => gen_random_uuid()::text)},
		q{SELECT stream_append('capped', string_agg(md5(random()::text), ''))
		FROM generate_series(1, 200)},
		q{INSERT INTO consumed SELECT seq FROM stream_consume('c', 'outbox')},
		q{SELECT stream_create(gen_random_uuid()::text, ttl => '10 ms')},
		q{SELECT stream_touch('capped')}
	]);

sub indexes_ok
{
	my ($name) = @_;
	my $outcome = $db->attempt(
		q{SELECT bt_index_check(indexrelid, heapallindexed => true)
		FROM pg_index WHERE indrelid::regclass::text LIKE 'stream\_%'});

	return is($outcome->{message}, undef, $name);
}

for my $command (
	'VACUUM FULL stream_entries',
	'VACUUM FULL stream_catalog',
	'VACUUM FULL stream_checkpoints',
	'CLUSTER stream_entries USING stream_entries_pkey',
	'VACUUM (FREEZE, ANALYZE) stream_entries, stream_catalog',
	'REINDEX TABLE CONCURRENTLY stream_entries',
	'REINDEX TABLE CONCURRENTLY stream_catalog',
	'REINDEX TABLE CONCURRENTLY stream_checkpoints',
	'REINDEX TABLE stream_entries',
	'CREATE INDEX by_time ON stream_entries (created_at)',
	'CREATE INDEX CONCURRENTLY by_length ON stream_entries (length(data)) WHERE seq % 2 = 0',
	'CREATE INDEX CONCURRENTLY by_touch ON stream_catalog (touched_at)',
	'CREATE INDEX CONCURRENTLY by_position ON stream_checkpoints (seq)',
	'DROP INDEX CONCURRENTLY by_time')
{
	$db->run($command);
	$traffic->advance;
	indexes_ok($command);
}

$load->stop;
$traffic->finish_ok('no entry and no wake-up is lost');

$db->run(
	q{INSERT INTO consumed SELECT seq FROM stream_consume('c', 'outbox', 1000000, '1 min')
	}) if $db->value('SELECT lag FROM stream_consumers');
is( $db->value('SELECT count(*) FROM consumed'),
	$db->value(q{SELECT count(*) FROM stream_read('outbox', NULL, 1000000)}),
	'the consumer got each entry once');
$db->wait_for(q{SELECT count(*) <= 20 FROM stream_read('capped')});
is( $db->text(
		q{SELECT msg
		FROM unnest('{stream_entries,stream_catalog,stream_checkpoints}'::regclass[]) AS t,
			verify_heapam(t, check_toast => true)}),
	'',
	'the tables are sound');
indexes_ok('and so are the indexes, at the end');

done_testing();

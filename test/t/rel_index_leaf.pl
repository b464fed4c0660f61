# Insertions on a remembered B-tree leaf must be just what Postgres would have
# done, in the pages and in the WAL, however stale the memory is.

use strict;
use warnings;

use PostgreSQL::Test::Cluster;
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node(
	'primary',
	init => { allows_streaming => 1 },
	conf => $FAST_RETENTION . "autovacuum = off\nwal_keep_size = 1GB");
my ($db, $other) = map { session($node) } 1 .. 2;

$db->run('CREATE EXTENSION amcheck; CREATE EXTENSION pageinspect; CREATE EXTENSION pg_walinspect');

sub flushed_lsn
{
	$db->run(q{SELECT pg_logical_emit_message(true, 'flush', '')});
	return $db->value('SELECT pg_current_wal_flush_lsn()');
}

# Each page but the metapage, without its LSN and checksum.
sub pages_of
{
	my ($index) = @_;
	return $db->column(
		q{SELECT md5(substr(get_raw_page($1::text, n), 11))
		FROM generate_series(1, (pg_relation_size($1::regclass) / current_setting('block_size')::integer)::integer - 1) n},
		$index);
}

sub records_of
{
	my ($index, $from, $to) = @_;
	return $db->column(
		q{SELECT concat_ws(' ', record_type, record_length, main_data_length, description,
			regexp_replace(block_ref, 'rel [0-9/]+', '', 'g'))
		FROM pg_get_wal_records_info($2, $3)
		WHERE block_ref LIKE '%/' || pg_relation_filenode($1::regclass) || ' %' ORDER BY start_lsn},
		$index, $from, $to);
}

subtest 'the same rows in a table that Postgres indexes' => sub {
	$db->run('CREATE TABLE twin (LIKE stream_entries INCLUDING ALL)');
	my $start = flushed_lsn();

	# One stream each has keys that rise, fall, lie anywhere, and begin with one another.
	$db->run(
		q{SELECT count(stream_append('s' || n % 5, 'x', key =>
			(ARRAY[(100000 + n)::text, (900000 - n)::text, 'é' || md5(n::text), n / 500 || repeat('z', n / 5 % 100)])[n % 5 + 1]))
		FROM generate_series(1, 5000) n});
	$db->run('INSERT INTO twin SELECT * FROM stream_entries ORDER BY seq, stream_id');
	my $end = flushed_lsn();

	for my $pair ([qw(stream_entries_pkey twin_pkey)], [qw(stream_entries_key twin_stream_id_key_idx)])
	{
		my ($ours, $theirs) = @$pair;
		my $records = records_of($ours, $start, $end);

		cmp_ok(scalar @$records, '>=', 4000, "$ours has its records");
		is_deeply(pages_of($ours), pages_of($theirs),                 "$ours has the same pages");
		is_deeply($records,        records_of($theirs, $start, $end), 'and the same WAL');
	}
};

subtest 'an append does not descend' => sub {
	my $fetched = q{SELECT pg_stat_get_xact_blocks_fetched('stream_entries_pkey'::regclass)};

	$db->run(q{SELECT stream_append('s' || n, 'x') FROM generate_series(0, 4) n});
	$db->run('BEGIN');
	my $before = $db->value($fetched);
	$db->run(q{SELECT stream_append('s' || n % 5, 'x') FROM generate_series(1, 500) n});
	cmp_ok($db->value($fetched) - $before, '<', 750, 'a descent would read two pages for each of 500');
	$db->run('COMMIT');
};

subtest 'a serializable reader of the leaf conflicts with the append' => sub {
	for my $session ($db, $other)
	{
		$session->run('BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL enable_seqscan = off');
		$session->run('SELECT count(*) FROM stream_entries WHERE stream_id IN (1, 3) AND seq > 1090');
	}
	$db->run(q{SELECT stream_append('s1', 'x')});
	$other->run(q{SELECT stream_append('s3', 'x')});
	$db->run('COMMIT');
	is($other->sqlstate('COMMIT'), '40001', 'so write skew is refused');
};

subtest 'writers beside splits, deleted pages and their reuse' => sub {
	$db->run(q{ALTER SYSTEM SET wal_consistency_checking = btree});
	$node->reload;
	$node->backup('base');
	my $standby = PostgreSQL::Test::Cluster->new('standby');
	$standby->init_from_backup($node, 'base', has_streaming => 1);
	$standby->start;

	$db->run(q{SELECT stream_create_feed('f/'), stream_set_defaults('f/', max_entries => 20)});
	my $append = q{SELECT count(*) FROM stream_append_many(
		ARRAY(SELECT 'f/' || (random() * 5)::integer || '/a' FROM generate_series(1, 10)), array_fill('x'::text, '{10}'),
		keys => ARRAY(SELECT repeat(md5(random()::text), 7) FROM generate_series(1, 10)))};
	my $load = start_load($node, transactions => 80, script => [ $append, $append, "BEGIN;\n$append;\nROLLBACK" ]);

	$db->run('VACUUM stream_entries') while $load->is_running;
	$load->finish;
	$standby->poll_query_until('postgres', "SELECT pg_last_wal_replay_lsn() >= '" . flushed_lsn() . q{'})
	  or BAIL_OUT('the standby did not replay the WAL');

	my $indexes = q{FROM pg_index WHERE indrelid::regclass::text IN ('stream_entries', 'stream_feed_links')};
	is($db->value("SELECT count(bt_index_parent_check(indexrelid, true, true)::text) $indexes"), 4, 'the indexes are sound');
	is(session($standby)->value("SELECT count(bt_index_check(indexrelid, true)::text) $indexes"), 4, 'and so are those of a standby');
};

done_testing();

# Retention, dumps and old snapshots, with the tables of gateways.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my $db   = session($node);

sub produce
{
	my ($stream, $seq) = @_;

	return qq{SELECT seq, repeated FROM stream_write('{$stream}', '{x}',
		producers => '{p}', epochs => '{0}', producer_seqs => ARRAY[$seq])};
}

$db->run(
	q{SELECT FROM stream_write('{fixed,sliding,kept}', counts => '{0,0,0}',
		content_types => '{a/b,a/b,a/b}', ttls => '{NULL,1 hour,NULL}',
		deadlines => ARRAY[clock_timestamp() + '1 hour', NULL, NULL])});
$db->run(produce($_, 0)) for qw(fixed sliding kept);
retention_pass($db);
is( $db->text(
		q{SELECT due_at = deadline FROM stream_catalog, stream_properties
		WHERE name = 'fixed' AND stream_id = id}),
	't',
	'a stream is due at its deadline');

# Its last write is older than its ttl, and only the renewal keeps it.
$db->run(
	q{SELECT stream_renew('{sliding}');
	UPDATE stream_entries SET created_at = created_at - interval '2 hours';
	UPDATE stream_catalog SET touched_at = touched_at - interval '2 hours'});
$db->run(
	q{SELECT FROM stream_write('{past}', '{x}', content_types => '{a/b}',
		deadlines => ARRAY[clock_timestamp() + '50 ms'], producers => '{p}',
		epochs => '{0}', producer_seqs => '{0}', order_keys => '{a}')});
ok( $node->poll_query_until(
		'postgres', 'SELECT count(*) = 3 FROM stream_catalog'),
	'retention deletes a stream at its deadline');
retention_pass($db);
is($db->text(q{SELECT string_agg(stream, ' ') FROM stream_list()}),
	'fixed kept sliding', 'and keeps one that has been renewed');
is( $db->text(
		q{SELECT (SELECT count(*) FROM stream_properties),
			(SELECT count(*) FROM stream_producers)}),
	'3|3',
	'the deleted stream has left no row');

$db->run(
	q{SELECT stream_create('crowd');
	SELECT count(*) FROM stream_write(array_fill('crowd'::text, ARRAY[25000]),
		array_fill('x'::bytea, ARRAY[25000]),
		producers => ARRAY(SELECT generate_series(1, 25000)::text),
		epochs => array_fill(0, ARRAY[25000]),
		producer_seqs => array_fill(0, ARRAY[25000]));
	SELECT stream_delete('crowd')});
wait_swept($db);
is($db->text('SELECT count(*) FROM stream_producers'),
	'3', 'more producers are swept than one transaction takes');

my $dump = $node->basedir . '/dump.sql';

$node->command_ok([ 'pg_dump', '-f', $dump, 'postgres' ], 'dump');
$db->run('CREATE DATABASE restored');
$node->command_ok(
	[ 'psql', '-Xq', '-v', 'ON_ERROR_STOP=1', '-f', $dump, 'restored' ],
	'restore');
is($node->safe_psql('restored', produce('kept', 0)),
	'1|t', 'a producer survives a dump');
is( $node->safe_psql(
		'restored',
		q{SELECT content_type, sliding FROM stream_describe('{sliding}')}),
	'a/b|t',
	'as do the properties');

sub pages_for
{
	my $plan = $db->text('EXPLAIN (ANALYZE, BUFFERS) ' . produce('kept', @_));

	return ($plan =~ /shared hit=(\d+)/)[0];
}

my $old = session($node);

$old->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$db->run(produce('kept', $_)) for 1 .. 3;
my $at_first = pages_for(4);
$db->run(
	'DO $$ BEGIN FOR n IN 5 .. 5000 LOOP PERFORM FROM ('
	  . produce('kept', 'n')
	  . ') w; COMMIT; END LOOP; END $$');
cmp_ok(pages_for(5001), '<=', $at_first + 8,
	'beside an old snapshot, a write costs what the first did');

done_testing();

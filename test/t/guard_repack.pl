# REPACK of the tables is safe beside readers and writers, and REPACK
# (CONCURRENTLY), which hides rows from older snapshots, is refused.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = new_node('main', conf => $FAST_RETENTION);
plan skip_all => 'REPACK is new in PostgreSQL 19' if major_version($node) < 19;
$node->start;

my ($db, $old) = map { session($node) } 1 .. 2;
$db->run(
	q{CREATE EXTENSION streams;
	SELECT stream_append_batch('kept', '{a,b,c}'), stream_seek('c', 'kept', 2);
	CREATE TABLE mine (id integer PRIMARY KEY)});
my $tables = $db->column(
	q{SELECT relname FROM pg_class WHERE relkind = 'r' AND relname LIKE 'stream\_%' ORDER BY 1});

my $traffic = start_traffic($node);
$old->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$db->run(q{SELECT stream_trim('kept', 3), stream_append('kept', 'd')});

for my $table (@$tables)
{
	like(
		$db->attempt("REPACK (CONCURRENTLY) $table")->{message},
		qr/cannot repack table "$table" of extension "streams" concurrently/,
		"$table is not repacked concurrently");
	$db->run("REPACK $table");
	$traffic->advance(3);
}
is($db->sqlstate('REPACK (VERBOSE off, CONCURRENTLY on) public.stream_entries USING INDEX stream_entries_pkey'),
	'0A000', 'however the command is spelled');
is($db->sqlstate($_), '00000', $_)
  for 'REPACK (CONCURRENTLY off) stream_entries USING INDEX stream_entries_pkey', 'REPACK (CONCURRENTLY) mine';

is($old->text(q{SELECT data FROM stream_read('kept')}), "a\nb\nc", 'an older snapshot keeps its entries');
is($old->text(q{SELECT checkpoint FROM stream_consumers WHERE stream = 'kept'}), 2, 'and its checkpoints');
$old->run('COMMIT');

$traffic->advance;
$traffic->finish_ok('no entry and no wake-up is lost');

done_testing();

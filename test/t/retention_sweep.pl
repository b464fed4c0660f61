# The remains of deleted streams are swept, and races leave no orphans.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my $db   = session($node);

sub row_counts
{
	return $db->text(
		q{SELECT (SELECT count(*) FROM stream_catalog),
			(SELECT count(*) FROM stream_entries),
			(SELECT count(*) FROM stream_checkpoints)});
}

$db->run(
	q{SELECT stream_append_batch('big', array_fill('x'::text, ARRAY[50000])),
		stream_seek('a', 'big', 1), stream_seek('b', 'big', 2)});
$db->run(
	q{SELECT stream_delete('big'), stream_append('big', 'new'),
		stream_seek('a', 'big', 0)});
wait_swept($db);
is(row_counts(), '1|1|1', 'the old rows are swept');
is($db->text(q{SELECT seq, data FROM stream_consume('a', 'big')}),
	'1|new', 'the successor of the same name is untouched');

my $other = session($node);

$other->run(q{BEGIN; SELECT stream_delete('big')});
retention_pass($db);
$other->run('ROLLBACK');
retention_pass($db);
is(kept($db, 'big'), '1', 'a delete that rolls back sweeps nothing');

$other->run(
	q{BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT stream_read('big')});
$db->run(q{SELECT stream_delete('big')});
wait_swept($db);
is($other->text(q{SELECT data FROM stream_read('big')}),
	'new', 'an older snapshot still reads a swept stream');
$other->run('COMMIT');
is(row_counts(), '0|0|0', 'nothing is left');

# A row that commits after the delete.  The delete may wait for it, or not.
for my $late_write (
	q{stream_append('late', 'b')},
	q{stream_consume('new', 'late')},
	q{stream_seek('new', 'late', 1)})
{
	my $deleter = session($node);

	$db->run(q{SELECT stream_append('late', 'a')});
	$other->run("BEGIN; SELECT $late_write");
	$deleter->start(q{SELECT stream_delete('late')});
	retention_pass($db);
	$other->run('COMMIT');
	$deleter->finish;
	wait_swept($db);
	is(row_counts(), '0|0|0', "nothing is left of an open $late_write");
}

# Deletes, by hand and by ttl, race with everything that adds rows.
{
	my $pick = "\\set n random(1, 4)\n";

	$db->run(q{ALTER DATABASE postgres SET streams.default_ttl = '2 ms'});
	start_load(
		$node,
		clients      => 6,
		transactions => 500,
		script       => [
			map { $pick . $_ } q{SELECT stream_append('race' || :n, 'a')},
			q{BEGIN;
			SELECT stream_append_batch('race' || :n, ARRAY['a', 'b']);
			\sleep 1 ms
			COMMIT;},
			q{BEGIN;
			SELECT count(*) FROM stream_consume('c' || :client_id, 'race' || :n);
			\sleep 1 ms
			COMMIT;},
			q{SELECT stream_touch('race' || :n)},
			q{SELECT stream_delete('race' || :n)}
		])->finish;
	cmp_ok($db->value('SELECT last_value FROM stream_last_id'),
		'>', 100, 'names were deleted and reused many times');

	$db->run('SELECT stream_delete(stream) FROM stream_list()');
	wait_swept($db);
	is(row_counts(), '0|0|0', 'the races leave no orphans');
	$db->wait_for('SELECT NOT EXISTS (TABLE stream_rechecks)');
}

is_deeply(complaints($node, 0), [], 'the log is clean');

done_testing();

# Scheduled entries on a server whose clock jumps, either way.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Clock;
use StreamsTest::Operations;
use StreamsTest::Scheduling;
use Test::More;

plan skip_all => 'needs libfaketime' unless can_set_clock();

my $node = new_node('main', conf => "streams.maintenance_interval = 200ms\n");
set_clock($node, '+0');
start_with_clock($node);
my ($db, $other) = map { session($node) } 1 .. 2;
$db->run('CREATE EXTENSION streams');

# Each payload is its own due_at.
sub schedule
{
	my ($stream, $ahead) = @_;

	$db->run(q{SELECT stream_schedule($1, (now() + $2)::text, now() + $2, $3)}, $stream, $ahead, $ahead);
	return;
}

sub wait_appended
{
	my ($stream, $count) = @_;

	$db->wait_for('SELECT count(*) = $2 FROM stream_read($1)', $stream, $count);
	return;
}

schedule('forward', $_) for '1 hour', '2 hours', '5 hours';
wait_no_worker($db, 'writer');
set_clock($node, '+3h');
wait_appended('forward', 2);
pass('a step forward, while no writer runs');
writer_pass($db);
set_clock($node, '+6h');
wait_appended('forward', 3);
pass('and while one sleeps');

# The writer has seen the later time, and has an entry ahead of it and a stream set aside.
schedule('back', '3 s');
schedule('held', '1 s');
$other->run(q{BEGIN; SELECT stream_unschedule('held', '1 s')});
$db->wait_for(q{SELECT overdue_entries = 1 FROM stream_scheduled_overdue});
writer_pass($db);
set_clock($node, '+4h');
$other->run('ROLLBACK');
schedule('new', '100 ms');
wait_appended('new', 1);
pass('after a step back, new entries go by the new time');
wait_no_worker($db, 'writer');
is(kept($db, 'back') . kept($db, 'held'), '', 'and earlier ones wait for theirs, without a writer');
set_clock($node, '+7h');
wait_appended($_, 1) for qw(back held);
pass('until it has come');

# An entry that is due by both clocks must not wait for its retry by the later one.
$db->run(q{CREATE INDEX refuses ON stream_entries ((1 / (seq - seq))) WHERE data = '2000-01-01'});
$db->run(q{SELECT stream_schedule('retried', '2000-01-01', '2000-01-01')});
writer_pass($db);
set_clock($node, '+5h');
$db->run('DROP INDEX refuses');
wait_appended('retried', 1);
pass('a retry does not wait for the clock to catch up');

schedule('stopped', $_) for '1 hour', '10 hours';
for ([ '+1h', 0 ], [ '+8h', 1 ], [ '+1h', 1 ], [ '+20h', 2 ])
{
	my ($offset, $count) = @$_;

	$node->stop;
	set_clock($node, $offset);
	start_with_clock($node);
	$db = session($node);
	wait_appended('stopped', $count);
	writer_pass($db);
	is($db->value(q{SELECT last_seq FROM stream_info('stopped')}), $count, "a step to $offset while the server is down");
}

# The clock swings back and forth over a burst.
$db->run(
	q{SELECT count(stream_schedule('swing/' || n % 500, due_at::text, due_at))
	FROM generate_series(1, 20000) AS n, LATERAL (SELECT now() + '1 hour' + n * interval '100 us') AS d (due_at)});
for my $swing (0 .. 200)
{
	set_clock($node, $swing % 2 ? '+1259m' : '+1265m');
	$db->run(q{SELECT stream_schedule('wake the writer', '', '2000-01-01'), pg_sleep(random() / 50)});
}
$db->wait_for(q{SELECT NOT EXISTS (TABLE stream_scheduled_entries)});
is($db->text(q{SELECT count(*), count(DISTINCT data) FROM stream_list('swing/') JOIN stream_entries USING (stream_id)}),
	'20000|20000', 'beside a swinging clock, each entry is appended once');
is($db->value(q{SELECT count(*) FROM stream_entries WHERE created_at < nullif(data, '')::timestamptz}), 0, 'no entry was ever early');
is( $db->value(
		q{SELECT count(*) FROM (
			SELECT data::timestamptz < lag(data::timestamptz) OVER (PARTITION BY stream_id ORDER BY seq) AS swapped
			FROM stream_entries WHERE data <> '') AS pairs WHERE swapped}),
	0,
	'or out of order');

done_testing();

# A stream_write past a stream's deadline, which a consumer keeps the stream from.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');
my ($db, $writer, $holder) = map { session($node) } 1 .. 3;

my $write = q{SELECT string_agg(coalesce(error, 'ok'), ' ')
	FROM stream_write('{a,b}', '{x,x}', deadlines => ARRAY[NULL, now() - interval '1 s'])};

$db->run(q{SELECT stream_append('a', 'x'), stream_append('b', 'x')});

$writer->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
is($writer->value($write), 'ok ST004', 'without a consumer the late write is refused');
$db->run(q{SELECT stream_seek('consumer', 'b', 0)});
is($writer->value($write), 'ok ok', 'a consumer counts even if it is newer than the snapshot');
$writer->run('COMMIT');

$holder->run('BEGIN; LOCK stream_checkpoints');
$writer->start($write);
$writer->wait_blocked;
is($db->value(q{SELECT error IS NULL FROM stream_append_many('{a}', '{x}', raise_errors => false, nowait => true)}),
	't', 'while the call waits to ask about one stream, the others are unlocked');
$holder->run('COMMIT');
is($writer->finish->[0][0], 'ok ok', 'and then it goes on');

done_testing();

# The calls on a claim that is newer than their transaction's snapshot.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');
my ($db, $handler) = map { session($node) } 1 .. 2;

$db->run(q{SELECT stream_create_group('g', 'o/', max_attempts => 9, dead_letters => 'dead')});

# The call, its result, and the stream's checkpoint, state and attempts afterwards.
my @calls = (
	[ q{stream_ack($1)},                            2,   '2|idle|0' ],
	[ q{stream_ack($1, 'o/a', 1)},                  1,   '1|working|0' ],
	[ q{stream_fail($1, 'o/a', 1, 'no', '1 hour')}, 'f', '0|retrying|1' ],
	[ q{stream_fail($1, 'o/a', 1, give_up => true)}, 't', '1|ready|0' ],
	[ q{stream_release($1)},                        2,   '0|ready|0' ],
	[ q{stream_extend($1, '1 hour') > now()},       't', '0|working|0' ],
);

sub claim_after_snapshot
{
	my ($isolation) = @_;

	$handler->run("BEGIN ISOLATION LEVEL $isolation; SELECT count(*) FROM stream_lag()");
	$db->run(q{SELECT stream_delete('o/a'), stream_append_batch('o/a', '{1,2}')});
	return $db->value(q{SELECT claim FROM stream_claim('g', lease => '1 hour')});
}

for my $isolation ('REPEATABLE READ', 'SERIALIZABLE')
{
	for (@calls)
	{
		my ($call, $result, $standing) = @$_;
		my $answer = $handler->value("SELECT $call", claim_after_snapshot($isolation));

		$handler->run('COMMIT');
		is("$answer " . $db->text(q{SELECT checkpoint, state, attempts FROM stream_lag('g', 'o/a')}),
			"$result $standing", "$isolation: $call");
	}
}
is($db->text(q{SELECT data::jsonb ->> 'data' FROM stream_read('dead')}), "1\n1", 'dead letters have their payload');

subtest 'handlers of different claims do not fail each other' => sub {
	$db->run(q{SELECT stream_append('o/' || n, 'x') FROM generate_series(1, 2) n});
	my %claims = map { $_ => $db->value(q{SELECT claim FROM stream_claim('g', max_streams => 1)}) } $db, $handler;

	$_->run('BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT') for $db, $handler;
	$_->run('SELECT stream_ack($1)', $claims{$_}) for $db, $handler;
	is($_->sqlstate('COMMIT'), '00000', 'under SERIALIZABLE') for $db, $handler;
};

done_testing();

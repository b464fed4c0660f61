# Neither a backlog nor busy writers keep retention from a stream.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my $db   = session($node);

# All of it falls due with one commit, and the two streams behind it.  Those in
# the backlog have an idle_timeout too, but are closed.
{
	$db->run(
		q{SELECT count(stream_create('old/' || n, ttl => '1 ms', idle_timeout => '1 ms')),
			count(stream_close('old/' || n))
		FROM generate_series(1, 25000) AS n;
		SELECT stream_create('silent', idle_timeout => '1 ms')});

	my $remaining = q{SELECT count(*) FROM stream_catalog WHERE name LIKE 'old/%'};
	my $closed = q{SELECT end_status FROM stream_read($1, wait => '1 min')};

	is($db->value($closed, 'silent'), 'abandoned', 'idle_timeout closes a stream');
	$db->run(
		q{SELECT stream_create('later', idle_timeout => '1 ms'),
			stream_create('capped', max_entries => 1), stream_append_batch('capped', '{a,b}')}
	);
	is($db->value($closed, 'later'), 'abandoned', 'and one that falls due later');
	wait_first_seq($db, 'capped', 2);
	cmp_ok($db->value($remaining), '>', 0,
		'both, and a trim, come before the end of a backlog of expiries');
	$db->wait_for("SELECT ($remaining) = 0");
}

# The row is free only between one statement of a loop and the next.
for my $case ([ 1, 'stream_touch(name)' ],
	[ 3, 'stream_touch(name)' ],
	[ 1, q{stream_configure(name, metadata => '1')} ])
{
	my ($writers, $call) = @$case;
	my $stream   = "$writers times $call";
	my @sessions = map { session($node) } 1 .. $writers;

	$db->run(q{SELECT stream_create($1, max_entries => 100)}, $stream);
	$_->start(
		qq{DO \$\$ DECLARE name text := \$name\$$stream\$name\$; BEGIN LOOP
			PERFORM $call, stream_append_batch(name, array_fill('x'::text, '{50}'));
			PERFORM pg_sleep(0.01);
			COMMIT;
		END LOOP; END \$\$}) for @sessions;

	my $first = 1;
	for (1 .. 5)
	{
		wait_first_seq($db, $stream, $first + 1);
		$first = $db->value('SELECT first_seq FROM stream_info($1)', $stream);
	}
	cmp_ok($first, '<', 15_000, "max_entries keeps up with $stream");

	$db->run('SELECT pg_cancel_backend($1)', $_->pid) for @sessions;
	is_deeply(
		[ map { $_->outcome->{state} } @sessions ],
		[ ('57014') x $writers ],
		'and fails none of its transactions');
}

is(status($db)->{last_error}, undef, 'retention did not fail either');

done_testing();

# A writer goes away with an append open, and readers waiting behind it.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node    = start_node('main');
my $db      = session($node);
my $traffic = start_traffic($node);

sub terminate
{
	$db->run('SELECT pg_terminate_backend($1)', $_[0]->pid);
	return;
}

my %ending = (
	'is terminated' => \&terminate,
	'disconnects'   => sub { $_[0]->disconnect },
	'times out'     =>
	  sub { $_[0]->run('SET idle_in_transaction_session_timeout = 50') },
	'is terminated inside a savepoint' => sub {
		$_[0]->run(q{SAVEPOINT s; SELECT stream_append('elsewhere', 'lost')});
		terminate($_[0]);
	});

for my $stream (sort keys %ending)
{
	my ($writer, $waiter) = map { session($node) } 1 .. 2;

	$db->run(q{SELECT stream_append($1, 'a')}, $stream);
	$writer->run("BEGIN; SELECT stream_append('$stream', 'lost')");
	$db->run(q{SELECT stream_append($1, 'c')}, $stream);

	# Only the writer's end is left to wake these two.
	$traffic->advance(5);
	$traffic->wait_delivered;
	my $reader = listen_reader($node, $stream, after => 1);
	$waiter->start(q{SELECT data FROM stream_read($1, 1, wait => '1 hour')},
		$stream);
	$waiter->wait_asleep;

	$ending{$stream}->($writer);
	is($reader->until_entries(1)->[0][1],
		'c', "the writer $stream: a listener gets the entry behind it");
	is_deeply($waiter->finish, [ ['c'] ], 'so does a waiting read');
	is($db->value(q{SELECT stream_append($1, 'd')}, $stream),
		4, 'numbering goes on');
}

# In the middle of an append: the append lock is held while an added index
# computes its expression.
{
	my ($writer, $next) = map { session($node) } 1 .. 2;

	$db->run(
		q{CREATE FUNCTION stall(data text) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
		BEGIN
			IF data = 'stall' THEN PERFORM pg_sleep(3600); END IF;
			RETURN 0;
		END $$});
	$db->run('CREATE INDEX ON stream_entries (stall(data))');
	$db->run(q{SELECT stream_append('stalled', 'a')});
	$writer->start(
		q{SELECT stream_append_batch('stalled', ARRAY['lost', 'stall', 'lost'])}
	);
	$db->wait_for(
		q{SELECT wait_event = 'PgSleep' FROM pg_stat_activity WHERE pid = $1},
		$writer->pid);
	$next->start(q{SELECT stream_append('stalled', 'b')});
	$next->wait_blocked;
	terminate($writer);
	$next->finish;
	is($db->text(q{SELECT data FROM stream_read('stalled')}),
		"a\nb", 'a writer terminated inside a batch frees its stream');
}

$traffic->finish_ok('the other writers are not disturbed');

done_testing();

# Resumable answers: producers that retry, readers that reconnect, and anyone
# cancelling.

use strict;
use warnings;

use List::Util qw(any);
use StreamsTest;
use Test::More;

use constant ANSWERS => 8;
use constant CHUNKS  => 150;

my $node  = start_node('main');
my $admin = session($node);

# Chunk n is the tokens 3n-2 to 3n, sent singly or as a batch.  Odd answers are
# guarded by keys, even ones by expected_seq.
$admin->run(
	q{CREATE PROCEDURE produce(answer int, chunks int) LANGUAGE plpgsql AS $$
	DECLARE
		stream text := 'answer' || answer;
		token int := 1;
		size int;
		seq bigint;
		expected bigint;
		retry_key text;
	BEGIN
		WHILE token <= 3 * chunks LOOP
			size := CASE token % 6 WHEN 1 THEN 3 ELSE 1 END;
			expected := CASE answer % 2 WHEN 0 THEN token - 1 END;
			retry_key := CASE answer % 2 WHEN 1 THEN token END;
			BEGIN
				seq := CASE size
					WHEN 1 THEN stream_append(stream, 't' || token, expected,
						retry_key)
					ELSE stream_append_batch(stream,
						ARRAY['t' || token, 't' || token + 1, 't' || token + 2],
						expected, retry_key) END;
				ASSERT seq = token + size - 1;
			EXCEPTION WHEN SQLSTATE 'ST002' THEN
				NULL;	-- an earlier attempt got through
			END;
			IF random() < 0.1 THEN
				ROLLBACK;
			ELSE
				COMMIT;
				token := token + size;
			END IF;
		END LOOP;
		PERFORM stream_close(stream);
	END $$});

sub start_producer
{
	my ($answer, $chunks) = @_;
	my $producer = session($node);

	$producer->start("CALL produce($answer, $chunks)");
	return $producer;
}

# Takes a few entries from each answer, on a new connection every time.
sub read_with_reconnects
{
	my (@streams) = @_;
	my %entries = map { $_ => [] } @streams;

	while (@streams)
	{
		my $rows = session($node)->run(
			q{SELECT stream, seq, data, end_status
			FROM stream_read_many($1, $2, 20, '1 day')},
			\@streams,
			[ map { @{ $entries{$_} } ? $entries{$_}[-1][0] : 0 } @streams ]);

		push @{ $entries{ shift @$_ } }, $_ for @$rows;
		@streams = grep { !any { defined $_->[2] } @{ $entries{$_} } } @streams;
	}
	return \%entries;
}

sub answer
{
	my ($tokens, $status, $end) = @_;
	return [
		(map { [ $_, "t$_", undef ] } 1 .. $tokens),
		[ $end // $tokens + 1, undef, $status ]
	];
}

subtest 'every attempt is made three times, all at once' => sub {
	my @streams   = map { "answer$_" } 1 .. ANSWERS;
	my @listeners = map { listen_reader($node, $_) } @streams;
	my @producers = map { start_producer($_, CHUNKS) } (1 .. ANSWERS) x 3;
	my $resumed   = read_with_reconnects(@streams);
	my $complete  = answer(3 * CHUNKS, 'done');

	is_deeply($resumed, { map { $_ => $complete } @streams },
		'a reader that keeps reconnecting gets each token once');
	is_deeply(
		[ map { $_->until_end } @listeners ],
		[ ($complete) x ANSWERS ],
		'so do listeners');

	# A key's retry is answered even after the close; expected_seq's is not.
	for my $i (0 .. $#producers)
	{
		my $state = $producers[$i]->outcome->{state};
		like($state, $i % 2 ? qr/^(00000|ST001)$/ : qr/^00000$/, "producer $i");
	}
};

for my $answer (101, 102)
{
	subtest "two users cancel answer $answer" => sub {
		my $stream    = "answer$answer";
		my $listener  = listen_reader($node, $stream);
		my @users     = map { session($node) } 1 .. 2;
		my @producers = map { start_producer($answer, 1_000_000) } 1 .. 2;

		$listener->until_entries(100);
		$users[$_]->start('SELECT stream_close($1, $2, if_open => true)',
			$stream, "cancelled by $_")
		  for 0, 1;

		my ($end, $same_end) = map { $_->finish->[0][0] } @users;
		is($same_end, $end, 'both are told the same end');
		is($_->outcome->{state}, 'ST001', 'the producer finds out')
		  for @producers;

		my $status = $listener->until_end->[-1][2];
		like($status, qr/^cancelled by [01]$/, 'the reader learns how it ended');

		# The chunk that the close overlapped may have been rolled back.
		my $tokens = $admin->value(
			q{SELECT count(data) FROM stream_entries
			JOIN stream_info($1) USING (stream_id)}, $stream);
		like($end - 1 - $tokens, qr/^[013]$/, 'at most one chunk leaves a hole');
		is_deeply(
			$listener->entries,
			answer($tokens, $status, $end),
			'after every token before that');
		is($admin->value('SELECT last_seq FROM stream_info($1)', $stream),
			$end, 'nothing got in behind the end');
		is( $admin->value(
				q{SELECT end_status FROM stream_read($1, $2, wait => '1 day')},
				$stream, $end),
			$status,
			'a reader that comes back learns it again');
	};
}

done_testing();

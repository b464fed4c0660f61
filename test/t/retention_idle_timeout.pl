# idle_timeout closes the stream of a producer that fell silent.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node   = start_node('main', conf => $FAST_RETENTION);
my $db     = session($node);
my $writer = session($node);

sub end_status
{
	return $db->value('SELECT end_status FROM stream_info($1)', $_[0]);
}

sub wait_closed
{
	my ($stream) = @_;
	return wait_until("$stream to be closed", sub { end_status($stream) });
}

{
	$db->run(q{SELECT stream_append('answer', 'Hel')});
	my $reader = listen_reader($node, 'answer');
	my $waiter = session($node);

	$waiter->start(
		q{SELECT seq, end_status FROM stream_read('answer', 1, wait => '1 hour')}
	);
	$waiter->wait_asleep;
	$db->run(q{SELECT stream_configure('answer', idle_timeout => '50 ms')});

	is_deeply(
		$reader->until_end,
		[ [ 1, 'Hel', undef ], [ 2, undef, 'abandoned' ] ],
		'a listener learns that the producer died');
	is_deeply($waiter->finish, [ [ 2, 'abandoned' ] ],
		'so does a waiting read');
	is($db->sqlstate(q{SELECT stream_append('answer', 'lo')}),
		'ST001', 'and the producer, should it return');
}

$db->run(
	q{SELECT stream_create('never started', idle_timeout => '1 ms'),
		stream_create('finished', idle_timeout => '1 ms'), stream_close('finished'),
		stream_create('patient', idle_timeout => '1 hour')});
is(wait_closed('never started'), 'abandoned', 'an empty stream is closed too');
retention_pass($db);
is(kept($db, 'never started'), '1',    'once');
is(end_status('finished'),     'done', 'a closed stream keeps its status');
is(end_status('patient'),      undef,  'one that is not due stays open');

# Both streams are older than the timeout when the sign of life comes.
{
	my %sign_of_life = (
		appended => q{stream_append('appended', 'b')},
		touched  => q{stream_touch('touched')});

	$db->run(q{SELECT stream_append($1, 'a')}, $_) for keys %sign_of_life;
	retention_pass($db, '300 ms');
	for my $stream (sort keys %sign_of_life)
	{
		my $start = $db->value(
			qq{SELECT now(), $sign_of_life{$stream},
				stream_configure('$stream', idle_timeout => '300 ms')});
		wait_closed($stream);
		is( $db->value(
				q{SELECT max(created_at) - $1 >= '300 ms' FROM stream_read($2)},
				$start,
				$stream),
			't',
			"the clock restarts when a stream is $stream");
	}
}

for my $ending (qw(COMMIT ROLLBACK))
{
	$db->run(q{SELECT stream_append($1, 'a')}, $ending);
	$writer->run("BEGIN; SELECT stream_append('$ending', 'b')");
	$db->run(q{SELECT stream_configure($1, idle_timeout => '1 ms')}, $ending);
	retention_pass($db);
	is(end_status($ending), undef, 'an open append is not silence');
	$writer->run($ending);
	wait_closed($ending);
	is( kept($db, $ending),
		$ending eq 'COMMIT' ? '1 2 3' : '1 2',
		"the timeout applies after its $ending");
}

# Producers that race with the timeout either get in before the end, or fail.
{
	$db->run(
		q{CREATE TABLE accepted (stream text, seq bigint);
		CREATE PROCEDURE produce(name text) LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM stream_create(name, idle_timeout => '1 ms');
			INSERT INTO accepted VALUES (name, stream_append(name, 'x'));
		EXCEPTION WHEN SQLSTATE 'ST001' THEN
			NULL;
		END $$});
	start_load(
		$node,
		transactions => 500,
		script       =>
		  q{CALL produce('race/' || (extract(epoch FROM now()) * 100)::bigint - (random() * 5)::int)}
	)->finish;
	$db->wait_for(
		q{SELECT bool_and(end_status IS NOT NULL) FROM stream_list('race/')});
	is( $db->text(
			q{(SELECT r.stream, seq FROM stream_list('race/') AS l,
				stream_read(l.stream, NULL, 10000) AS r WHERE seq < last_seq)
			EXCEPT TABLE accepted
			UNION ALL
			SELECT stream, seq FROM accepted JOIN stream_list('race/') USING (stream)
			WHERE seq >= last_seq}),
		'',
		'each stream is its accepted entries, then one end entry');
}

# Both settings on one stream
{
	my $start = $db->value(
		q{SELECT now(), stream_create('both', ttl => '200 ms', idle_timeout => '1 ms')}
	);

	wait_gone($db, 'both');
	is($db->value(q{SELECT now() - $1 >= '200 ms'}, $start),
		't', 'an abandoned stream is deleted after its ttl');
}

is_deeply([ grep { !/"answer"/ } @{ complaints($node, 0) } ],
	[], 'the log is clean');

done_testing();

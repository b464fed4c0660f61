# max_entries and max_age trim exactly, whoever lags, but never an open entry.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node   = start_node('main', conf => $FAST_RETENTION);
my $db     = session($node);
my $writer = session($node);

sub append
{
	my ($session, $stream, $count) = @_;
	return $session->value(
		q{SELECT stream_append_batch($1, array_fill('x'::text, ARRAY[$2::int]))},
		$stream, $count);
}

# Leaves "count" numbers unused, with one entry behind them.
sub append_after_hole
{
	my ($stream, $count) = @_;

	$writer->run('BEGIN');
	append($writer, $stream, $count);
	append($db,     $stream, 1);
	$writer->run('ROLLBACK');
	return;
}

sub trimmed_to
{
	my ($stream, $expected, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	wait_first_seq($db, $stream, (split ' ', $expected)[0]);
	retention_pass($db);
	return is(kept($db, $stream), $expected, $name);
}

$db->run(q{SELECT stream_create('capped', max_entries => 3)});
append($db, 'capped', 3);
$db->run(q{SELECT stream_seek('slow', 'capped', 0)});
trimmed_to('capped', '1 2 3', 'a stream at its limit is left alone');
append($db, 'capped', 1);
trimmed_to('capped', '2 3 4', 'one entry more trims one');
is($db->sqlstate(q{SELECT stream_consume('slow', 'capped')}),
	'ST003', 'the consumer that lagged is told');

append_after_hole('capped', 10);
trimmed_to('capped', '3 4 15', 'holes do not count as entries');
append_after_hole('capped', 2);
trimmed_to('capped', '4 15 18', 'nor do several');

$db->run(q{SELECT stream_trim('capped', 18)});
append($db, 'capped', 2);
trimmed_to('capped', '18 19 20', 'entries trimmed by hand count no longer');
$db->run(q{SELECT stream_configure('capped', max_entries => 2)});
trimmed_to('capped', '19 20', 'a lowered limit applies without an append');
$db->run(q{SELECT stream_configure('capped', max_entries => 0)});
append($db, 'capped', 2);
trimmed_to('capped', '19 20 21 22', 'a cleared limit applies no longer');
$db->run(q{SELECT stream_configure('capped', max_entries => 1)});
trimmed_to('capped', '22', 'a limit that returns counts what came meanwhile');
$db->run(q{SELECT stream_close('capped')});
trimmed_to('capped', '23', 'the end entry is the last to stay');

$db->run(q{SELECT stream_create('long', max_entries => 2)});
append($db, 'long', 50_000);
trimmed_to('long', '49999 50000', 'a backlog of many batches is worked off');

# Retention stops looking at a stream that does not grow.
sub wait_dormant
{
	$db->wait_for(
		q{SELECT due_at IS NULL AND NOT EXISTS (TABLE stream_rechecks)
		FROM stream_catalog WHERE name = 'long'});
	return;
}

wait_dormant();
append($db, 'long', 1);
trimmed_to('long', '50000 50001', 'a stream that fell idle is trimmed again');

wait_dormant();
$writer->run('BEGIN');
append($writer, 'long', 1);
retention_pass($db);
$writer->run('COMMIT');
trimmed_to('long', '50001 50002', 'also if that append is slow to commit');

# An open entry, with committed ones on both sides
for my $setting ('max_entries => 1', q{max_age => '1 ms'})
{
	for my $ending (qw(COMMIT ROLLBACK))
	{
		my $stream = ($setting =~ s/ .*//r) . " and $ending";

		append($db, $stream, 2);
		$writer->run('BEGIN');
		append($writer, $stream, 1);
		append($db,     $stream, 3);
		$db->run("SELECT stream_configure('$stream', $setting)");
		retention_pass($db);
		is( $db->value(
				q{SELECT count(*) FROM stream_entries JOIN stream_info($1) USING (stream_id)
				WHERE seq > 3}, $stream),
			3,
			"$stream: trimming stops at the open entry");
		is($db->sqlstate('SELECT stream_read($1, 2)', $stream),
			'00000', "$stream: a reader can still wait for it");
		$writer->run($ending);
		wait_first_seq($db, $stream, 6);
	}
}

# max_age
{
	append($db, 'aging', 2);
	retention_pass($db, '400 ms');
	my $start = $db->value(
		q{SELECT now(), stream_append('aging', 'young'),
			stream_configure('aging', max_age => '400 ms')});

	wait_first_seq($db, 'aging', 4);
	is($db->value(q{SELECT now() - $1 >= '400 ms'}, $start),
		't', 'an entry does not go with older ones before its time');
	is($db->text(q{SELECT first_seq, last_seq FROM stream_info('aging')}),
		'|3', 'the stream outlives its entries');

	$db->run(q{SELECT stream_configure('aging', max_age => '1 ms')});
	retention_pass($db);
	is(append($db, 'aging', 1), 4, 'numbering goes on');
	wait_first_seq($db, 'aging', 5);

	$db->run(q{SELECT stream_append('aging', 'a'), stream_close('aging')});
	trimmed_to('aging', '6', 'the end entry does not age');
}

# Under load, with rollbacks.  Readers start at the oldest entry kept.
{
	$db->run(q{SELECT stream_create('hot', max_entries => 50)});
	start_load(
		$node,
		transactions => 300,
		script       => [
			q{SELECT stream_append_batch('hot', ARRAY['a', 'b', 'c'])},
			q{BEGIN;
			SELECT stream_append('hot', 'rolled back');
			ROLLBACK;},
			q{SELECT count(*) FROM stream_read('hot')}
		])->finish;
	$db->wait_for(q{SELECT count(*) <= 50 FROM stream_read('hot')});
	retention_pass($db);
	is($db->value(q{SELECT count(*) FROM stream_read('hot')}),
		50, 'the count is exact after racing appends');
}

is_deeply([ grep { !/"capped"/ } @{ complaints($node, 0) } ],
	[], 'the log is clean');

done_testing();

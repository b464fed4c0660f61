# A reader never skips, whatever becomes of the entry it cannot see.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');
my ($slow, $fast, $reader) = map { session($node) } 1 .. 3;

sub seqs_after
{
	my ($stream, $after) = @_;
	return join ' ',
	  @{ $reader->column('SELECT seq FROM stream_read($1, $2)', $stream, $after) };
}

# The reader's snapshot holds entries 1 and 3, while 2 is still open.
sub take_snapshot_with_hole
{
	my ($stream) = @_;

	$fast->run(q{SELECT stream_append($1, 'one')}, $stream);
	$slow->run('BEGIN; SAVEPOINT s');
	$slow->run(q{SELECT stream_append($1, 'two')},   $stream);
	$fast->run(q{SELECT stream_append($1, 'three')}, $stream);
	$reader->run('BEGIN ISOLATION LEVEL REPEATABLE READ');
	is(seqs_after($stream, 0), '1', "$stream: stops at the open entry");
	return;
}

my %fates = (
	committed => 'SELECT 1',
	trimmed   => q{SELECT stream_trim('trimmed', 3)},
	deleted   => q{SELECT stream_delete('deleted')},
);

for my $stream (sort keys %fates)
{
	take_snapshot_with_hole($stream);
	$slow->run('COMMIT');
	$fast->run($fates{$stream});
	is(seqs_after($stream, 1), '', "$stream since the snapshot: still stops");
	$fast->run('VACUUM stream_entries');
	is(seqs_after($stream, 1), '', "$stream and vacuumed: still stops");
	$reader->run('COMMIT');
}
is(seqs_after('committed', 1), '2 3', 'a new snapshot has the entry');
is($reader->sqlstate(q{SELECT stream_read('trimmed', 1)}),
	'ST003', 'or learns that it was trimmed');

take_snapshot_with_hole('undone');
$slow->run('ROLLBACK TO s');
is(seqs_after('undone', 1), '3', 'steps over it once its savepoint is undone');
$slow->run('COMMIT');
$fast->run('VACUUM stream_entries');
is(seqs_after('undone', 1), '3', 'also when nothing is left of it');
$reader->run('COMMIT');

# A snapshot lists 64 subtransactions of each transaction, and no more.
subtest 'under very many subtransactions' => sub {
	$fast->run(q{SELECT stream_append('deep', 'x')});
	$slow->run('BEGIN');
	$slow->run(q{SAVEPOINT s; SELECT stream_append('filler', 'x'); RELEASE s})
	  for 1 .. 100;
	$slow->run(q{SAVEPOINT s; SELECT stream_append('deep', 'x'); RELEASE s});
	$fast->run(q{SELECT stream_append('deep', 'x')});
	is(seqs_after('deep', 0), '1', 'stops at a released savepoint');
	$slow->run('COMMIT');
	is(seqs_after('deep', 0), '1 2 3', 'until its transaction commits');
};

subtest 'beside writers and trims' => sub {
	my ($cursor, $entries, $trims, @gaps) = (0, 0, 0);
	my $load = start_load(
		$node,
		clients => 6,
		script  => q{
\set nap random(0, 300)
BEGIN;
SELECT stream_append('racing', 'x');
\sleep :nap us
COMMIT;
\if random(1, 20) = 1
SELECT stream_trim('racing', 1000000);
\endif
});

	# Nothing rolls back, so any gap without ST003 is a skipped entry.
	wait_until(
		'enough entries and trims',
		sub {
			my $outcome =
			  $reader->attempt(q{SELECT seq FROM stream_read('racing', $1)},
				$cursor);

			if ($outcome->{state} ne '00000')
			{
				die $outcome->{message} if $outcome->{state} ne 'ST003';
				$trims++;
				undef $cursor;
			}
			for my $seq (map { @$_ } @{ $outcome->{rows} })
			{
				push @gaps, $seq if defined $cursor && $seq != $cursor + 1;
				$cursor = $seq;
				$entries++;
			}
			return $entries >= 2000 && $trims >= 20;
		},
		sub { });
	$load->stop;
	is_deeply(\@gaps, [], 'every gap is reported as a trim');
};

done_testing();

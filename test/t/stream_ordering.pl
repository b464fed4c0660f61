# Many writers on one stream: readers get the committed entries, in order.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node  = start_node('main');
my $admin = session($node);

my @levels = ('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE');

for my $level (@levels)
{
	my @writers = map { session($node) } 1 .. 3;
	my $reader  = listen_reader($node, $level);
	my @seqs;

	# The snapshots are older than the stream.  A writer that waited for another
	# would hang here, since none has committed.
	$_->run("BEGIN ISOLATION LEVEL $level; SELECT 1") for @writers;
	$admin->run(q{SELECT stream_append($1, 'first')}, $level);
	push @seqs, $_->value(q{SELECT stream_append($1, 'x')}, $level)
	  for @writers, reverse @writers;
	is("@seqs", '2 3 4 5 6 7', "$level: overlapping writers do not wait");

	is($_->sqlstate('COMMIT'), '00000', "$level: each commits")
	  for reverse @writers;
	is(join(' ', map { $_->[0] } @{ $reader->until_seq(7) }),
		'1 2 3 4 5 6 7', "$level: the reader gets all");
}

# "ledger" shares the fate of each append, and so knows what has committed.
$admin->run(
	q{CREATE TABLE ledger (seq bigint, data text);
	CREATE FUNCTION write(entries int) RETURNS void LANGUAGE plpgsql AS $$
	DECLARE
		batch text[] := ARRAY(SELECT gen_random_uuid()
			FROM generate_series(1, entries));
		last bigint := CASE entries
			WHEN 1 THEN stream_append('busy', batch[1])
			ELSE stream_append_batch('busy', batch) END;
	BEGIN
		INSERT INTO ledger SELECT last - entries + i, data
		FROM unnest(batch) WITH ORDINALITY AS written (data, i);
	END $$;
	SELECT stream_create('busy')});

sub writer_script
{
	my ($level) = @_;

	return qq{
\\set entries greatest(1, random(-5, 5))
\\set nap random(0, 500)
BEGIN ISOLATION LEVEL $level;
SELECT write(:entries);
SAVEPOINT s;
SELECT write(1);
\\sleep :nap us
\\if random(1, 10) <= 3
ROLLBACK TO s;
\\endif
\\if random(1, 10) <= 3
SELECT write(:entries);
\\endif
\\if random(1, 10) <= 2
ROLLBACK;
\\else
COMMIT;
\\endif
};
}

my @readers = map { listen_reader($node, 'busy') } 1 .. 2;

# Each burst's last entry has to be announced, or the readers never get there.
for my $burst (1 .. 5)
{
	my $load = start_load(
		$node,
		clients      => 12,
		transactions => 60,
		script       => [ map { writer_script($_) } @levels ]);

	while ($load->is_running) { $_->catch_up for @readers; }
	$load->finish;

	my $committed = $admin->run('SELECT seq, data, NULL FROM ledger ORDER BY seq');
	is_deeply(
		[ map { $_->until_seq($committed->[-1][0]) } @readers ],
		[ $committed, $committed ],
		"burst $burst: exactly the committed entries, in order");
}
is($admin->value('SELECT max(seq) > count(*) FROM ledger'),
	't', 'rollbacks left holes to step over');

subtest 'without rollbacks' => sub {
	start_load(
		$node,
		clients      => 16,
		transactions => 250,
		script       => q{SELECT stream_append('dense', 'x')})->finish;
	is( $admin->text(
			q{SELECT count(DISTINCT seq), min(seq), max(seq)
			FROM stream_read('dense', max_entries => 10000)}),
		'4000|1|4000',
		'racing to create the stream and append, numbers are consecutive');
};

subtest 'the last append of a burst' => sub {
	my $reader = listen_reader($node, 'bursts');
	my $last;

	# Bursts of different lengths end at different points of a tick.
	for my $length ((1 .. 20) x 10)
	{
		$last = $admin->value(q{SELECT stream_append('bursts', 'x')})
		  for 1 .. $length;
		$reader->until_seq($last);
	}
	is(scalar @{ $reader->entries }, 2100, 'is always announced');
};

done_testing();

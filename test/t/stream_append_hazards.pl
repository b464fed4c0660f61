# Appends bypass the executor and remember where each stream ends.  Here other
# sessions change things under them.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main', conf => 'autovacuum = off');
my ($admin, $writer, $other) = map { session($node) } 1 .. 3;

sub append
{
	my ($session, $stream) = @_;
	return $session->value(q{SELECT stream_append($1, 'x')}, $stream);
}

subtest 'behind a REINDEX of the TOAST table' => sub {
	my $append_large = q{SELECT stream_append('large', string_agg(md5(i::text), ''))
		FROM generate_series(1, 1000) i};
	my $toast_index = $admin->value(
		q{SELECT indexrelid::regclass FROM pg_index, pg_class
		WHERE indrelid = reltoastrelid AND relname = 'stream_entries'});

	append($writer, 'large');
	$admin->run("BEGIN; REINDEX INDEX $toast_index");

	is($writer->sqlstate("SET LOCAL statement_timeout = 50; $append_large"),
		'57014', 'statement_timeout ends the wait');
	is($writer->sqlstate("SET LOCAL lock_timeout = 50; $append_large"),
		'55P03', 'so does lock_timeout');

	$writer->start($append_large);
	$writer->wait_blocked;
	$other->run('SELECT pg_cancel_backend($1)', $writer->pid);
	is($writer->outcome->{state}, '57014', 'and a cancel');

	$writer->run('BEGIN; SAVEPOINT s');
	$writer->attempt("SET LOCAL lock_timeout = 50; $append_large");
	is(append($other, 'large'), 2, 'a failed subtransaction frees the stream');
	$writer->run('ROLLBACK');

	$writer->start($append_large);
	$writer->wait_blocked;
	$admin->run('COMMIT');
	is_deeply($writer->finish, [ [3] ], 'a patient append goes through');
	is($other->value(q{SELECT length(data) FROM stream_read('large', 2)}),
		32_000, 'whole');
};

# Counts through one index, and makes sure of that.
sub count_by_index
{
	my ($index, $condition) = @_;
	my $query = "SELECT count(*) FROM stream_entries WHERE $condition";

	$other->run('SET enable_seqscan = off');
	like($other->text("EXPLAIN $query"), qr/\b$index\b/, "$index is used");
	return $other->value($query);
}

sub append_marked
{
	my ($mark) = @_;
	$writer->run(
		q{SELECT stream_append('indexed', $1::text),
			stream_append_batch('indexed', ARRAY[$1, 'other', $1])}, $mark);
	return;
}

subtest 'an added index' => sub {
	append_marked('before');
	$admin->run(
		q{CREATE INDEX by_upper ON stream_entries (upper(data))
		WHERE length(data) < 10});
	append_marked('after');
	is(count_by_index('by_upper', q{upper(data) = 'AFTER' AND length(data) < 10}),
		3, 'gets the entries of a session that was already appending');
	$admin->run('DROP INDEX by_upper');
};

# An old snapshot halts a concurrent build after its last look at the table,
# when the index is ready but not yet valid.
sub append_during
{
	my ($command, $mark) = @_;

	$other->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$admin->start($command);
	$writer->wait_for(
		q{SELECT phase = 'waiting for old snapshots'
		FROM pg_stat_progress_create_index});
	append_marked($mark);
	$other->run('COMMIT');
	$admin->finish;
	return;
}

subtest 'an index under construction' => sub {
	append_during(
		'CREATE INDEX CONCURRENTLY by_data ON stream_entries USING hash (data)',
		'building');
	is(count_by_index('by_data', q{data = 'building'}),
		3, 'CREATE INDEX CONCURRENTLY misses nothing');
	$admin->run('DROP INDEX by_data');

	append_during('REINDEX TABLE CONCURRENTLY stream_entries', 'rebuilding');
	is(append($writer, 'indexed'), 17, 'appends find the rebuilt primary key');
	is($other->value(q{SELECT count(*) FROM stream_read('indexed')}),
		17, 'and it has every entry');
};

subtest 'after a large batch was rolled back' => sub {
	my $roll_back = q{BEGIN;
		SELECT stream_append_batch('tail', array_fill('x'::text, '{200000}'))};

	append($writer, 'tail');

	# Keeps the dead entries from being cleaned up along the way.
	$admin->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$writer->run("$roll_back; ROLLBACK");
	is(join(' ', map { append($_, 'tail') } $other, $writer, $other),
		'2 3 4', 'its numbers are used again');

	# After any rollback the end has to be searched for, and the dead tail covers
	# hundreds of index pages.
	$other->run(q{BEGIN; SELECT stream_append('tail', 'x'); ROLLBACK});
	my ($pages) =
	  $writer->text(
		q{EXPLAIN (ANALYZE, BUFFERS) SELECT stream_append('tail', 'x')}) =~
	  /Buffers: shared hit=(\d+)/;
	cmp_ok($pages, '<', 100, 'an append does not walk the dead tail');

	$writer->run($roll_back);
	is(append($other, 'tail'), 200_006, 'an overlapping append goes behind it');
	$writer->run('ROLLBACK');
	is(append($writer, 'tail'), 200_007, 'and later ones follow');
	is( $other->value(
			q{SELECT string_agg(seq::text, ' ') FROM stream_read('tail')}),
		'1 2 3 4 5 200006 200007',
		'readers step over the hole');
	$admin->run('COMMIT');
};

subtest 'racing with trims that leave nothing' => sub {
	$admin->run('CREATE TABLE used (seq bigint)');

	my $trims = start_load(
		$node,
		clients => 1,
		script  => q{SELECT stream_trim('trimmed', 1000000)});

	# After a rollback the remembered end is wrong, and has to be looked up.
	start_load(
		$node,
		clients      => 2,
		transactions => 1500,
		script       => q{BEGIN; SELECT stream_append('trimmed', 'x'); ROLLBACK;
			INSERT INTO used SELECT stream_append('trimmed', 'x');})->finish;
	$trims->stop;
	is($admin->value('SELECT count(DISTINCT seq) FROM used'),
		3000, 'no committed number is used again');
};

subtest 'the tables change under an open session' => sub {
	for my $change (
		'ALTER TABLE stream_entries ALTER seq TYPE numeric',
		'ALTER TABLE stream_entries DROP COLUMN bytes',
		'ALTER TABLE stream_entries DROP CONSTRAINT stream_entries_pkey',
		'ALTER TABLE stream_catalog ALTER id TYPE integer')
	{
		append($writer, 'altered');
		$admin->run($change);
		is($writer->sqlstate(q{SELECT stream_append('altered', 'x')}),
			'55000', "$change: appends fail");
		is($writer->sqlstate(q{SELECT stream_read('altered')}),
			'55000', "$change: reads fail");

		$admin->run('DROP EXTENSION streams; CREATE EXTENSION streams');
		is(append($writer, 'altered'), 1, 'a new installation starts afresh');
	}
};

done_testing();

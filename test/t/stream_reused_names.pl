# Deleting and creating one name again and again, and changing one catalog row:
# while no old version can be removed, each round costs what the first did.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION . 'autovacuum = off');
my ($db, $other, $old) = map { session($node) } 1 .. 3;

$db->run(
	q{CREATE FUNCTION pages() RETURNS bigint RETURN (
		SELECT sum(pg_stat_get_xact_blocks_fetched(oid) + pg_stat_get_xact_tuples_returned(oid))
		FROM pg_class WHERE relname IN ('stream_catalog', 'stream_catalog_name', 'stream_catalog_pkey'));

	-- Pages and index entries of the catalog that a round reads, on average.
	CREATE FUNCTION cost(round text, rounds integer) RETURNS bigint LANGUAGE plpgsql AS $$
	DECLARE
		before bigint := pages();
	BEGIN
		FOR n IN 1 .. rounds LOOP
			EXECUTE round;
		END LOOP;
		RETURN (pages() - before) / rounds;
	END $$});

sub cost
{
	my ($session, @arguments) = @_;
	return $session->value('SELECT cost($1, $2)', @arguments);
}

# Without "transaction" the rounds commit, beside an old snapshot.
sub stays_cheap_ok
{
	my ($name, $round, $transaction) = @_;

	($transaction ? $db : $old)->run($transaction // 'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	cost($db, $round, 100);
	my $early = cost($db, $round, 50);
	cost($db, $round, 700);
	my $late = cost($transaction ? $db : $other, $round, 50);
	note "$name: $early, then $late";
	cmp_ok($late, '<', 1.5 * $early, $name);
	($transaction ? $db : $old)->run('COMMIT');
	return;
}

sub renew
{
	my ($name) = @_;
	return "SELECT stream_append('$name', 'x'); SELECT stream_read('$name'); SELECT stream_delete('$name'); "
	  . "SELECT stream_info('$name'); SELECT stream_delete('$name')";
}

stays_cheap_ok('one name in one transaction', renew('a'), 'BEGIN');
stays_cheap_ok('in REPEATABLE READ', renew('b'), 'BEGIN ISOLATION LEVEL REPEATABLE READ');
stays_cheap_ok('one name beside an old snapshot', renew('c'));

# A new due_at gives the row a new entry in every index.
$db->run(q{SELECT stream_create('row')});
$old->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
my @costs = map { cost($db, q{SELECT stream_configure('row', metadata => '1')}, 1) } 1 .. 500;
my ($early, $late) = map { (sort { $a <=> $b } @costs[ $_ .. $_ + 49 ])[25] } 50, 450;
cmp_ok($late, '<', 1.5 * $early, 'one row beside an old snapshot');
cmp_ok(cost(session($node), q{SELECT stream_info('row')}, 1), '<', 60, 'which a new session finds at once');
$old->run('COMMIT');

subtest 'an append behind many requests that retention has served' => sub {
	my $entries = q{SELECT pg_stat_get_xact_tuples_returned('stream_rechecks_stream'::regclass)};

	$db->run(q{SELECT stream_create('capped', max_entries => 10)});
	$old->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$db->run(q{INSERT INTO stream_rechecks SELECT stream_id FROM stream_info('capped'), generate_series(1, 1000)});
	$db->run(q{SELECT stream_append('capped', 'x'), stream_configure('capped', max_entries => 10)});
	$db->wait_for('SELECT count(*) = 0 FROM stream_rechecks');

	my $writer = session($node);
	$writer->run(q{BEGIN; SELECT stream_append_batch('capped', array_fill('x'::text, '{20}'))});
	cmp_ok($writer->value($entries), '<', 100, 'reads few of them');
	$writer->run('COMMIT');
	wait_first_seq($db, 'capped', 12);
	$old->run('COMMIT');
};

subtest 'the answers for a name that many streams have had' => sub {
	my $read = q{SELECT data FROM stream_read('n')};

	$db->run(q{SELECT stream_append('n', 'first')});
	$old->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	cost($db, q{SELECT stream_delete('n'); SELECT stream_append('n', 'last')}, 100);
	is($old->text($read), 'first', 'an old snapshot keeps its stream');

	$other->run('BEGIN');
	cost($other, q{SELECT stream_delete('n'); SELECT stream_append('n', 'open')}, 20);
	$other->run(q{SELECT stream_delete('n')});
	is($other->text($read), '', 'a transaction sees its own delete');
	is($db->text($read), 'last', 'and others do not');
	$db->start(q{SELECT stream_append('n', 'more')});
	$db->wait_blocked;
	$other->run('ROLLBACK');
	is($db->finish->[0][0], 2, 'its rollback brings the stream back');

	$db->run(q{SELECT stream_delete('n')});
	wait_swept($db);
	cmp_ok(cost($db, q{SELECT stream_info('n')}, 1), '<', 60, 'a swept name is found free at once');
	$other->run(q{BEGIN; SELECT stream_append('n', 'new')});
	$db->start(q{SELECT stream_append('n', 'second')});
	$db->wait_blocked;
	$other->run('COMMIT');
	is($db->finish->[0][0], 2, 'two creators get one stream');

	$db->run(q{SELECT stream_delete('n')});

	# The lock holds the append between finding the name free and inserting its row.
	$other->run('BEGIN; LOCK stream_catalog IN SHARE MODE');
	$db->start(q{SELECT stream_append('n', 'late')});
	$db->wait_blocked;
	$other->run(
		q{INSERT INTO stream_catalog (id, name, created_at, touched_at, trimmed_seq, counted_seq, counted_entries)
		VALUES (1000000, 'n', now(), now(), 7, 7, 0);
		COMMIT});
	is($db->outcome->{state}, '23505', 'a name that SQL has taken meanwhile is not given out twice');
	is($db->value(q{SELECT stream_append('n', 'loaded')}), 8, 'a row that SQL inserted counts');
	$old->run('COMMIT');
};

done_testing();

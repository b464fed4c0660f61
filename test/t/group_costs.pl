# A claim reads as many pages as its own work needs, whatever lies beside it.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Groups;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => "autovacuum = off\n" . worker_slots(0));
my ($db, $other) = map { session($node) } 1 .. 2;
my $MANY = 3000;

# The first round may pay once for what is new.
sub pages_of_claim
{
	my $pages;

	for (1 .. 3)
	{
		$db->run(q{SELECT stream_append('o/one', 'x')});
		$pages = buffers($db, q{SELECT stream_ack(claim) FROM stream_claim('g', 1)});
	}
	return $pages;
}

# The indexes grow by a level meanwhile.
my $alone;
sub cheap_ok { return cmp_ok(pages_of_claim(), '<=', 2 * $alone, $_[0]); }

sub append_many
{
	my ($session, $prefix) = @_;
	return $session->run(qq{SELECT count(stream_append('o/$prefix' || n, 'x')) FROM generate_series(1, $MANY) n});
}

sub with_all
{
	my ($call) = @_;
	return $db->value("SELECT count($call) FROM stream_claim('g', 9999, '1 hour')");
}

$db->run(q{SELECT stream_create_group('g', 'o/')});
$db->run(q{SELECT stream_claim('g')});
$alone = pages_of_claim();

$other->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
append_many($db, 'idle');
$db->run(q{DO $$ BEGIN FOR i IN 1 .. 1500 LOOP
	PERFORM stream_ack(claim) FROM stream_claim('g', 2) GROUP BY claim; COMMIT; END LOOP; END $$});
cheap_ok('beside the dead rows that an old snapshot keeps');
$other->run('COMMIT');
$db->run('VACUUM');
cheap_ok('beside idle streams');
$db->run('SELECT * FROM stream_groups');
cmp_ok(buffers($db, 'SELECT * FROM stream_groups'), '<', 60, 'stream_groups too');

append_many($db, 'claimed');
is(with_all('*'), $MANY, 'a wide claim');
cheap_ok('beside claimed streams');
append_many($db, 'retrying');
with_all(q{stream_fail(claim, stream, seq, retry_in => '1 hour')});
cheap_ok('beside retrying streams');
append_many($db, 'parked');
with_all('stream_fail(claim, stream, seq, give_up => true)');
cheap_ok('beside parked streams');
cmp_ok(buffers($db, q{SELECT * FROM stream_lag('g', 'o/parked1')}), '<', 60, 'stream_lag for one of them');

# The first call of a session also reads the system catalogs, so another group takes that one.
$db->run(q{SELECT stream_create_group('first', 'q/'); SELECT * FROM stream_lag('first')});
$db->run(q{SELECT stream_drop_group('first'), stream_create_group('small', 'p/')});
cmp_ok(buffers($db, "SELECT * FROM $_"), '<', 60, "$_ beside that group")
  for q{stream_lag('small')}, q{stream_groups WHERE group_name = 'small'};

$other->run('BEGIN');
append_many($other, 'idle');
cheap_ok('beside an open transaction that wrote to many');
append_many($db, 'idle');
is(with_all('*'), 0, 'which holds them back');
cheap_ok('beside streams that are held back');
$other->run('ROLLBACK');

subtest 'a claim that is cancelled strands nothing' => sub {
	my $third = session($node);

	# It stops at the last stream's payload, having taken the others.
	$db->run(q{SELECT stream_append('o/toasted', string_agg(md5(n::text), '')) FROM generate_series(1, 500) n});
	my $toast = $db->value(q{SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 'stream_entries'::regclass});
	$third->run("BEGIN; REINDEX TABLE $toast");
	$other->start(q{SELECT count(*) FROM stream_claim('g', 9999)});
	$other->wait_blocked;
	is(with_all('*'), 0, 'others pass what it has');
	$db->run('SELECT pg_cancel_backend($1)', $other->pid);
	is($other->outcome->{state}, '57014', 'cancelled');
	$third->run('ROLLBACK');
	is(with_all('*'), $MANY + 1, 'and then get it');
};

done_testing();

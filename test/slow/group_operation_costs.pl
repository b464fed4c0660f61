# Pages of status, retries, resets, redrives and erasing read as many buffers as their
# own work needs, whatever lies beside it.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Groups;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => "autovacuum = off\n" . worker_slots(0));
my ($db, $other) = map { session($node) } 1 .. 2;

$db->run(q{SELECT stream_create_group('g', 'o/')});

sub fill
{
	my ($session, $name, $count) = @_;

	return $session->run(
		"SELECT count(*) FROM stream_append_many(ARRAY(SELECT $name FROM generate_series(1, $count) n), array_fill('x'::text, '{$count}'))");
}

subtest 'a page of stream_group_status, and a retry' => sub {
	my @queries = map { "SELECT * FROM $_" } q{stream_group_status('g', max_streams => 20)}, q{stream_retry_group('g')},
	  map { "stream_group_status('g', '$_', 20)" } qw(ready working retrying parked);
	my $pages = sub { buffers($db, $_[0]); return buffers($db, $_[0]); };

	fill($db, q{'o/few' || n}, 30);
	take($db, 'g', q{5, '1 h'});
	my @alone = map { $pages->($_) } @queries;
	fill($db, q{'o/many' || n}, 3000);
	cmp_ok($pages->($queries[$_]), '<=', 2 * $alone[$_], "beside a backlog: $queries[$_]") for 0 .. $#queries;
};

subtest 'a page that few streams match' => sub {
	my $blocked = q{SELECT stream FROM stream_group_status('g', 'blocked')};
	my $own     = q{SELECT stream FROM stream_group_status('g', max_streams => 3)};
	my $FETCHED = q{SELECT sum(pg_stat_get_xact_tuples_fetched(oid)) FROM pg_class WHERE relname ~ '^stream_'};
	my $rows    = sub {
		$db->run('BEGIN');
		my $before = $db->value($FETCHED);
		$db->run($_[0]);
		my $count = $db->value($FETCHED) - $before;
		$db->run('COMMIT');
		return $count;
	};

	cmp_ok($rows->($blocked), '<', 500, 'none is blocked');
	fill($db, q{'o/late' || n}, 5);
	$db->run(q{SELECT stream_create('o/held'), stream_create('elsewhere')});
	$other->run(q{BEGIN; SELECT stream_append(name, 'open') FROM unnest('{o/held, o/late2, elsewhere}'::text[]) name});
	$db->run(q{SELECT stream_append('o/held', 'x'), stream_append('elsewhere', 'x')});
	is($db->text($blocked), 'o/held', 'one is blocked');
	cmp_ok($rows->($blocked), '<', 500, 'and is found by its writer');
	fill($other, q{'o/broad' || n}, 1100);
	is($db->text($blocked), 'o/held', 'also if that is too wide to list its streams');

	$db->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$other->run('COMMIT');
	is($db->text($blocked), 'o/held', 'or has ended since the snapshot');
	$db->run('COMMIT');

	$db->run('CREATE ROLE tenant');
	$db->run(q{SELECT stream_grant('tenant', 'read', 'elsewhere')});
	$db->run('SET ROLE tenant');
	is($db->text($own), '', 'a grant outside the group shows nothing');
	cmp_ok($rows->($own), '<', 500, 'at once');
	$db->run('RESET ROLE');
	$db->run(q{SELECT stream_grant('tenant', 'consume', 'o/late'), stream_grant('tenant', 'read', 'o/few30')});
	$db->run('SET ROLE tenant');
	is($db->text($own), "o/few30\no/late1\no/late2", 'narrow grants show the longest waiting');
	cmp_ok($rows->($own), '<', 500, 'without a walk of the backlog');
	$db->run('RESET ROLE');
	$db->run(q{SELECT stream_create_group('new', 'o/'), stream_grant('tenant', 'read', 'o/many999')});
	$db->run('SET ROLE tenant');
	my $unqueued = q{SELECT stream FROM stream_group_status('new')};
	is($db->text("SELECT count(*) FROM ($unqueued) s"), 7, 'also before the backfill has reached them');
	cmp_ok($rows->($unqueued), '<', 500, 'and without a walk of what it has left');
	$db->run('RESET ROLE');
	$db->run(q{SELECT stream_drop_group('new')});
};

subtest 'a reset' => sub {
	my $reset = q{SELECT stream_reset_group('g', clock_timestamp())};
	my $pages = buffers($db, $reset);

	fill($db, q{'o/more' || n}, 6000);
	cmp_ok(buffers($db, $reset), '<=', 1.5 * $pages, 'costs no more with three times the streams');

	my $moment = $db->value('SELECT clock_timestamp()');
	$db->run(q{SELECT stream_append('o/more999', 'x')});
	$db->run(q{SELECT stream_reset_group('g', $1)}, $moment);
	cmp_ok(buffers($db, q{SELECT * FROM stream_claim('g', 1)}), '<', 100, 'and a recent entry is claimed without a walk to its stream');

	$other->run('BEGIN');
	fill($other, q{'o/many' || n * 2}, 1500);
	fill($db,    q{'o/more' || n},     6000);
	$db->run($reset);
	$other->run('COMMIT');
	is($db->text(q{SELECT left(stream, 6), seq, count(*) FROM stream_claim('g', 99999) GROUP BY 1, 2}),
		'o/many|2|1500', 'skips exactly what is not open, beside a wide transaction');
};

subtest 'a reset beside open entries among very many streams' => sub {
	my $reset = q{SELECT stream_reset_group('g', clock_timestamp())};

	$other->run('BEGIN');
	fill($other, q{'o/wide' || n}, 21000);
	is($db->sqlstate($reset), '55P03', 'is refused if it cannot find them all');
	$other->run('COMMIT');
	$db->run($reset);
	is($db->value(q{SELECT lag FROM stream_groups}), 0, 'and is exact once they have committed');

	$other->run('BEGIN');
	fill($other, q{'o/wide' || n * 21}, 1000);
	fill($db,    q{'o/more' || n},      10);
	$db->run($reset);
	$other->run('COMMIT');
	is($db->value(q{SELECT lag FROM stream_groups}) . "@{ $db->notices }", 1000, 'finds those of a batch exactly, however far apart');
};

subtest 'many redrives' => sub {
	my $work = q{SELECT stream_ack(claim) FROM stream_claim('r')};

	$db->run(q{SELECT stream_create_group('r', 'r/', max_attempts => 1, dead_letters => 'dead')});
	fill($db, q{'r/deep'}, 1000);
	fill($db, q{'r/' || n}, 1000);
	$db->run(
		q{DO $$ BEGIN LOOP
			PERFORM stream_fail(claim, stream, seq) FROM stream_claim('r', 1);
			EXIT WHEN NOT FOUND;
		END LOOP; END $$});
	$other->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	is($db->value(q{SELECT stream_redrive('r')}), 2000, 'are made at once');

	my $held = $db->value(q{SELECT claim FROM stream_claim('r', lease => '1 h')});
	buffers($db, $work) for 1 .. 2;
	my $first = buffers($db, $work);
	my $drain = sub { $db->run("DO \$\$ BEGIN FOR i IN 1 .. $_[0] LOOP PERFORM FROM ($work) w; COMMIT; END LOOP; END \$\$"); };

	$db->run('SET synchronous_commit = off');
	$drain->(997);
	cmp_ok(buffers($db, $work), '<=', $first, 'a claim does not walk those of a stream that is held');
	$db->run('SELECT stream_ack($1)', $held);
	is($db->value(q{SELECT lag FROM stream_groups WHERE group_name = 'r'}), 999, 'which are left');
	$drain->(997);
	cmp_ok(buffers($db, $work), '<=', 2 * $first, 'nor those that are done, beside an old snapshot');
	$other->run('COMMIT');
};

subtest 'deleting and erasing many streams in one transaction' => sub {
	my %per_stream;

	for my $count (200, 1600)
	{
		my $fail = sub {
			$db->run(
				"DO \$\$ BEGIN LOOP
					PERFORM stream_fail(claim, stream, seq, 'secret') FROM stream_claim('$_[0]', 1);
					EXIT WHEN NOT FOUND;
				END LOOP; END \$\$");
		};

		# Each stream has a dead letter, at which another group has failed, to try again later.
		$db->run(
			"SELECT stream_create_group('e$count', 'e$count/', max_attempts => 1, dead_letters => 'dead$count'),
				stream_create_group('d$count', 'dead$count')");
		fill($db, "'e$count/' || n", $count);
		$fail->("e$count");
		$db->run(
			"SELECT stream_fail(claim, stream, seq, 'secret', retry_in => '1 day') FROM stream_claim('d$count', 1);
			INSERT INTO stream_group_failures
			SELECT stream_id, group_id, n, attempts, due_at, given_up, buried, error
			FROM stream_group_failures, generate_series(2, $count) n WHERE stream_id = (SELECT stream_id FROM stream_info('dead$count'))");

		$per_stream{$count} =
		  buffers($db, "SELECT stream_delete('e$count/' || n), stream_erase('e$count/' || n) FROM generate_series(1, $count) n") / $count;
		is($db->value(q{SELECT count(*) FROM stream_entries WHERE data ~ 'secret'}), 0, "$count letters are erased");
		is($db->value(q{SELECT count(*) FROM stream_group_failures WHERE error = 'secret'}), 0, 'and so are the errors');
	}
	cmp_ok($per_stream{1600}, '<', 1.25 * $per_stream{200}, 'at the same cost for each');
};

done_testing();

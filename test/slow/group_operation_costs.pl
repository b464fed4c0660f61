# Pages of status, retries, resets and redrives read as many buffers as their own
# work needs, whatever lies beside it.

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

done_testing();

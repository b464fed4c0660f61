# Calls on groups whose cost once followed something other than their own work.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Groups;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => "autovacuum = off\n" . worker_slots(0));
my ($db, $other) = map { session($node) } 1 .. 2;
my $MANY = 5000;

sub fill
{
	my ($prefix, $count) = @_;
	return $db->run(qq{SELECT count(*) FROM stream_append_many(
		ARRAY(SELECT '$prefix' || n FROM generate_series(1, $count) n), array_fill('x'::text, ARRAY[$count]))});
}

$db->run(q{SELECT stream_create_group('wide', 'wide/')});
fill('wide/', $MANY);
$db->run('SELECT * FROM stream_groups');
cmp_ok(buffers($db, 'SELECT group_name, prefix, max_attempts, dead_letters FROM stream_groups'),
	'<', 10, 'the settings in stream_groups, beside a backlog');

$db->run(qq{CREATE TEMP TABLE held AS SELECT * FROM stream_claim('wide', $MANY, '1 hour')});
cmp_ok(buffers($db, 'SELECT stream_extend(claim, $$1 hour$$) FROM (SELECT * FROM held LIMIT 100) h') / 100,
	'<', 20, 'extending a wide claim');
cmp_ok(buffers($db, 'SELECT stream_ack(claim, stream) FROM held') / $MANY, '<', 30, 'acknowledging it stream by stream');
is(states($db, 'wide'), '', 'which finishes every stream');
is($db->sqlstate(q{SELECT stream_ack(claim, 'wide/0') FROM held}), '22023', 'a name that it never had is still refused');

subtest 'claims in a transaction that outlasts their leases' => sub {
	$db->run(q{SELECT stream_create_group('long', 'long/')});
	fill('long/', 1000);
	$db->run(q{BEGIN; DO $$ BEGIN FOR i IN 1 .. 600 LOOP PERFORM stream_claim('long', 1, '1 microsecond'); END LOOP; END $$});
	cmp_ok(buffers($db, q{SELECT * FROM stream_claim('long', 1, '1 microsecond')}), '<', 100, 'the next one');
	$db->run(q{SAVEPOINT s; SELECT stream_claim('long', 1); ROLLBACK TO s});
	cmp_ok(buffers($db, q{SELECT * FROM stream_claim('long', 1, '1 microsecond')}), '<', 100, 'the one after a savepoint was rolled back');
	is($db->value(q{SELECT stream_ack(claim) FROM stream_claim('long', 1000) GROUP BY claim}), 398, 'none is left out');
	$db->run('COMMIT');
	is($other->text(q{SELECT stream, suspect FROM stream_claim('long')}), 'long/1|t', 'and they expire once it has committed');
};

subtest 'acknowledging behind a batch that was rolled back' => sub {
	my $buffers;

	$db->run(q{SELECT stream_create_group('undone', 'undone'), stream_append('undone', 'x')});
	$db->run(q{BEGIN; SELECT stream_append_batch('undone', array_fill('x'::text, '{50000}')); ROLLBACK});
	for (1 .. 2)
	{
		my $claim = $db->value(q{SELECT claim FROM stream_claim('undone')});

		$buffers = buffers($db, "SELECT stream_ack('$claim')");
		$db->run(q{SELECT stream_append('undone', 'x')});
	}
	cmp_ok($buffers, '<', 40, 'pays once at most');
};

subtest 'empty claims of a new group over many finished streams' => sub {
	for my $open (q{stream_create_group('open', 'open/')}, q{stream_claim('new')})
	{
		$db->run(q{SELECT stream_drop_group('new'), stream_create_group('new', 'wide/', from_start => false)});
		$other->run("BEGIN; SELECT $open");
		take($db, 'new');
		cmp_ok(buffers($db, q{SELECT * FROM stream_claim('new')}), '<', 30, "beside an open $open");
		$other->run('ROLLBACK');
	}
};

subtest 'claims beside delayed streams and open failures, after an entry was erased' => sub {
	my $fail = q{SELECT count(stream_fail(claim, stream, seq, retry_in => '%s')) FROM stream_claim('later', %d)};

	$db->run(q{SELECT stream_create_group('later', 'later/')});
	fill('later/', 1001);
	$db->run(sprintf $fail, '1 hour', 1000);
	$other->run('BEGIN; ' . sprintf $fail, '1 min', 1);
	$node->safe_psql('postgres', q{UPDATE stream_entries SET data = '' WHERE stream_id = 1});
	take($db, 'later');
	$other->run('COMMIT');
	cmp_ok(buffers($db, q{SELECT * FROM stream_claim('later')}), '<', 100, 'do not walk those streams');
};

subtest 'a claim and its acknowledgement' => sub {
	$db->run(q{SELECT stream_create_group('rows', 'rows'); SELECT stream_claim('rows')});
	$db->run(q{SELECT stream_claim('rows')});
	$other = session($node);
	$other->run(q{BEGIN; SELECT stream_append('rows', 'x'); SELECT stream_ack(claim) FROM stream_claim('rows')});
	is($other->text(q{SELECT sum(n_tup_ins + n_tup_upd + n_tup_del), count(*) FROM pg_stat_xact_user_tables
		WHERE relname LIKE 'stream_group%' AND n_tup_ins + n_tup_upd + n_tup_del > 0}), '6|3', 'write six rows in three tables');
	$other->run('COMMIT');
};

subtest 'sweeping dropped groups' => sub {
	my $read = q{SELECT idx_blks_hit + idx_blks_read + heap_blks_hit + heap_blks_read
		FROM pg_statio_user_tables WHERE relname = 'stream_group_positions'};
	my $settle = sub {
		$db->wait_for('SELECT count(*) = 0 FROM stream_group_enrolments');
		$db->wait_for('SELECT count(*) = 0 FROM stream_group_catalog WHERE name IS NULL');
		wait_no_worker($db, 'retention');
		return $db->value($read);
	};

	$node->append_conf('postgresql.conf', $FAST_RETENTION . worker_slots(2));
	$node->restart;
	$db = session($node);
	my $before = $settle->();
	$db->run(q{SELECT stream_create_group('empty' || n, 'none/'), stream_drop_group('empty' || n) FROM generate_series(1, 300) n});
	cmp_ok(($settle->() - $before) / 300, '<', 8, "reads none of another group's positions");

	$db->run(q{SELECT stream_fail(claim, stream, seq) FROM stream_claim('long')});
	$db->run('SELECT stream_drop_group(group_name) FROM stream_groups');
	$db->wait_for('SELECT count(*) = 0 FROM stream_group_catalog');
	is($db->value("SELECT count(*) FROM stream_group_$_"), 0, "and leaves no $_") for qw(positions failures claims leases markers);
};

done_testing();

# Claims of many streams with neighbouring ids, which are looked up in the same index leaves.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');
my ($db, $other, $third) = map { session($node) } 1 .. 3;

sub append_to_all
{
	my ($prefix, $streams) = @_;
	return $db->run("SELECT count(stream_append('$prefix' || n, 'x')) FROM generate_series(101, 100 + $streams) n");
}

sub claim   { return $db->value('SELECT DISTINCT claim FROM stream_claim($1, 9999)', @_); }
sub claimed { return $db->text(q{SELECT stream || ':' || seq FROM stream_claim($1, 9999) ORDER BY 1}, @_); }

subtest 'each stream ends up as it would alone' => sub {
	$db->run(q{SELECT stream_create_group('a', 'a/'), stream_create_group('twin', 'a/')});
	append_to_all('a/', 40);

	# More than a leaf holds, so this stream takes an index scan.
	$db->run(q{SELECT stream_append_batch('a/130', array_fill('x'::text, '{500}'))});
	my $claim = claim('a');
	claim('twin');
	$db->run(
		qq{SELECT stream_append('a/103', 'more'), stream_append('a/130', 'more'), stream_append('a/135', 'more'),
			stream_ack('$claim', 'a/105'), stream_fail('$claim', 'a/106', 1, retry_in => '0'), stream_delete('a/107'),
			stream_append('a/108', 'missed'), stream_trim('a/108', 3)});
	$other->run(q{BEGIN; SELECT stream_append('a/109', 'open')});

	is($db->value('SELECT stream_ack($1)', $claim), 538, 'the acknowledgement counts what was left');
	$other->run('COMMIT');
	is(claimed('a'), join("\n", qw(a/103:2 a/106:1 a/109:2 a/130:502 a/135:2)), 'those with work come again');
	is($db->value(q{SELECT missed FROM stream_groups WHERE group_name = 'a'}), 1, 'a trimmed entry is missed');
	is(claimed('twin'), '', 'another group keeps its claim');
};

subtest 'an append during the acknowledgement' => sub {
	$db->run(q{SELECT stream_create_group('b', 'b/')});
	append_to_all('b/', 20);
	my $claim = claim('b');

	$third->run(
		q{BEGIN; SELECT FROM stream_group_positions
		WHERE stream_id = (SELECT stream_id FROM stream_info('b/110')) FOR UPDATE});
	$other->start("SELECT stream_ack('$claim')");
	$other->wait_blocked;
	$db->run(q{SELECT stream_append('b/105', 'x'), stream_append('b/115', 'x')});
	$third->run('COMMIT');
	$other->finish;
	is(claimed('b'), "b/105:2\nb/115:2", 'is not stranded');
};

subtest 'it saves descents' => sub {
	$db->run(q{SELECT stream_create_group('c', 'c/')});
	append_to_all('c/', 200);
	my $claim = claim('c');
	my $PAGES = q{SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relkind = 'i' AND relname ~ '^stream_'};

	$db->run('BEGIN');
	my $before = $db->value($PAGES);
	is($db->value('SELECT stream_ack($1)', $claim), 200, 'acknowledged');
	cmp_ok($db->value($PAGES) - $before, '<', 50, 'with a few index pages');
	$db->run('COMMIT');
};

subtest 'streams in any order, across leaves that are split and deleted' => sub {
	$db->run(q{SELECT stream_create_group('e', 'e/')});
	$db->run(
		q{SELECT count(stream_append_batch('e/' || n, array_fill('x'::text, ARRAY[1 + n % 11]))) FROM generate_series(1, 1500) n;
		SELECT count(stream_trim('e/' || n, 99)) FROM generate_series(400, 800) n});
	$db->run('VACUUM stream_entries');
	my $stored = q{SELECT name || ':' || seq FROM stream_catalog JOIN stream_entries ON id = stream_id WHERE name ^@ 'e/'};

	my $expected = $db->text("$stored ORDER BY 1");
	is($db->text(q{SELECT stream || ':' || seq FROM stream_claim('e', 9999) ORDER BY 1}), $expected, 'by id');
	$db->run(q{SELECT stream_ack(claim) FROM stream_group_status('e', 'working', 9999) GROUP BY claim});

	for my $order ('n DESC', 'md5(n::text)')
	{
		$db->run(qq{SELECT stream_append('e/' || n, '$order') FROM (SELECT * FROM generate_series(1, 1500) n ORDER BY $order) s});
		my $claim = claim('e');
		is($db->value('SELECT stream_ack($1)', $claim), 1500, "by $order");
		is(claimed('e'), '', 'with nothing left');
	}
};

subtest 'under load, beside vacuum' => sub {
	$db->run(
		q{SELECT stream_create_group('d', 'd/');
		CREATE TABLE effects (n serial, stream text, seq bigint);
		CREATE PROCEDURE work() LANGUAGE plpgsql AS $$
		DECLARE
			taken effects[];
			id uuid;
		BEGIN
			SELECT array_agg((0, stream, seq)::effects), min(claim::text) INTO taken, id FROM stream_claim('d', 40);
			IF id IS NULL THEN RETURN; END IF;
			COMMIT;
			IF random() < 0.1 THEN PERFORM stream_release(id); RETURN; END IF;
			INSERT INTO effects (stream, seq) SELECT stream, seq FROM unnest(taken);
			PERFORM stream_ack(id);
		END $$});
	my $workers = start_load($node, script => 'CALL work()', clients => 3);
	my $vacuum  = start_load($node, script => 'VACUUM stream_group_markers, stream_group_positions', clients => 1);

	# Each writes twice to its own run of new streams, so the second can meet the first's claim.
	start_load(
		$node,
		transactions => 40,
		script       => q{\set run random(1, 1000000000)
			SELECT count(stream_append('d/' || :run || '/' || n, 'x')) FROM generate_series(1, 30) n;
			\sleep 1 ms
			SELECT count(stream_append('d/' || :run || '/' || n, 'y')) FROM generate_series(1, 30) n;})->finish;
	$db->wait_for(q{SELECT lag = 0 FROM stream_groups WHERE group_name = 'd'});
	$_->stop for $workers, $vacuum;

	is( $db->text('SELECT stream, seq FROM effects ORDER BY stream, n'),
		$db->text(q{SELECT e.stream, seq FROM stream_list('d/') l, stream_read(l.stream) e ORDER BY 1, 2}),
		'effects happen once, in order');
};

done_testing();

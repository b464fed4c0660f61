# stream_append_many and settings by prefix, beside other transactions.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION . 'deadlock_timeout = 50ms');
my ($db, $holder, $other) = map { session($node) } 1 .. 3;

my $ANSWERS = q{SELECT string_agg(concat(stream, ':', seq, error), ' ') FROM stream_append_many};

subtest 'what another transaction holds' => sub {
	$db->run(q{SELECT stream_append(s, 'x') FROM unnest('{closing,deleting,keyed,busy}'::text[]) s});
	$holder->run(
		q{BEGIN; SELECT stream_append('new', 'x'), stream_close('closing'), stream_delete('deleting'),
			stream_append('keyed', 'x', key => 'k'), stream_append('busy', 'x')});
	my $call = qq{$ANSWERS('{new,closing,deleting,keyed,keyed,keyed,busy,free}', '{x,x,x,y,x,x,x,x}',
		keys => '{NULL,NULL,NULL,y,k,NULL,NULL,NULL}', raise_errors => false};

	is( $db->value("$call, nowait => true)"),
		'new:55P03 closing:55P03 deleting:55P03 keyed:3 keyed:55P03 keyed:55P03 busy:3 free:1',
		'nowait refuses the elements that would wait, and no others');
	$other->run(q{BEGIN; SELECT stream_append('free', 'x')});
	is($db->sqlstate("$ANSWERS('{free}', '{x}', expected_seqs => '{2}', nowait => true)"),
		'55P03', 'or raises');
	$other->run('ROLLBACK');

	$db->start("$call)");
	$db->wait_blocked;
	$holder->run('COMMIT');
	is( $db->finish->[0][0],
		'new:2 closing:ST001 deleting:1 keyed:3 keyed:2 keyed:4 busy:4 free:2',
		'without it the call waits for the outcome');
};

subtest 'a wait in the middle of a stream' => sub {
	$db->run(q{SELECT stream_create('run')});
	$holder->run(q{BEGIN; SELECT stream_append('run', 'b', key => 'k')});
	$db->start("$ANSWERS('{run,run,run}', '{a,b,c}', keys => '{NULL,k,NULL}')");
	$db->wait_blocked;
	$other->run(q{SELECT stream_append('run', 'between')});
	$holder->run('ROLLBACK');
	is($db->finish->[0][0], 'run:3 run:4 run:5', 'leaves its numbers consecutive');
};

for my $level ('REPEATABLE READ', 'SERIALIZABLE')
{
	$holder->run("BEGIN ISOLATION LEVEL $level; SELECT 1");
	$db->run(q{SELECT stream_append($1, 'x', key => 'k'), stream_close($1 || ' closed')}, $level);
	is( $holder->text(
			q{SELECT seq, error FROM stream_append_many(ARRAY[$1, $1, $1 || ' closed'], '{x,y,z}',
				keys => '{k,l,m}', expected_seqs => '{0,1,NULL}', raise_errors => false)}, $level),
		"1|\n2|\n|ST001",
		"$level: elements are judged by what has committed since the snapshot");
	$holder->run('COMMIT');
}

subtest 'callers that create streams in opposite orders' => sub {
	$db->run('CREATE SEQUENCE rounds');
	my @scripts = map {
		qq{SELECT count(*) FROM (SELECT nextval('rounds') / 4 AS round) AS r, stream_append_many(
			ARRAY(SELECT 'race/' || round || '/' || i FROM generate_series(1, 200) i ORDER BY i $_),
			array_fill('x'::text, '{200}'))}
	} qw(ASC DESC);

	start_load($node, clients => 4, transactions => 15, script => \@scripts)->finish;
	is($db->value(q{SELECT sum(last_seq) FROM stream_list('race/')}),
		4 * 15 * 200, 'never deadlock, and all is written');
};

subtest 'every stream is announced' => sub {
	my $listener = listener($node, ['streams']);

	$listener->heard;
	$db->run("$ANSWERS('{b,a,closing,b}', '{x,x,x,x}', raise_errors => false)");
	is($listener->announced, 'a b', 'once, and a refused one is not');
};

subtest 'settings by prefix' => sub {
	my $ttl = q{SELECT ttl FROM stream_info($1)};

	$holder->run(q{BEGIN; SELECT stream_set_defaults('job/', '1 day')});
	$db->run(q{BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT stream_append('job/1', 'x')});
	$other->start(q{SELECT stream_set_defaults('job/', '2 days')});
	$other->wait_blocked;
	$holder->run('COMMIT');
	$other->finish;
	$db->run(q{SELECT stream_append('job/2', 'x'); COMMIT});
	is($db->value($ttl, 'job/1'), undef, 'count only once committed');
	is($db->value($ttl, 'job/2'), '2 days', 'then in open transactions too, and the later of two calls wins');

	$db->run(q{SELECT stream_set_defaults('stop/', ttl => '20 ms'), stream_set_defaults('cap/', max_entries => 1)});
	$db->run(q{SELECT stream_close('stop/unknown'), stream_append_many('{cap/1,cap/1}', '{a,b}')});
	wait_gone($db, 'stop/unknown');
	wait_first_seq($db, 'cap/1', 2);

	my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
	$db->run('CREATE DATABASE copy');
	$node->command_ok([ 'pg_dump', '--no-sync', '--format=custom', "--file=$dump", 'postgres' ], 'pg_dump');
	$node->command_ok([ 'pg_restore', '--exit-on-error', '--dbname=copy', $dump ], 'pg_restore');
	my $copy = session($node, dbname => 'copy');
	$copy->run(q{SELECT stream_append('job/3', 'x')});
	is($copy->value($ttl, 'job/3'), '2 days', 'they survive a dump');
};

done_testing();

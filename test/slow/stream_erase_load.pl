# stream_erase beside workers that keep copying the entries into failures, dead
# letters, letters of letters and redrives.  Afterwards neither a table nor a dump
# has a trace of what was erased, and after VACUUM FULL no file has.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use Test::More;

my $PEOPLE = 60;
my $node   = start_node('main', conf => "deadlock_timeout = 100ms\nautovacuum = off\nstreams.maintenance_interval = 50ms");
my $db     = session($node);

$db->run(
	q{SELECT stream_create_group('first', 'person/', max_attempts => 2, dead_letters => 'dead/first'),
		stream_create_group('second', 'dead/', max_attempts => 2, dead_letters => 'hopeless'),
		stream_create_group('parks', 'person/', max_attempts => 2);

	-- The error quotes what the worker has just read.
	CREATE PROCEDURE fail_one(g text) LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM stream_fail(claim, stream, seq, 'cannot take ' || data, '0'), stream_release(claim) FROM stream_claim(g, 1);
		PERFORM pg_sleep(random() * 0.005);
	EXCEPTION WHEN SQLSTATE 'ST006' THEN
	END $$});

# Names the table of each row that matches.
my $TRACES = join ' UNION ALL ',
  map { "SELECT '$_' FROM $_ t WHERE t::text ~ \$1" } @{ $db->column(q{SELECT tablename FROM pg_tables WHERE schemaname = 'public'}) };

my $workers = start_load($node, clients => 5, script => [ map { "CALL fail_one('$_')" } qw(first first second parks) ]);
my $operators = start_load(
	$node,
	clients => 1,
	script  => [ map { "BEGIN; SELECT $_; SELECT pg_sleep(0.005); COMMIT" } q{stream_redrive('first')}, q{stream_retry_group('parks')} ]);

my (@traces, $copies);
for my $person (1 .. $PEOPLE)
{
	my $secret = "secret-$person-";

	$db->run(q{SELECT stream_create($1, metadata => to_jsonb($2::text)), stream_append_batch($1, ARRAY[$2, $2])}, "person/$person", $secret);
	$db->run(q{SELECT stream_schedule($1, $2::text, now() + '1 day')}, "person/$person", $secret);
	$db->wait_for(q{SELECT EXISTS (SELECT FROM stream_group_letters WHERE stream = $1)}, "person/$person");
	$db->run('SELECT pg_sleep(random() * 0.03)');
	$copies += @{ $db->column($TRACES, $secret) } - 4;

	wait_until('an erasure that no deadlock ends', sub { $db->sqlstate('SELECT stream_erase($1)', "person/$person") eq '00000' });
	push @traces, map { "$secret in $_" } @{ $db->column($TRACES, $secret) };

	# This keeps the empty entries from going round for ever.
	$db->run(q{SELECT stream_reset_group('second', now()), stream_delete($1)}, "person/$person");
	$db->run(q{SELECT stream_trim('dead/first', stream_head('dead/first') + 1)});
}
ok($workers->is_running && $operators->is_running, 'the load ran throughout');
$_->stop for $workers, $operators;

cmp_ok($copies, '>=', $PEOPLE, 'there were copies to erase');
is_deeply(\@traces, [], 'no table has a trace once an erasure has committed');
is($db->text($TRACES, 'secret'), '', 'nor later');

$db->run(q{SELECT stream_append('kept', 'control-entry')});
my $dump = PostgreSQL::Test::Utils::tempdir . '/dump.sql';
$node->command_ok([ qw(pg_dump --no-sync -f), $dump, 'postgres' ], 'dumped');
like(slurp_file($dump), qr/control-entry/, 'the dump has what is kept');
unlike(slurp_file($dump), qr/secret/, 'and no trace of what was erased');

$db->run($_) for 'VACUUM FULL', 'CHECKPOINT';
my $folder = $node->data_dir . '/base/' . $db->value('SELECT oid FROM pg_database WHERE datname = current_database()');
my @files  = map { slurp_file($_) } glob "$folder/*";
ok(scalar(grep { /control-entry/ } @files), 'the files have what is kept');
is(scalar(grep { /secret-\d/ } @files), 0, 'and after VACUUM FULL no trace either');

done_testing();

# The writer's life: starting, taking turns, memory, and getting out of the way.

use strict;
use warnings;

use PostgreSQL::Test::Utils qw(slurp_dir);
use StreamsTest;
use StreamsTest::Autonomous;
use StreamsTest::Operations;
use Test::More;

my $APPEND = q{SELECT stream_append_autonomous('s', 'x')};

# No worker slot.  The call takes seconds, so it runs beside the rest.
my $crowded = start_node('crowded', conf => worker_slots(0));
my $hopeful = session($crowded);
$hopeful->start($APPEND);

my $node = start_node('main',
	conf => "dynamic_shared_memory_type = mmap\nautovacuum = off");
my $db = session($node);

is( $db->value(q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'streams writer'}),
	0, 'no writer runs before the first call');
is($db->value($APPEND), 1, 'that call starts one');

my $release = stall_notifier($node);
is($db->value($APPEND), 2, 'it commits while the NOTIFY lock is held');
$release->();

# Memory
sub segments
{
	return scalar grep { /^mmap/ } slurp_dir($node->data_dir . '/pg_dynshmem');
}

sub writer_memory
{
	my ($writer) = @_;
	my $position = log_position($node);

	$db->run('SELECT pg_log_backend_memory_contexts($1)', $writer);
	$node->wait_for_log(qr/Grand total/, $position);
	return (PostgreSQL::Test::Utils::slurp_file($node->logfile, $position) =~
		  /Grand total: .* (\d+) used/)[0];
}

# Entries, new streams, refusals and errors, with small and large payloads.
$db->run(
	q{CREATE INDEX picky ON stream_entries ((1 / (length(data) - 3)));
	CREATE PROCEDURE work(calls int) LANGUAGE plpgsql AS $$
	BEGIN
		FOR n IN 1 .. calls LOOP
			BEGIN
				PERFORM stream_append_autonomous('m' || n % 500,
					repeat('x', CASE n % 50 WHEN 0 THEN 5000 WHEN 1 THEN 3 ELSE 64 END),
					key => random()::text, expected_seq => CASE n % 50 WHEN 2 THEN 999999 END);
			EXCEPTION WHEN division_by_zero OR SQLSTATE 'ST002' THEN
			END;
		END LOOP;
	END $$});
my %work = (clients => 4, transactions => 1);
start_load($node, %work, script => 'CALL work(500)')->finish;
my $writer   = writer_pid($db);
my $before   = writer_memory($writer);
my $segments = segments();
start_load($node, %work, script => 'CALL work(4000)')->finish;
cmp_ok(writer_memory($writer) - $before,
	'<', 16_000, 'the writer grows by less than a byte per call');
$db->run('DROP INDEX picky');

is( $db->value(
		q{SELECT stream_append_autonomous('large', string_agg(sha256(n::text::bytea), ''))
		FROM generate_series(1, 16 * 1024 * 1024 / 32) AS n}),
	1, 'a payload of 16 MB');
is( $db->value(
		q{SELECT (SELECT bytes FROM stream_read('large')) = string_agg(sha256(n::text::bytea), '')
		FROM generate_series(1, 16 * 1024 * 1024 / 32) AS n}),
	't', 'arrives whole');
is($db->sqlstate(q{SELECT stream_append_autonomous('large', repeat('x', 16 * 1024 * 1024 + 1))}),
	'54000', 'a byte more is refused');
$db->run(q{SET streams.max_entry_size = '17MB'});
is($db->value(q{SELECT stream_append_autonomous('large', repeat('x', 16 * 1024 * 1024 + 1))}),
	2, 'unless the caller\'s limit is higher');
cmp_ok(segments(), '<=', $segments, 'no shared memory is left behind');

# Commands that need a database to themselves
create_database($node, 'other');
for my $command ('CREATE DATABASE copied TEMPLATE other', 'DROP DATABASE other')
{
	session($node, dbname => 'other')->run($APPEND);
	is($db->sqlstate($command), '00000', "$command beside an idle writer");
}
my $load = start_load($node, dbname => 'copied', script => $APPEND);
wait_worker($db, 'writer', q{datname = 'copied'});
is($db->sqlstate('DROP DATABASE copied WITH (FORCE)'),
	'00000', 'DROP DATABASE beside a busy one');
$load->abandon;

$db->run('DROP EXTENSION streams; CREATE EXTENSION streams');
is($db->value($APPEND), 1, 'the writer follows a new extension');

# A smart shutdown lets a session finish its work.
$db->run(q{SELECT pg_terminate_backend($1, 60000)}, writer_pid($db));
my $position = log_position($node);
$node->command_ok([ 'pg_ctl', '-D', $node->data_dir, '-m', 'smart', '-W', 'stop' ],
	'a smart shutdown begins');
$node->wait_for_log(qr/smart shutdown request/, $position);
is($db->value($APPEND), 2, 'a writer still starts');
$node->stop('fast');

my $outcome = $hopeful->outcome;
is($outcome->{state}, '53400', 'without a worker slot, the call gives up');
like($outcome->{message}, qr/max_worker_processes/, 'and names the setting');
is(stream_exists($hopeful, 's'), 0, 'nothing was written');

# One slot for the writers and notifiers of two databases
$crowded->append_conf('postgresql.conf', worker_slots(1));
$crowded->restart;
create_database($crowded, 'other');
my $reader = listen_reader($crowded, 'heard');
my @loads  = map { start_load($crowded, dbname => $_, clients => 2, script => $APPEND) }
  qw(postgres other);
for my $name (qw(postgres other))
{
	is( session($crowded, dbname => $name)->value(q{SELECT stream_append_autonomous('heard', 'x')}),
		1, "with one slot, database $name has its turn");
}
is(scalar @{ $reader->until_entries(1) }, 1, 'so has the notifier');
unlike($_->abandon, qr/error|aborted/, 'giving way fails no call') for @loads;

done_testing();

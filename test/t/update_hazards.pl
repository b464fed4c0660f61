# ALTER EXTENSION UPDATE beside open transactions, under load, and in databases
# with privileges and schemas of their own.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Members;
use StreamsTest::Operations;
use StreamsTest::Sample;
use Test::More;

my $UPDATE = 'ALTER EXTENSION streams UPDATE';

my $node = new_node('main', conf => $FAST_RETENTION);
$node->start;
create_sample_roles($node);
create_database($node, 'new');
my $expected = members(session($node, dbname => 'new'));

my $db = session($node);
$db->run(q{CREATE EXTENSION streams VERSION '0.1.0'});
fill_sample($node, 'postgres');
create_dependents($db);

# A transaction that began with any call can write while the update waits.
my ($writer, $updater) = map { session($node) } 1 .. 2;
for my $first (
	q{stream_append('text', 'x')},
	q{stream_append('created', 'x', key => 'k')},
	q{stream_read('text')},
	q{stream_read('missing', stream_id => 1000)},
	q{stream_list()},
	q{stream_blockers('text')},
	q{stream_consumers},
	q{stream_consume('billing', 'orders')},
	q{stream_consume('billing', 'missing')},
	q{stream_seek('billing', 'orders', 1)},
	q{stream_drop_consumer('billing', 'orders')},
	q{stream_create('text')},
	q{stream_configure('text', ttl => '1 day')},
	q{stream_touch('text')},
	q{stream_trim('text', 2)},
	q{stream_delete('text')},
	q{stream_grant('auditor', 'read', 'x')},
	q{stream_revoke('auditor', 'read', 'te')},
	q{stream_notify('c', '')},
	q{stream_catalog, stream_grants, stream_checkpoints, stream_rechecks, stream_last_id}
  )
{
	$writer->run('BEGIN; SAVEPOINT first');
	$writer->run('ROLLBACK TO first')
	  if $writer->sqlstate("SELECT count(*) FROM $first") eq 'ST004';
	$updater->start("BEGIN; $UPDATE; ROLLBACK");
	wait_until(
		'the update to wait or end',
		sub {
			$updater->is_ready
			  || $db->value('SELECT cardinality(pg_blocking_pids($1))',
				$updater->pid);
		});
	my $state = $writer->sqlstate(
		q{SELECT stream_append('other', 'x'), stream_seek('c', 'capped', NULL),
			stream_configure('capped', max_entries => 9), stream_grant('auditor', 'read', 'y')}
	);
	$writer->run('ROLLBACK');
	is("$state " . $updater->outcome->{state},
		'00000 00000', "no deadlock after $first");
}

$updater->run("BEGIN; $UPDATE");
is(kept($db, 'holed'), '1 3', 'reads go on during the update');
is($db->value('SELECT count(*) > 0 FROM stream_consumers, stream_list()'),
	't', 'and so do the listings');
$writer->start(q{SELECT stream_append('text', 'x')});
$writer->wait_blocked;
$updater->run('ROLLBACK');
is($writer->finish->[0][0], 5, 'writes wait for it');

# Every kind of call at once.  pgbench stops at any error, and deadlocks are logged.
{
	my $position = log_position($node);
	my $traffic  = start_traffic($node);
	my $load     = start_load(
		$node,
		rate   => 400,
		script => [
			q{INSERT INTO captured VALUES (:client_id)},
			q{BEGIN; SELECT count(*) FROM stream_read('changes', NULL, 5);
			SELECT stream_append('after read', 'x'); COMMIT},
			q{BEGIN; SELECT count(*) FROM stream_consume('c', 'changes');
			SELECT stream_append('after consume', 'x'); COMMIT},
			q{BEGIN; SELECT stream_grant('auditor', 'read', 'own/' || :client_id);
			SELECT stream_create('own/' || :client_id, max_entries => 2);
			SELECT stream_append_batch('own/' || :client_id, '{a,b,c}');
			SELECT stream_revoke('auditor', 'read', 'own/' || :client_id); COMMIT},
			q{SELECT stream_trim('own/' || :client_id, 2), stream_delete('own/' || :client_id)},
			q{SELECT count(*) FROM stream_read('silent', wait => '20 ms')}
		]);

	for my $ending (('ROLLBACK') x 5, 'COMMIT')
	{
		$updater->run("BEGIN; $UPDATE; $ending");
		$traffic->advance(10);
	}
	$traffic->advance;
	ok($load->is_running, 'the load ran throughout');
	$load->stop;
	$traffic->finish_ok('an update under load loses no entry or wake-up');
	is_deeply([ grep { /ERROR|PANIC/ } @{ complaints($node, $position) } ],
		[], 'and fails no call or worker');
	is( $db->value(
			q{SELECT count(*) FROM stream_read('changes', NULL, 1000000)}),
		$db->value('SELECT count(*) FROM captured'),
		'every row was captured once');
	is_deeply(members($db), $expected, 'the objects are all there');
}

# updated(name, SQL...) runs the SQL at 0.1.0, and returns a session.
sub updated
{
	my ($name, @steps) = @_;

	$db->run("CREATE DATABASE $name");
	my $session = session($node, dbname => $name);
	$session->run($_)
	  for q{CREATE EXTENSION streams VERSION '0.1.0'}, @steps, $UPDATE;
	return $session;
}

my @default_privileges = map { "ALTER DEFAULT PRIVILEGES $_" } (
	'GRANT ALL ON TABLES TO auditor WITH GRANT OPTION',
	'IN SCHEMA public GRANT ALL ON TABLES TO PUBLIC',
	'GRANT ALL ON SEQUENCES TO "Odd ""Name"',
	'REVOKE ALL ON FUNCTIONS FROM PUBLIC',
	'REVOKE ALL ON TYPES FROM PUBLIC');

is_deeply(members(updated('defaults', @default_privileges)),
	$expected, 'default privileges neither open tables nor close functions');

is_deeply(
	members(
		updated(
			'moved',
			'CREATE SCHEMA "Own Schema"',
			'ALTER EXTENSION streams SET SCHEMA "Own Schema"',
			q{SET search_path = ''})),
	$expected,
	'in a schema of its own');

my %is_expected = map { $_ => 1 } @$expected;
my %is_there    = map { $_ => 1 } @{
	members(
		updated(
			'granted',
			'GRANT SELECT ON stream_entries TO auditor',
			'REVOKE EXECUTE ON FUNCTION stream_capture FROM PUBLIC'))
};
is_deeply(
	[
		[ grep { !$is_expected{$_} } sort keys %is_there ],
		[ grep { !$is_there{$_} } @$expected ]
	],
	[
		['privilege|table stream_entries|auditor|SELECT|f'],
		['privilege|function stream_capture()|-|EXECUTE|f']
	],
	q{an administrator's grants and revokes stay});

done_testing();

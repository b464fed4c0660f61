# Commands that need a database to themselves are not blocked by its workers.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main',
	conf => $FAST_RETENTION . 'allow_in_place_tablespaces = on');
my $admin = session($node);

$admin->run('CREATE ROLE keeper LOGIN CREATEDB');
$admin->run(q{CREATE TABLESPACE elsewhere LOCATION ''});
$admin->run('GRANT CREATE ON TABLESPACE elsewhere TO keeper');
my $keeper  = session($node, user => 'keeper');
my $traffic = start_traffic($node);

# Leaves a database whose only connections are workers that will not leave in
# time by themselves: the notifier has wake-ups pending and sleeps through a long
# tick, and retention has a backlog.
sub with_busy_workers
{
	my ($dbname, $command) = @_;
	my $db = session($node, dbname => $dbname);

	$admin->run("ALTER DATABASE $dbname SET streams.tick = '10s'");
	my $reader = listen_reader($node, 'first of tick', dbname => $dbname);
	$db->run(q{SELECT stream_append('first of tick', 'a')});
	$reader->until_entries(@{ $reader->entries } + 1);
	undef $reader;
	$admin->run("ALTER DATABASE $dbname RESET streams.tick");

	$db->run(
		q{SELECT stream_append('events', 'a'), stream_create('capped', max_entries => 1),
			stream_append_batch('capped', array_fill('x'::text, ARRAY[20000]))});
	$db->disconnect;

	# The owner may not terminate our own sessions, so they must be gone.
	$admin->wait_for(
		q{SELECT count(*) = 0 FROM pg_stat_activity
		WHERE datname = $1 AND backend_type = 'client backend'}, $dbname);

	my $outcome = $keeper->attempt($command);
	return is($outcome->{message}, undef, $command);
}

# Retention finishes its backlog without being asked by a write.
sub served_ok
{
	my ($dbname, $entries, $name) = @_;
	my $db = session($node, dbname => $dbname);

	$db->wait_for(q{SELECT first_seq = last_seq FROM stream_info('capped')});
	$db->wait_for(
		'SELECT pending = 0 FROM stream_status WHERE database = current_database()'
	);

	my $reader = listen_reader($node, 'events', dbname => $dbname);
	$db->run(q{SELECT stream_append('events', 'b')});
	return is($reader->until_entries($entries)->[-1][0], $entries, $name);
}

create_database($node, 'first', 'OWNER keeper');
with_busy_workers('first', 'ALTER DATABASE first RENAME TO second');
served_ok('second', 2, 'the renamed database is served');

with_busy_workers('second', 'ALTER DATABASE second SET TABLESPACE elsewhere');
served_ok('second', 4, 'the moved database is served');

with_busy_workers('second', 'CREATE DATABASE third TEMPLATE second');
served_ok('third',  6, 'the copy is served');
served_ok('second', 6, 'so is its template, with numbers of its own');

# A command that fails, or that the caller may not run, leaves them in service.
{
	$admin->run('CREATE ROLE stranger LOGIN');
	my $notifier = wait_worker($admin, 'notifier', "datname = 'postgres'");

	is( session($node, dbname => 'third', user => 'stranger')
		  ->sqlstate('DROP DATABASE postgres WITH (FORCE)'),
		'42501',
		'a stranger cannot drop a database');
	$traffic->advance;
	$traffic->wait_delivered;
	is(status($admin)->{worker_pid},
		$notifier, 'nor stop its notifier by trying');

	is($keeper->sqlstate('ALTER DATABASE second RENAME TO third'),
		'42P04', 'a rename fails');
	served_ok('second', 7, 'and the database is still served');
}

# A notifier that waits for a lock does not see a request to exit.
{
	my $release = hold_notify_lock($node);

	session($node, dbname => 'second')
	  ->run(q{SELECT stream_append('events', 'a')});
	wait_worker($admin, 'notifier',
		q{datname = 'second' AND wait_event = 'object'});
	$keeper->run('SET synchronous_commit = local');
	is($keeper->sqlstate('ALTER DATABASE second RENAME TO fourth'),
		'00000', 'a notifier that is stuck does not block a command either');
	$release->();
	served_ok('fourth', 9, 'and is replaced');
}

with_busy_workers('fourth', 'DROP DATABASE fourth');
with_busy_workers('third',  'DROP DATABASE third WITH (FORCE)');
$admin->wait_for('SELECT count(*) = 1 FROM stream_status');
is($admin->text('SELECT database FROM stream_status'),
	'postgres', 'dropped databases are forgotten');

my $position = log_position($node);
retention_pass($admin, '100 ms');
$traffic->finish_ok('another database is not disturbed');
is_deeply(complaints($node, $position), [], 'no worker looks for them');

done_testing();

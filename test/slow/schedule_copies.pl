# Scheduled entries in a restore and on a subscriber, which must not append them too soon, or twice.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use StreamsTest::Operations;
use StreamsTest::Scheduling;
use Test::More;

# Without a worker slot, the entries stay due in the source.
my $source = start_node('source', init => { allows_streaming => 'logical' }, conf => $FAST_RETENTION . worker_slots(0));
my $target = start_node('target', conf => $FAST_RETENTION);
my ($db, $admin) = map { session($_) } $source, $target;
my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';

$db->run(
	q{SELECT stream_append('s', 'first');
	SELECT stream_schedule('s', data, now()) FROM unnest('{a,b,c}'::text[]) AS data;
	SELECT stream_schedule('s', 'later', now() + '1 day', 'k');
	SELECT stream_create('kept', ttl => '1 ms'), stream_schedule('kept', '', now() + '1 day')});
command_ok([ 'pg_dump', '--format=custom', "--file=$dump", $source->connstr('postgres') ], 'a dump');

# Retention and the writer have had their turn in other databases, which takes them past this one.
sub let_workers_run
{
	retention_pass($admin, '200 ms');
	writer_pass($admin);
	return;
}

sub goes_on_ok
{
	my ($copy, $name) = @_;

	return subtest $name => sub {
		let_workers_run();
		is(payloads($copy, 's'), 'first', 'nothing is appended before the first write');
		$copy->run(q{SELECT stream_schedule('s', 'd', now())});
		wait_payloads($copy, 's', 'first a b c d');
		retention_pass($copy);
		ok(stream_exists($copy, 'kept'), 'then the entries come in order, and a ttl still waits');
		is($copy->value(q{SELECT stream_unschedule('s', 'k')}), 't', 'a key is kept');
	};
}

sub restore
{
	my ($dbname, @options) = @_;

	system_or_bail('pg_restore', '--exit-on-error', '--dbname=' . $target->connstr($dbname), @options, $dump);
	return session($target, dbname => $dbname);
}

for my $option ('--jobs=1', '--jobs=4', '--single-transaction')
{
	my $dbname = $option =~ s/\W//gr;

	$admin->run("CREATE DATABASE $dbname");
	goes_on_ok(restore($dbname, $option), "pg_restore $option");
}

# The database has been in use, so shared memory believes that it knows the schedule.
for my $options ([], ['--disable-triggers'])
{
	my $copy = session($target, dbname => 'jobs1');

	$copy->run('TRUNCATE ' . $copy->value(q{SELECT string_agg(tablename, ', ') FROM pg_tables WHERE tablename ~ '^stream_'}));
	restore('jobs1', '--data-only', @$options);
	let_workers_run();
	is(payloads($copy, 's'), 'first', "a restore into emptied tables pauses: @$options");
	$copy->run(q{SELECT stream_append('other', '')});
	wait_payloads($copy, 's', 'first a b c');
	pass('until any write');
}

subtest 'table by table, the schedule first' => sub {
	create_database($target, 'piecemeal');
	my $copy = restore('piecemeal', '--data-only', '--table=stream_scheduled_entries');

	# This write opens the retention gate.
	$copy->run(q{SELECT stream_unschedule('s', 'k')});
	for my $table (qw(stream_catalog stream_entries))
	{
		let_workers_run();
		is($copy->value('SELECT count(*) FROM stream_scheduled_entries'), 5, "no row is dropped or appended before $table");
		restore('piecemeal', '--data-only', "--table=$table");
	}
	goes_on_ok($copy, 'afterwards');
};

$admin->run('CREATE DATABASE restored');
restore('restored')->disconnect;
$admin->run('CREATE DATABASE cloned TEMPLATE restored');
goes_on_ok(session($target, dbname => 'cloned'), 'a copy of a restored database');

subtest 'a subscriber' => sub {
	create_database($target, 'subscriber');
	my $copy = session($target, dbname => 'subscriber');

	$db->run('CREATE PUBLICATION everything FOR ALL TABLES');
	$copy->run('CREATE SUBSCRIPTION everything CONNECTION $$' . $source->connstr('postgres') . '$$ PUBLICATION everything');
	$copy->wait_for(q{SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel});

	# A local write opens the retention gate, and wakes the writer.
	$copy->run(q{SELECT stream_schedule('s', 'local', now(), 'local')});
	let_workers_run();
	is(payloads($copy, 's'), 'first', 'appends nothing itself');
	is($copy->value(q{SELECT stream_unschedule('s', 'local')}), 't', 'not even its own entries');

	$source->append_conf('postgresql.conf', worker_slots(3));
	$source->restart;
	$db = session($source);
	wait_payloads($copy, 's', 'first a b c');
	is($copy->text('SELECT stream FROM stream_scheduled ORDER BY 1'), "kept\ns", 'follows what the publisher appends');

	$db->run(q{SELECT stream_schedule('s', 'd', now() + '3 s', 'k')});
	$copy->wait_for(q{SELECT due_at < now() + '1 hour' FROM stream_scheduled WHERE key = 'k'});
	$copy->run('DROP SUBSCRIPTION everything');
	$copy->run(q{SELECT stream_append('other', '')});
	wait_payloads($copy, 's', 'first a b c d');
	pass('and takes over once it is written to');
};

done_testing();

# Retention leaves alone what an open transaction is using, and serves the rest.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my ($db, $writer, $locker) = map { session($node) } 1 .. 3;

# The last entry is committed and older than the ttl, but one below it is open.
for my $outcome (qw(COMMIT ROLLBACK))
{
	$db->run(q{SELECT stream_append('overtaken', 'a')});
	$writer->run(q{BEGIN; SELECT stream_append('overtaken', 'open')});
	$db->run(
		q{SELECT stream_append('overtaken', 'c'),
			stream_configure('overtaken', ttl => '1 ms')});
	retention_pass($db);
	is(kept($db, 'overtaken'),
		'1', "an open entry below the last keeps its stream until $outcome");
	$writer->run($outcome);
	wait_gone($db, 'overtaken');
}

# An append is stuck in TOAST, with its stream's short lock.
{
	my $toast = $db->value(
		q{SELECT indexrelid::regclass FROM pg_index JOIN pg_class ON reltoastrelid = indrelid
		WHERE pg_class.oid = 'stream_entries'::regclass});

	$db->run(q{SELECT stream_append('stuck', 'a')});
	$locker->run("BEGIN; REINDEX INDEX $toast");
	$writer->start(
		q{SELECT stream_append('stuck', string_agg(md5(i::text), ''))
		FROM generate_series(1, 1000) AS i});
	$writer->wait_blocked;
	is( $db->value(
			'SELECT count(*) FROM pg_locks WHERE pid = $1 AND objsubid = 21332 AND granted',
			$writer->pid),
		1,
		'the append holds the short lock');

	$db->run(q{SELECT stream_configure('stuck', ttl => '1 ms')});
	retention_pass($db);
	is(kept($db, 'stuck'), '1', 'its stream stays while others expire');

	$locker->run('COMMIT');
	is($writer->finish->[0][0], 2, 'the append ends');
	wait_gone($db, 'stuck');
}

is_deeply(complaints($node, 0), [], 'neither made retention fail');

# Nobody can connect to a database that is being renamed.
{
	create_database($node, 'old_name');
	session($node, dbname => 'old_name')
	  ->run(q{SELECT stream_create('due', ttl => '500 ms')});
	$locker->run('BEGIN; ALTER DATABASE old_name RENAME TO new_name');

	retention_pass($db, '500 ms');
	is(status($db)->{last_error},
		undef, 'other databases are served during an open rename');

	$locker->run('COMMIT');
	wait_gone(session($node, dbname => 'new_name'), 'due');
}

done_testing();

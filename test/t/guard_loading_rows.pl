# Tools that load or copy rows: restores into a used database, subscriptions,
# and pg_repack.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node(
	'main',
	init => { allows_streaming => 'logical' },
	conf => $FAST_RETENTION);
my $admin = session($node);
my $folder = PostgreSQL::Test::Utils::tempdir;

# Retention has had its turn in every database that was due before.
sub let_retention_run
{
	retention_pass($admin, '200 ms');
	return;
}

subtest 'TRUNCATE, then a restore of the data' => sub {
	create_database($node, 'app');
	my $db = session($node, dbname => 'app');
	my @restore = (qw(pg_restore --data-only --exit-on-error --dbname=app), "$folder/dump");
	my $truncate = 'TRUNCATE stream_catalog, stream_entries, stream_checkpoints, stream_rechecks';

	# "live" is due, and kept by its last entry alone.
	$db->run(q{SELECT stream_create('live', ttl => '1 hour'), stream_create('old', ttl => '1 hour')});
	$db->run(q{SELECT stream_append('live', 'a')});
	$db->run(
		q{BEGIN;
		ALTER TABLE stream_catalog DISABLE TRIGGER stream_guard_row;
		UPDATE stream_catalog SET touched_at = now() - '2 hours'::interval, due_at = now();
		ALTER TABLE stream_catalog ENABLE ALWAYS TRIGGER stream_guard_row;
		INSERT INTO stream_catalog SELECT 100, now(), now(), 0, 0, 0;
		DELETE FROM stream_catalog WHERE id = 100;
		COMMIT});
	$node->command_ok([ 'pg_dump', '--no-sync', '--format=custom', "--file=$folder/dump", 'app' ], 'pg_dump');
	$db->run(q{SELECT stream_append('later', 'a')});
	wait_gone($db, 'old');

	$db->run($truncate);
	$db->run(q{SELECT stream_create('meanwhile', ttl => '1 ms')});
	$node->command_ok([ @restore, '--table=stream_catalog' ], 'the catalog is restored');
	$db->run(q{SELECT stream_create('impatient', ttl => '1 ms')});
	let_retention_run();
	ok(stream_exists($db, 'live'), 'retention waits for the entries, even after a write');

	$node->command_ok([ @restore, '--table=stream_entries' ], 'the entries are restored');
	is($db->value(q{SELECT stream_append('live', 'b')}), 2, 'numbering goes on');
	wait_gone($db, $_) for qw(old impatient);
	is(kept($db, 'live'), '1 2', 'the restored streams are scheduled, and the live one is whole');

	$db->run($truncate);
	$node->command_ok([ @restore, '--disable-triggers' ], 'a restore with triggers disabled');
	is($db->text(q{SELECT stream_append('live', 'b'), stream_append('new', 'a')}),
		'2|1', 'numbering follows it');
	wait_gone($db, 'old');
};

subtest 'a subscriber that has been written to' => sub {
	create_database($node, $_) for qw(source copy);
	my ($source, $copy) = map { session($node, dbname => $_) } qw(source copy);
	my $caught_up = sub { $node->wait_for_catchup('copying') };

	$source->run('CREATE PUBLICATION everything FOR ALL TABLES');
	$source->run(q{SELECT pg_create_logical_replication_slot('copying', 'pgoutput')});
	for my $db ($source, $copy)
	{
		$db->run(q{SELECT stream_append('chat', 'x')}) for 1 .. 2;
	}
	$source->run(q{SELECT pg_replication_slot_advance('copying', pg_current_wal_lsn())});
	$copy->run('CREATE SUBSCRIPTION copying CONNECTION $$' . $node->connstr('source')
		  . '$$ PUBLICATION everything WITH (create_slot = false, copy_data = false)');

	# A hole at 3, which the unique index would let a stale cache fill.
	my $loser = session($node, dbname => 'source');
	$loser->run(q{BEGIN; SELECT stream_append('chat', 'rolled back')});
	$source->run(q{SELECT stream_append('chat', 'x'), stream_append('gone', 'x')});
	$loser->run('ROLLBACK');
	my $last_id = $source->value('SELECT last_value FROM stream_last_id');
	$source->run(q{SELECT stream_delete('gone')});
	wait_swept($source);

	# Due on the copy, while the publisher's own retention is held off.
	$source->run(
		q{SELECT stream_create('expiring', ttl => '1 ms');
		INSERT INTO stream_catalog SELECT -1, now(), now(), 0, 0, 0;
		DELETE FROM stream_catalog WHERE id = -1});
	$caught_up->();
	$copy->run(q{SELECT stream_configure('chat', metadata => '1')});
	let_retention_run();
	ok(stream_exists($copy, 'expiring'), 'retention keeps off a subscriber');

	$source->run(q{SELECT stream_delete('expiring')});
	wait_swept($source);
	$caught_up->();
	$copy->run(q{SELECT stream_configure('chat', max_entries => 3)});
	$copy->run('DROP SUBSCRIPTION copying');
	is($copy->value(q{SELECT stream_append('chat', 'x')}), 5, 'numbering goes on afterwards');
	$copy->run(q{SELECT stream_append('gone', 'x')});
	cmp_ok($copy->value(q{SELECT stream_id FROM stream_info('gone')}),
		'>', $last_id + 1, 'no id is used again');
	wait_first_seq($copy, 'chat', 2);
};

subtest 'streams that fall due on a former subscriber' => sub {
	create_database($node, $_) for qw(origin heir);
	my ($origin, $heir) = map { session($node, dbname => $_) } qw(origin heir);

	$origin->run('CREATE PUBLICATION everything FOR ALL TABLES');
	$_->run(q{SELECT stream_append('chat', 'x')}) for $origin, $heir;
	$origin->run(q{SELECT pg_create_logical_replication_slot('inheriting', 'pgoutput')});
	let_retention_run();
	$admin->run('ALTER DATABASE heir SET default_transaction_read_only = on');
	$heir->run('CREATE SUBSCRIPTION inheriting CONNECTION $$' . $node->connstr('origin')
		  . '$$ PUBLICATION everything WITH (create_slot = false, copy_data = false)');

	# The load holds off the publisher's own retention.
	$origin->run(
		q{SELECT stream_create('expiring', ttl => '1 ms');
		INSERT INTO stream_catalog SELECT -1, now(), now(), 0, 0, 0;
		DELETE FROM stream_catalog WHERE id = -1});
	wait_until('the stream to arrive in a read-only database', sub { stream_exists($heir, 'expiring') });
	$heir->run('DROP SUBSCRIPTION inheriting');
	$heir->run(q{SELECT stream_append('chat', 'x')});
	wait_gone($heir, 'expiring');
	ok(stream_exists($heir, 'chat'), 'expire after the first plain append');
};

subtest 'pg_repack' => sub {
	plan skip_all => 'pg_repack is not installed for this server'
	  unless $admin->value(q{SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_repack'});

	local $ENV{PGDATABASE} = 'postgres';
	$admin->run('CREATE EXTENSION pg_repack; CREATE TABLE mine (id int PRIMARY KEY)');
	my $traffic = start_traffic($node);

	$node->command_fails_like([qw(pg_repack --no-kill-backend)],
		qr/cannot repack table "stream_.*--exclude-extension=streams/s, 'it is refused');
	$traffic->advance;
	$node->command_checks_all([qw(pg_repack --exclude-extension=streams)],
		0, [], [qr/repacking table "public.mine"/], 'and works as the hint says');
	$traffic->finish_ok('no entry is lost');
};

# A server that has not preloaded the library lets such a trigger through.
$admin->run(
	q{CREATE TRIGGER t BEFORE UPDATE ON stream_entries
	FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
	ALTER TRIGGER t ON stream_entries RENAME TO repack_trigger});
is($admin->sqlstate(q{SELECT stream_append('s', 'x')}),
	'55000', "writes are refused beside pg_repack's trigger");

done_testing();

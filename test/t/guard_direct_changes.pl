# Whatever SQL does to the extension's tables, the outcome is right or refused.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main',
	conf => $FAST_RETENTION . 'max_prepared_transactions = 1');
my ($db, $admin, $other) = map { session($node) } 1 .. 3;

sub append
{
	my ($stream) = @_;
	return $db->value(q{SELECT stream_append($1, 'x')}, $stream);
}

# Returns the condition that picks the stream's rows.
sub fill
{
	my ($stream, $count) = @_;
	append($stream) for 1 .. $count;
	return 'stream_id = '
	  . $db->value('SELECT stream_id FROM stream_info($1)', $stream);
}

subtest 'test cleaners' => sub {
	my @tables = qw(stream_entries stream_catalog stream_checkpoints);
	my @delete = map { "DELETE FROM $_" } @tables;
	my %cleaners = (
		'entries first' => \@delete,
		'catalog first' => [ reverse @delete ],
		'one transaction' => [ join ';', @delete ],
		'catalog alone' => ['DELETE FROM stream_catalog'],
		'TRUNCATE of each' => [ map { "TRUNCATE $_" } @tables ],
		'TRUNCATE of all' => [ 'TRUNCATE ' . join ',', @tables ],
		'catalog and sequence' =>
		  [ 'TRUNCATE stream_catalog', 'ALTER SEQUENCE stream_last_id RESTART' ],
		'as a replica' =>
		  [ join ';', 'SET LOCAL session_replication_role = replica', @delete ],
		'triggers disabled' => [
			join ';', (map { "ALTER TABLE $_ DISABLE TRIGGER ALL" } @tables),
			@delete, map { "ALTER TABLE $_ ENABLE TRIGGER ALL" } @tables
		]);
	my $guards = q{SELECT DISTINCT tgenabled FROM pg_trigger WHERE tgname LIKE 'stream\_guard%'};

	for my $name (sort keys %cleaners)
	{
		$admin->run('DROP EXTENSION streams; CREATE EXTENSION streams');
		fill('chat', 3);
		$db->run(q{SELECT stream_consume('c', 'chat')});
		$admin->run($_) for @{ $cleaners{$name} };
		is( join(' ',
				append('chat'), kept($db, 'chat'),
				$db->text(q{SELECT seq FROM stream_consume('c', 'chat')})),
			'1 1 1',
			"$name: the stream starts afresh");
		is($admin->text($guards), 'A', 'and the guards fire in every session');
	}

	for my $weaken (
		'ALTER TABLE stream_catalog DISABLE TRIGGER ALL',
		'ALTER TABLE stream_catalog ENABLE TRIGGER ALL',
		'ALTER TABLE stream_catalog ENABLE TRIGGER USER',
		'DO $$ BEGIN ' . join('', map { "DROP TRIGGER stream_guard_$_ ON stream_catalog;" } qw(before row after)) . 'END $$')
	{
		$admin->run($weaken);
		fill('unguarded', 3);
		$admin->run('SET LOCAL session_replication_role = replica; DELETE FROM stream_catalog');
		is(append('unguarded'), 1, "also after $weaken");
		$admin->run('DROP EXTENSION streams; CREATE EXTENSION streams');
	}

	$admin->run(
		q{BEGIN; CREATE ROLE heir; CREATE ROLE keeper NOINHERIT IN ROLE heir; GRANT CREATE ON SCHEMA public TO heir;
		ALTER TABLE stream_entries DISABLE TRIGGER USER, OWNER TO keeper;
		SET LOCAL ROLE keeper; ALTER TABLE stream_entries ENABLE TRIGGER USER, OWNER TO heir});
	is($admin->text($guards), 'A', 'the guards fire always if the statement also gives the table away');
	$admin->run('ROLLBACK');
};

subtest 'a delete that is open, or rolled back' => sub {
	fill('open', 3);
	$admin->run(q{BEGIN; DELETE FROM stream_catalog WHERE name = 'open'});
	is(join(' ', map { append('open') } 1 .. 2), '4 5', 'appends go on');
	$admin->run('COMMIT');
	is(append('open'), 1, 'and leave nothing in the cache');

	$admin->run('BEGIN; DELETE FROM stream_entries; ROLLBACK');
	is(append('open') . ': ' . kept($db, 'open'), '2: 1 2', 'a rollback changes nothing');
	is( $admin->sqlstate(
			q{BEGIN; DELETE FROM stream_catalog; PREPARE TRANSACTION 'p'}),
		'0A000',
		'it cannot be prepared');
};

subtest 'deleting entries' => sub {
	my $rows = fill('pruned', 7);

	$admin->run("DELETE FROM stream_entries WHERE $rows AND seq IN (1, 2, 5)");
	is(kept($db, 'pruned'), '3 4 6 7', 'the rest is readable');
	is($db->sqlstate(q{SELECT stream_read('pruned', 1)}),
		'ST003', 'the oldest count as trimmed');
	is($db->sqlstate(q{SELECT stream_read('pruned', 2)}),
		'00000', 'and no more than those');
	is($admin->sqlstate("DELETE FROM stream_entries WHERE $rows AND seq = 7"),
		'55000', 'the last cannot go alone');
	is( $admin->sqlstate(
			"WITH d AS (DELETE FROM stream_entries WHERE $rows AND seq = 7 RETURNING data)
			SELECT stream_append('pruned', data) FROM d"),
		'55000',
		'nor hand its seq to an append in the same statement');
	is( $admin->sqlstate(
			"UPDATE stream_entries SET data = 'x' WHERE $rows AND seq = $_;
			INSERT INTO stream_entries (stream_id, seq, created_at, data)
			SELECT stream_id, 5, created_at, data FROM stream_entries WHERE $rows AND seq = 4"),
		'55000', "a gap that readers have passed cannot be filled, after an update of entry $_")
	  for 4, 6;
	is( $admin->sqlstate(
			"SELECT stream_append('pruned', 'x'); DELETE FROM stream_entries WHERE $rows AND seq IN (6, 7);
			INSERT INTO stream_entries (stream_id, seq, created_at, data)
			SELECT stream_id, $_, created_at, data FROM stream_entries WHERE $rows AND seq = 4"),
		'55000', "nor seq $_, after a delete of all that they read past it")
	  for 5, 7;

	$other->run(q{BEGIN; SELECT stream_append('pruned', 'open')});
	is($admin->sqlstate("DELETE FROM stream_entries WHERE $rows AND seq = 7"),
		'55000', 'nor on the strength of an open one');
	$other->run('ROLLBACK');

	$db->run(q{SELECT stream_configure('pruned', max_entries => 4)});
	retention_pass($db);
	$admin->run("DELETE FROM stream_entries WHERE $rows AND seq = 4");
	append('pruned');
	retention_pass($db);
	is(kept($db, 'pruned'), '3 6 7 8', 'max_entries counts what is left');

	for my $all ('DELETE FROM', 'TRUNCATE')
	{
		my $last = append('pruned');

		$db->run(q{SELECT stream_close('closed')});
		$admin->run("$all stream_entries");
		is(append('pruned'), $last + 1, "$all: numbering goes on");
		is(kept($db, 'pruned'), $last + 1, 'readably');
		is($db->sqlstate(q{SELECT stream_read('closed', 1)}),
			'ST004', 'a stream is gone with its end entry');
		wait_swept($db);
	}
	is($admin->sqlstate('LOCK stream_catalog; TRUNCATE stream_entries'),
		'55000', 'numbering is not lost behind a lock on the catalog');
};

subtest 'deleting many entries in the middle' => sub {
	my $rows = fill('long', 1);
	my $visits = q{SELECT pg_stat_get_xact_tuples_returned(indexrelid) FROM pg_index
		WHERE indrelid = 'stream_entries'::regclass AND indisprimary};

	$db->run(q{SELECT stream_append_batch('long', array_fill('x'::text, '{2001}'))});

	# The snapshot keeps the trimmed entries in the index.
	$other->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$admin->run("DELETE FROM stream_entries WHERE $rows AND seq <= 1000");
	$admin->run('BEGIN');
	my $before = $admin->value($visits);
	$admin->run("DELETE FROM stream_entries WHERE $rows AND seq BETWEEN 1002 AND 2001");
	cmp_ok($admin->value($visits) - $before, '<', 20 * 1000, 'visits a few index entries for each');
	$admin->run('COMMIT');
	$other->run('COMMIT');
	is(kept($db, 'long'), '1001 2002', 'and leaves the rest');
};

subtest 'erasing content' => sub {
	my $rows = fill('erased', 4);
	my $read = q{SELECT seq, data, bytes IS NULL, end_status FROM };

	$admin->run("UPDATE stream_entries SET data = NULL WHERE $rows AND seq IN (2, 4)");
	is(append('erased'), 5, 'appends go on behind an erased entry');
	$db->run(q{SELECT stream_close('erased')});
	$admin->run("UPDATE stream_entries SET data = '' WHERE $rows AND seq >= 5");
	is( $db->text("$read $_"),
		"1|x|t|\n2||t|\n3|x|t|\n4||t|\n5||t|\n6||t|done",
		"$_ returns them empty")
	  for q{stream_read('erased')}, q{stream_consume('c', 'erased')};
	is($db->sqlstate(q{SELECT stream_append('erased', 'x')}),
		'ST001', 'the end entry stays one');
	is($db->value(q{SELECT stream_trim('erased', 4)}), 3, 'a trim passes them');
	$db->run(q{SELECT stream_delete('erased')});
	wait_swept($db);
	is($db->value("SELECT count(*) FROM stream_entries WHERE $rows"),
		0, 'and so does the sweep');
};

# A new key makes a new index entry, which a scan that has copied the page misses.
subtest 'an update of the last entry, beside appends' => sub {
	my $rows = fill('rekeyed', 1);

	$admin->run(
		qq{CREATE PROCEDURE rekey() LANGUAGE plpgsql AS \$\$ BEGIN
			FOR i IN 1 .. 15000 LOOP
				SET LOCAL synchronous_commit = off;
				UPDATE stream_entries SET key = i WHERE $rows AND seq = 1;
				COMMIT;
			END LOOP;
		END \$\$});
	$admin->start('CALL rekey()');
	is( $db->sqlstate(
			qq{DO \$\$ BEGIN
				WHILE NOT EXISTS (SELECT FROM stream_entries WHERE $rows AND seq = 1 AND key = '15000') LOOP
					ASSERT stream_append('rekeyed', 'x') = 2;
					ROLLBACK;
				END LOOP;
			END \$\$}),
		'00000',
		'never hides it from them');
	$admin->finish;
};

subtest 'what is refused' => sub {
	my $rows = fill('kept', 3);
	my ($id) = $rows =~ /(\d+)/;
	my $entry = 'INSERT INTO stream_entries (stream_id, seq, created_at, data) VALUES';

	$db->run(q{SELECT stream_trim('kept', 2), stream_seek('c', 'kept', 1)});
	is($admin->sqlstate($_), '55000', $_)
	  for "UPDATE stream_entries SET seq = seq + 10 WHERE $rows",
	  "UPDATE stream_entries SET stream_id = 0 WHERE $rows",
	  "UPDATE stream_entries SET end_status = 'done' WHERE $rows",
	  "UPDATE stream_catalog SET trimmed_seq = 0 WHERE id = $id",
	  "UPDATE stream_catalog SET name = NULL WHERE id = $id",
	  "UPDATE stream_checkpoints SET seq = 9 WHERE $rows",
	  "INSERT INTO stream_checkpoints VALUES ($id, 9, 'd')",
	  "$entry ($id, 1, now(), 'below the floor')",
	  "SELECT stream_close('kept'); $entry ($id, 9, now(), 'after the end')";
	is($admin->sqlstate(q{UPDATE stream_catalog SET ttl = '-1 s'}),
		'22023', 'a bad setting');
	is( $admin->sqlstate(
			q{CREATE TEMP TABLE mine (a int); CREATE TRIGGER t AFTER INSERT ON mine
			FOR EACH ROW EXECUTE FUNCTION stream_guard(); INSERT INTO mine VALUES (1)}),
		'39P01',
		'the guard on another table');

	append('kept');
	$admin->run("$entry ($id, 7, now(), 'by hand'), ($id, 6, now(), 'out of order')");
	is(append('kept'), 8, 'entries that were inserted at the end are numbered past');
};

subtest 'retention hears of changes' => sub {
	fill('set by hand', 3);
	$admin->run(q{UPDATE stream_catalog SET max_entries = 1 WHERE name = 'set by hand'});
	wait_first_seq($db, 'set by hand', 3);
	append('set by hand');
	wait_first_seq($db, 'set by hand', 4);

	for my $moment ('infinity', '294276-12-31')
	{
		fill("touched $moment", 1);
		my $dated = fill("dated $moment", 1);

		$admin->run(
			"UPDATE stream_entries SET created_at = '$moment' WHERE $dated;
			UPDATE stream_catalog SET touched_at = '$moment' WHERE name = 'touched $moment';
			UPDATE stream_catalog SET ttl = '900 years', idle_timeout = '900 years', max_age = '900 years'
			WHERE name LIKE '% $moment'");
		retention_pass($db);
		is(kept($db, "$_ $moment"), 1, "a stream $_ $moment neither expires nor is closed") for qw(touched dated);
	}

	for my $all ('DELETE FROM', 'TRUNCATE')
	{
		fill('unread', 1);
		$db->run(q{SELECT stream_seek('c', 'unread', 0), stream_configure('unread', ttl => '1 ms')});
		retention_pass($db);
		ok(stream_exists($db, 'unread'), "a checkpoint keeps a stream until $all");
		$admin->run("$all stream_checkpoints");
		wait_gone($db, 'unread');
	}

	# The user's trigger fires between the guards of the rows and of the statement.
	$admin->run(
		q{CREATE FUNCTION nested() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN DELETE FROM stream_rechecks WHERE false; RETURN NULL; END';
		CREATE TRIGGER the_last AFTER DELETE ON stream_checkpoints FOR EACH ROW EXECUTE FUNCTION nested()});
	fill('unread', 1);
	$db->run(q{SELECT stream_seek('c', 'unread', 0), stream_configure('unread', ttl => '1 ms')});
	retention_pass($db);
	$admin->run('DELETE FROM stream_checkpoints; DROP FUNCTION nested CASCADE');
	retention_pass($db);
	ok(!stream_exists($db, 'unread'), 'a nested statement does not hide a deletion');
};

subtest 'grants' => sub {
	$admin->run('CREATE ROLE web');
	$other->run('SET ROLE web');
	for my $change (
		'DELETE FROM stream_grants',
		'TRUNCATE stream_grants',
		q{UPDATE stream_grants SET prefix = 'other'})
	{
		$admin->run(q{SELECT stream_grant('web', 'read')});
		$other->run(q{BEGIN; SELECT stream_read('chat')});
		$admin->run($change);
		is($other->sqlstate(q{SELECT stream_read('chat')}), '42501', $change);
		$other->run('ROLLBACK');
	}
};

subtest 'what the functions cannot honour' => sub {
	$admin->run('DROP EXTENSION streams; CREATE EXTENSION streams');
	fill('s', 1);
	for (
		[ 'stream_entries', 'ADD CONSTRAINT u UNIQUE (data) DEFERRABLE', 'DROP CONSTRAINT u' ],
		[ 'stream_catalog', 'ADD CONSTRAINT u EXCLUDE (ttl WITH =) DEFERRABLE', 'DROP CONSTRAINT u' ],
		[ 'stream_entries', 'SET UNLOGGED', 'SET LOGGED' ])
	{
		my ($table, $change, $undo) = @$_;

		$admin->run("ALTER TABLE $table $change");
		is($db->sqlstate(q{SELECT stream_append('new', 'x')}), '55000', "$change: writes are refused");
		is(kept($db, 's'), '1', 'reads work');
		$admin->run("ALTER TABLE $table $undo");
	}
	is(append('new'), 1, 'writes work once it is undone');
};

is( $db->text(
		q{SELECT c.relname FROM pg_class c JOIN pg_class t ON t.oid = c.reltoastrelid
		WHERE c.relname LIKE 'stream\_%' AND 'vacuum_truncate=off' = ANY (c.reloptions)
		  AND 'vacuum_truncate=off' = ANY (t.reloptions) IS NOT TRUE}),
	'',
	'where vacuum truncates no table, it truncates no TOAST table');

done_testing();

# From the library and the tables of 0.2.0 to the current ones, with groups in
# mid-work and under load; and what that library does afterwards.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use StreamsTest::Groups;
use StreamsTest::Members;
use StreamsTest::Operations;
use StreamsTest::Releases;
use Test::More;

my $installation = use_releases();
my $dump         = PostgreSQL::Test::Utils::tempdir . '/released.dump';
my $UPDATE       = 'ALTER EXTENSION streams UPDATE';

install_files('0.2.0');
my $node = start_node('main', install_path => $installation, conf => $FAST_RETENTION);
sub in_database { return session($node, dbname => $_[0]); }

# A stream in each state.  The setter of the dead letters has lost its grant.
my $db = session($node);
$db->run($_)
  for q{CREATE ROLE setter; SELECT stream_grant('setter', p) FROM unnest('{append,consume,manage}'::text[]) p},
  q{SET ROLE setter; SELECT stream_create_group('letters', 'l/', max_attempts => 1, dead_letters => 'dead'); RESET ROLE},
  q{SELECT stream_revoke('setter', 'append'), stream_create_group('g', 'o/', max_attempts => 2)},
  q{SELECT stream_append_batch(s, '{a,b}') FROM unnest('{o/claimed,o/expired,o/parked,o/released,o/retrying,l/buried}'::text[]) s},
  q{CREATE TABLE held AS SELECT * FROM stream_claim('g', 2, '1 day'); SELECT stream_ack(claim, stream, 1) FROM held WHERE seq = 1},
  q{CREATE TABLE expiring AS SELECT * FROM stream_claim('g', 2, '1 day')},
  q{SELECT stream_fail(claim, stream, seq, 'no', give_up => true) FROM stream_claim('g', 1)},
  q{SELECT stream_release(claim, '1 day') FROM stream_claim('g', 1)},
  q{SELECT stream_fail(claim, stream, seq, 'later', '1 day') FROM stream_claim('g', 1)},
  q{SELECT stream_extend(claim, '1 microsecond') FROM expiring WHERE seq = 1},
  q{SELECT stream_append('o/ready', 'a')},
  q{SELECT stream_fail(claim, stream, seq, 'first') FROM stream_claim('letters', 1); SELECT stream_close('dead')},
  q{SELECT stream_fail(claim, stream, seq, 'second') FROM stream_claim('letters', 1)};

# Letters for the update to record: text, bytes, a letter of a letter, and look-alikes.
my $BURY = q{SELECT stream_fail(claim, stream, seq, 'about ' || data) FROM stream_claim($1, 1)};
$db->run(
	q{SELECT stream_create_group('the "first"', 'r/', max_attempts => 1, dead_letters => 'rd'),
		stream_create_group('second', 'rd', max_attempts => 1, dead_letters => 'hopeless'),
		stream_append('r/\"a', 'secret'), stream_append('r/b', '\x00ff'::bytea)});
$db->run($BURY, $_) for 'the "first"', 'the "first"', 'second';
$db->run(
	q{SELECT stream_append_batch('rd', ARRAY[left(data, -1), data::jsonb::text, replace(data, 'r/b', 'elsewhere'), 'not JSON',
		replace(data, '"stream_id": ', '"stream_id": 99'), replace(data, '"bytes": "AP8="', '"data": null')])
	FROM stream_read('rd', 1, 1);
	SELECT stream_append('hopeless', format('{"group": "x", "stream": "hopeless", "stream_id": %s, "seq": %s, "attempts": 1, "error": null}', stream_id, n))
	FROM stream_info('hopeless'), generate_series(1, 100) n});

erase_beside_ack($node);
is($db->value(q{SELECT lag FROM stream_groups WHERE group_name = 'erased'}), 0, 'the release has stranded 200 streams');
create_dependents($db);
my $dependents = dependents($db);

sub describe
{
	return $_[0]->text(q{SELECT consumer, stream, checkpoint, lag, state, attempts, last_error FROM stream_lag()
		WHERE consumer IN ('g', 'letters') ORDER BY 1, 2});
}
my $before = describe($db);
$db->disconnect;
$node->command_ok([ qw(pg_dump --no-sync -Fc -f), $dump, 'postgres' ], 'it is dumped');
in_database('template1')->run("CREATE DATABASE $_ TEMPLATE postgres") for qw(stays loaded);

sub carries_on_ok
{
	my ($dbname, $name) = @_;
	my $there = in_database($dbname);

	return subtest $name => sub {
		is(describe($there), $before, 'every stream is where it was');
		is_deeply(dependents($there), $dependents, q{users' views and functions are untouched});
		is($there->value('SELECT count(*) FROM mine.stream_groups'), $there->value('SELECT count(*) FROM stream_get_groups()'), 'and work');
		is($there->value('SELECT stream_ack(claim) FROM held WHERE seq = 2'), 1, 'a claim in hand is finished');
		is(join(' ', map { take($there, 'g') } 1 .. 3), 'o/expired:1 o/ready:1 ', 'the expired and the ready stream come');
		$there->run(q{SELECT stream_seek_group('g', 'o/parked', 0)});
		is(take($there, 'g'), 'o/parked:1 o/parked:2', 'the parked one is resumed');

		is($there->value(q{SELECT data::json ->> 'error' FROM stream_read('dead') WHERE seq = 1}), 'first', 'a dead letter is kept');
		$there->run(q{SELECT stream_delete('dead')});
		is(wait_until('the letter', sub { take($there, 'letters'); $there->value(q{SELECT data::json ->> 'error' FROM stream_read('dead')}) }),
			'second', 'and one that was owed is written');

		$there->run(q{SELECT stream_drop_group('g')});
		$there->wait_for(q{SELECT count(*) = 0 FROM stream_group_catalog WHERE name IS NULL});
		is($there->value('SELECT count(*) FROM stream_group_failures'), 0, 'a dropped group is swept');
	};
}

sub letters_ok
{
	my ($dbname, $name) = @_;
	my $there = in_database($dbname);
	my $work  = q{SELECT stream, seq, data, bytes::text, stream_ack(claim) FROM stream_claim('the "first"')};

	return subtest $name => sub {
		is($there->value(q{SELECT stream_redrive('the "first"')}), 2, 'and nothing that only looks like one');
		is(join(' ', map { $there->text($work) } 1 .. 2), 'r/\"a|1|secret||1 r/b|1||\x00ff|1', 'their entries come again');
		$there->run(q{SELECT stream_trim('rd', 2), stream_erase('r/\"a')});
		is($there->value(q{SELECT data::json ->> 'data' FROM stream_read('hopeless', 0, 1)}), '', 'a letter of a letter is erased');
		cmp_ok($there->value('SELECT max(depth) FROM stream_group_letters'), '<', 10, 'a forged chain of letters is not followed far');
	};
}

sub stranded { return in_database($_[0])->value(q{SELECT 200 - count(*) FROM stream_claim('erased', 200)}); }

install_files('current');
isnt(session($node)->sqlstate($UPDATE), '00000', 'an update fails before the restart');
$node->restart;
carries_on_ok('stays', 'the new library serves a database at 0.2.0');
is(extension_version(in_database('stays')), '0.2.0', 'which stays at that');

session($node)->run("$UPDATE; SELECT stream_append('rd', data) FROM stream_read('rd', 1, 1)");
carries_on_ok('postgres', 'an updated database');
is(stranded('postgres'), 0, 'the update has found the stranded streams');
letters_ok('postgres', 'the update has recorded the dead letters');
create_database($node, 'new');
is_deeply(members(session($node)), members(in_database('new')), 'it has the objects and privileges of a new installation');

session($node)->run('CREATE DATABASE restored');
$node->command_ok([ qw(pg_restore --exit-on-error -d restored), $dump ], 'the dump of 0.2.0 restores into the new version');
letters_ok('restored', 'its dead letters are recorded when they are first needed');
carries_on_ok('restored', 'the restored database');
is(stranded('restored'), 0, 'where no stream is stranded either');

subtest 'an update under load' => sub {
	my ($updater, $watcher) = map { in_database('loaded') } 1 .. 2;
	my $position = log_position($node);

	$updater->run(q{CREATE TABLE effects (stream text, seq bigint, UNIQUE (stream, seq)); SELECT stream_create_group('busy', 'busy/')});
	my $work = q{INSERT INTO effects SELECT stream, seq FROM stream_claim('busy', 5) WHERE stream_ack(claim, stream, seq) = 1};
	my $load = start_load(
		$node,
		dbname => 'loaded',
		rate   => 400,
		script => [
			q{SELECT stream_append('busy/' || :client_id, 'x')},
			$work,
			q{SELECT stream_release(claim) FROM stream_claim('busy', 1)},
			q{BEGIN; SELECT count(*) FROM mine.stream_groups; SELECT stream_append('busy/watcher', 'x'); COMMIT},
			q{BEGIN; SELECT stream_append('busy/writer', 'x'); SELECT count(*) FROM stream_groups; COMMIT},
			q{CALL stream_wait_group('busy', '10 ms')}
		]);
	my $advance = sub {
		my $count = $watcher->value('SELECT count(*) FROM effects');
		$watcher->wait_for("SELECT count(*) > $count + 20 FROM effects");
	};

	$advance->();
	$updater->run("BEGIN; $UPDATE; ROLLBACK") for 1 .. 3;
	$watcher->run('BEGIN; SELECT count(*) FROM stream_groups');
	$updater->start($UPDATE);
	$updater->wait_blocked;
	is($watcher->sqlstate(q{SELECT stream_append('busy/watcher', 'x'); COMMIT}), '00000', 'one who has watched can still write');
	$updater->finish;
	$advance->();
	ok($load->is_running, 'the load ran throughout');
	$load->stop;

	wait_until('the group to finish', sub { $watcher->run($work); states($watcher, 'busy') eq '' });
	is($watcher->value('SELECT count(*) FROM effects'), $watcher->value(q{SELECT sum((SELECT count(*) FROM stream_read(stream, NULL, 999999))) FROM stream_list('busy/')}),
		'every entry took effect once');
	is_deeply([ grep { /ERROR|PANIC/ } @{ complaints($node, $position) } ], [], 'and no call or worker failed');
};

install_files('0.2.0');
$node->restart;
$db = session($node);
is($db->sqlstate("SELECT $_"), '55000', "the old library refuses: $_")
  for q{stream_append('o/ready', 'x')}, q{stream_trim('o/ready', 2)}, q{stream_claim('letters')};
is(kept($db, 'o/parked'), '1 2', 'and still reads');

done_testing();

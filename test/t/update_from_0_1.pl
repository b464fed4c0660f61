# From the released library and its databases to the current ones, in the steps
# of docs/install.md; and what the released library does after that.

use strict;
use warnings;

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use StreamsTest;
use StreamsTest::Members;
use StreamsTest::Operations;
use StreamsTest::Releases;
use StreamsTest::Sample;
use Test::More;

my $installation = use_releases();
my $dump         = PostgreSQL::Test::Utils::tempdir . '/released.dump';

install_files('0.1.0');
my $primary = start_node(
	'primary',
	install_path => $installation,
	init         => { allows_streaming => 1 },
	conf         => $FAST_RETENTION);

sub in_database { return session($primary, dbname => $_[0]); }

sub update
{
	in_database($_[0])->run('ALTER EXTENSION streams UPDATE');
	return;
}

create_sample_roles($primary);
my $sample = fill_sample($primary, 'postgres');
create_dependents(session($primary));
my $dependents = dependents(session($primary));
is(extension_version(session($primary)), '0.1.0', 'the release is installed');
$primary->command_ok([ qw(pg_dump --no-sync -Fc -f), $dump, 'postgres' ],
	'and dumped');
in_database('template1')->run("CREATE DATABASE $_ TEMPLATE postgres")
  for qw(stays updated granted);
in_database('granted')
  ->run('GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO auditor');
$primary->command_ok(
	[ qw(pg_dump --no-sync -Fc -f), "$dump.granted", 'granted' ],
	'also with privileges on its sequences');

$primary->backup('base');
my $standby =
  PostgreSQL::Test::Cluster->new('standby', install_path => $installation);
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

sub standby_agrees_ok
{
	my ($dbname, $name) = @_;

	$primary->wait_for_catchup($standby, 'replay', $primary->lsn('flush'));
	return is(describe_sample($standby, $dbname), $sample->{text}, $name);
}

# The new files, and no restart yet
install_files('current');
{
	my $db     = session($primary);
	my $reader = listen_reader($primary, 'early');

	$db->run(q{SELECT stream_append('early', 'a')});
	is($reader->until_seq(1)->[0][1],
		'a', 'a running server keeps its library, workers included');
	isnt($db->sqlstate('ALTER EXTENSION streams UPDATE'),
		'00000', 'an update fails before the restart');
	is($db->value(q{SELECT stream_append('early', 'b')}), 2,
		'and does no harm');
}

$standby->restart;
standby_agrees_ok('updated', 'a new library on the standby, the old one ahead');
$primary->restart;

sample_works_ok($primary, 'stays', $sample,
	'the new library serves a database at 0.1.0');
is(extension_version(in_database('stays')), '0.1.0', 'which stays at that');

# Sessions that have seen the old version go on.
{
	my $db      = in_database('updated');
	my $replica = session($standby, dbname => 'updated');

	$_->run(q{SELECT stream_read('text')}) for $db, $replica;
	update('updated');
	standby_agrees_ok('updated', 'the update reaches the standby');
	is(kept($_, 'holed'), '1 3', 'a session from before it reads on')
	  for $db, $replica;
	is_deeply(dependents($db), $dependents,
		q{users' views and functions are untouched});
	sample_works_ok($primary, 'updated', $sample, 'an updated database');
	$db->run(q{SELECT stream_create_group('late', 'holed')});
	is($db->text(q{SELECT seq FROM stream_claim('late')}),
		"1\n3", 'a group gets what the old library wrote');
	$standby->stop;
}

create_database($primary, 'new');
is_deeply(
	members(in_database('updated')),
	members(in_database('new')),
	'it has the objects and privileges of a new installation');

in_database('new')->run('CREATE DATABASE restored');
$primary->command_ok([ qw(pg_restore --exit-on-error -d restored), $dump ],
	'the dump of 0.1.0 restores');
is_deeply(
	members(in_database('restored')),
	members(in_database('new')),
	'into a new installation');
is_deeply(dependents(in_database('restored')),
	$dependents, q{with the users' views and functions});
sample_works_ok($primary, 'restored', $sample, 'the restored database');

# That dump names a sequence that the update renames.
in_database('new')->run('CREATE DATABASE stepwise');
in_database('stepwise')->run(q{CREATE EXTENSION streams VERSION '0.1.0'});
$primary->command_ok(
	[ qw(pg_restore --exit-on-error -d stepwise), "$dump.granted" ],
	'any dump of 0.1.0 restores into that version');
update('stepwise');
is(describe_sample($primary, 'stepwise'),
	$sample->{text}, 'which can then be updated');

# Back to the old library, with work for retention
update('postgres');
$primary->append_conf('postgresql.conf', worker_slots(0));
$primary->restart;
session($primary)->run(
	q{SELECT stream_create('expired', ttl => '1 ms');
	SELECT stream_append_batch('over', '{a,b}'), stream_configure('over', max_entries => 1)}
);
my $before = describe_streams(session($primary));

install_files('0.1.0');
$primary->append_conf('postgresql.conf', worker_slots(4));
$primary->restart;

my $db = session($primary);
is($db->sqlstate($_), '55000', "the old library refuses: $_")
  for 'INSERT INTO captured VALUES (1)', map { "SELECT $_" } (
	q{stream_append('text', 'x')},
	q{stream_append('missing', '{}'::json)},
	q{stream_append('text', '{}'::jsonb)},
	q{stream_append('binary', 'x'::bytea, key => 'k')},
	q{stream_append_batch('text', '{x}', expected_seq => 4)},
	q{stream_close('text')},
	q{stream_touch('text')},
	q{stream_create('missing')},
	q{stream_configure('text', max_entries => 1)},
	q{stream_trim('text', 2)},
	q{stream_delete('text')},
	q{stream_consume('billing', 'orders')},
	q{stream_consume('newcomer', 'orders')},
	q{stream_consume('newcomer', 'emptied')},
	q{stream_seek('billing', 'orders', 3)},
	q{stream_drop_consumer('billing', 'orders')});

retention_pass(in_database('stays'), '100 ms');
is(describe_streams($db), $before,
	'it still reads, and its retention changes nothing');

done_testing();

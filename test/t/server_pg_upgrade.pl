# pg_upgrade between the installations in STREAMS_OLD_BINDIR and
# STREAMS_NEW_BINDIR, which must both have the extension.

use strict;
use warnings;

use File::Basename qw(dirname);
use PostgreSQL::Test::Utils;
use StreamsTest;
use StreamsTest::Operations;
use StreamsTest::Sample;
use Test::More;

my ($old_bin, $new_bin) = @ENV{qw(STREAMS_OLD_BINDIR STREAMS_NEW_BINDIR)};
plan skip_all => 'STREAMS_OLD_BINDIR and STREAMS_NEW_BINDIR are not set'
  unless $old_bin && $new_bin;

# Without worker slots, so that retention has work left after the upgrade.  The
# default for checksums depends on the version, and the two must agree.
my $old = start_node(
	'old',
	install_path => dirname($old_bin),
	init         => { extra => ['--data-checksums'] },
	conf         => worker_slots(0));
my $new = new_node(
	'new',
	install_path => dirname($new_bin),
	init         => { extra => ['--data-checksums'] },
	conf         => $FAST_RETENTION);

create_sample_roles($old);
my $sample = fill_sample($old, 'postgres');
session($old)->run(q{SELECT stream_create('expired', ttl => '1 ms')});

# Recent minor releases keep an internal option, pg_attver, on every column.  A
# pg_upgrade from before that fails on any table that has it.
my $has_attver = q{array_to_string(attoptions, ',') LIKE 'pg\_attver=%'};
$new->start;
session($old)
  ->run("UPDATE pg_attribute SET attoptions = NULL WHERE $has_attver")
  unless session($new)
  ->value("SELECT count(*) FROM pg_attribute WHERE $has_attver");
$_->stop for $old, $new;

# Both servers run during the upgrade, and no worker may write in either.
$old->append_conf('postgresql.conf', $FAST_RETENTION . worker_slots(4));

# pg_upgrade writes scripts into the current folder.
chdir $new->basedir or die "could not change folder: $!";
command_ok(
	[
		"$new_bin/pg_upgrade",
		'--no-sync',
		"--old-bindir=$old_bin",
		"--new-bindir=$new_bin",
		'--old-datadir=' . $old->data_dir,
		'--new-datadir=' . $new->data_dir,
		'--old-port=' . $old->port,
		'--new-port=' . $new->port,
		'--socketdir=' . $new->host
	],
	'pg_upgrade from ' . major_version($old) . ' to ' . major_version($new));
chdir '/';

$old->append_conf('postgresql.conf', worker_slots(0));
$old->start;
ok(stream_exists(session($old), 'expired'), 'the old cluster is unchanged');
$old->stop;

# Retention needs no write to start.
my $position = log_position($new);
$new->start;
wait_gone(session($new), 'expired');
sample_works_ok($new, 'postgres', $sample, 'the new cluster');
is_deeply(
	[
		grep { !/"(?:keyed|closed|trimmed)"|permission denied/ }
		  @{ complaints($new, $position) }
	],
	[],
	'no worker complains');

done_testing();

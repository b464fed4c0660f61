package StreamsTest::Releases;

# An installation in which the extension's files can be replaced, as a package
# manager would.  test/harness/releases.sh prepares it.
#
# use_releases()          Skips the test file if there is none.  Else waits
#                         for other tests to finish with it, and returns the
#                         install_path for nodes.
# install_files(which)    A released version, or "current".  Processes keep
#                         the library that they have loaded.
# extension_version(db)

use strict;
use warnings;

use Carp qw(confess);
use Exporter 'import';
use Fcntl                   qw(:flock);
use File::Basename          qw(dirname);
use PostgreSQL::Test::Utils qw(system_or_bail);
use Test::More;

our @EXPORT = qw(use_releases install_files extension_version);

my $folder = $ENV{STREAMS_RELEASES};
my $lock;

sub use_releases
{
	plan skip_all => 'needs the git history and a server before 19, to build the released libraries'
	  unless $folder;

	## no critic (RequireBriefOpen)
	open $lock, '>', "$folder/lock" or confess "could not open the lock: $!";
	flock $lock, LOCK_EX or confess "could not lock: $!";
	return dirname($ENV{STREAMS_RELEASES_BINDIR});
}

sub install_files
{
	my ($which) = @_;

	system_or_bail(qw(cp -R --remove-destination),
		"$folder/$which/.", "$folder/server");
	return;
}

sub extension_version
{
	my ($db) = @_;
	return $db->value(
		q{SELECT extversion FROM pg_extension WHERE extname = 'streams'});
}

1;

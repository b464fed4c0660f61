package StreamsTest::Clock;

# A server with a clock of its own, through libfaketime.  Everything below is
# exported.
#
# can_set_clock()            Is the library installed?
# set_clock(node, offset)    From the real time, as "+0" or "-1h".
# start_with_clock(node)     Starts the server; set its clock first.

use strict;
use warnings;

use Carp qw(confess);
use Exporter 'import';
use PostgreSQL::Test::Utils qw(append_to_file system_or_bail);

our @EXPORT = qw(can_set_clock set_clock start_with_clock);

my ($library) = glob '/usr/lib/*/faketime/libfaketime.so.1 /usr/lib*/faketime/libfaketime.so.1';

sub _clock_file { return $_[0]->basedir . '/clock'; }

sub can_set_clock { return defined $library; }

sub set_clock
{
	my ($node, $offset) = @_;
	my $file = _clock_file($node);

	append_to_file("$file.new", "$offset\n");
	rename "$file.new", $file or confess "could not set the clock: $!";
	return;
}

# libfaketime stops faking for the length of a select().  The postmaster of
# PostgreSQL 15 forks background workers from a signal handler within that call,
# and they would keep the real time for good.  This library takes select() past it.
sub _plain_select
{
	my ($node) = @_;
	my $path = $node->basedir . '/plain_select';

	return "$path.so" if -e "$path.so";
	append_to_file(
		"$path.c", q{
#include <dlfcn.h>
#include <sys/select.h>

int
select(int count, fd_set *readable, fd_set *writable, fd_set *failed, struct timeval *timeout)
{
	static __typeof__(select) *real;

	if (!real)
		real = dlsym(dlopen("libc.so.6", RTLD_LAZY), "select");
	return real(count, readable, writable, failed, timeout);
}
});
	system_or_bail(qw(cc -shared -fPIC -o), "$path.so", "$path.c", '-ldl');
	return "$path.so";
}

sub start_with_clock
{
	my ($node) = @_;

	local @ENV{qw(LD_PRELOAD FAKETIME_TIMESTAMP_FILE FAKETIME_NO_CACHE FAKETIME_DONT_FAKE_MONOTONIC NO_FAKE_STAT)} =
	  (_plain_select($node) . " $library", _clock_file($node), 1, 1, 1);
	$node->start;
	return;
}

1;

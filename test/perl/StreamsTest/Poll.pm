package StreamsTest::Poll;

# Polling with a deadline of PG_TEST_TIMEOUT_DEFAULT seconds.
#
# wait_until(what, code, pause)
#   Calls code until it returns true, and returns that value.  Dies at the
#   deadline with "what", a string or a function that returns one.  Between
#   calls it sleeps, or calls pause with the longest time to spend.

use strict;
use warnings;

use Carp qw(confess);
use Exporter 'import';
use List::Util qw(min);
use PostgreSQL::Test::Utils ();
use Time::HiRes qw(sleep time);

our @EXPORT_OK = qw(wait_until timeout);

sub timeout { return $PostgreSQL::Test::Utils::timeout_default; }

sub wait_until
{
	my ($what, $condition, $pause) = @_;
	my $deadline = time + timeout();
	my $interval = 0.001;

	while (time < $deadline)
	{
		my $result = $condition->();
		return $result if $result;
		$pause ? $pause->($interval) : sleep($interval);
		$interval = min($interval * 1.5, 0.05);
	}
	confess 'timed out waiting for ' . (ref $what ? $what->() : $what);
}

1;

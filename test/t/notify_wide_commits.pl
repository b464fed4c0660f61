# What is announced follows what was written, however many streams that is.

use strict;
use warnings;

use List::Util qw(first);
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main');
my ($db, $other) = map { session($node) } 1 .. 2;

$db->run(
	q{SELECT count(stream_create('s' || n)) FROM generate_series(1, 30000) AS n}
);
my $listener = listener($node, ['streams']);

my $every_third = q{SELECT count(stream_append('s' || n, 'x'))
	FROM generate_series(3, 30000, 3) AS n};
my %thirds = map { ('s' . 3 * $_ => 1) } 1 .. 10_000;

sub announced
{
	$db->wait_for('SELECT pending = 0 FROM stream_status');
	return map { @{ $_->{names} } } @{ $listener->heard };
}

sub counts
{
	my %counts;

	$counts{$_}++ for @_;
	return \%counts;
}

$db->run($every_third);
is_deeply(counts(announced()), \%thirds,
	'a commit to 10,000 of 30,000 streams announces each once, and no other');

{
	my $release = stall_notifier($node);

	$db->run($every_third) for 1 .. 3;
	is(status($db)->{pending},
		10_001, 'behind a stalled notifier, each stream is pending once');
	$other->run(q{SELECT stream_append('s29999', 'x')});
	$release->();

	my @names = announced();
	is_deeply(
		counts(@names),
		{ %thirds, stall => 1, s29999 => 1 },
		'and is announced once');
	cmp_ok((first { $names[$_] eq 's29999' } 0 .. $#names),
		'<', 4200, 'a later commit to one stream does not wait for them all');
}

# The names cannot be looked up for a while.
{
	my $release = stall_notifier($node);

	$db->run($every_third);
	$other->run('BEGIN; LOCK stream_catalog');
	$release->();
	$db->wait_for(q{SELECT last_error LIKE '%lock timeout%' FROM stream_status});
	$other->run('COMMIT');
	is_deeply(
		counts(announced()),
		{ %thirds, stall => 1 },
		'none is lost beside a locked catalog');
}

done_testing();

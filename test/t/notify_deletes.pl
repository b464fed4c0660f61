# A delete is announced by name, however full the queue is.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my ($db, $other) = map { session($node) } 1 .. 2;

# More than the pool of wake-ups holds.
my $MANY = 6000;

sub for_each
{
	my ($call, $count) = @_;
	return "SELECT count($call) FROM generate_series(1, $count) n";
}

$db->run(for_each(q{stream_create('doomed/' || n)}, $MANY));
$db->run(q{SELECT stream_create('last'), stream_create('expiring')});
my $listener = listener($node, [ 'streams', "doomed/$MANY", 'last', 'expiring' ]);

sub announced
{
	$db->wait_for('SELECT pending = 0 FROM stream_status');

	my %names;
	push @{ $names{ $_->{channel} } }, @{ $_->{names} } for @{ $listener->heard };
	return \%names;
}

sub delete_first { return for_each(q{stream_delete('doomed/' || n)}, $_[0]); }

# The error comes from the last check before the commit, after room was reserved.
$db->run(
	q{CREATE TEMP TABLE parent (id int PRIMARY KEY) ON COMMIT DELETE ROWS;
	CREATE TEMP TABLE child (id int)});
is( $db->sqlstate(delete_first(3000) . '; ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES parent'),
	'0A000', 'a commit fails');
is_deeply(announced(), {}, 'and announces none of its deletes');

my $overflows = status($db)->{overflows};
$db->run(for_each(q{stream_append('few/' || n, '')}, 2000));
announced();
is(status($db)->{overflows}, $overflows, 'it has given back the room that it reserved');

$db->run(delete_first($MANY));
my $names = announced();
is_deeply(
	[ sort @{ $names->{streams} } ],
	[ sort map { "doomed/$_" } 1 .. $MANY ],
	'one transaction deletes more streams than there is room for: each is named once');
is_deeply($names->{"doomed/$MANY"}, ["doomed/$MANY"], 'on its own channel too');

# Sessions with few wake-ups each also use up the places that are kept for them.
my $release = stall_notifier($node);
$other->run(for_each(q{stream_append('filler/' || n, '')}, $MANY));
session($node)->run(for_each("stream_append('small/$_/' || n, '')", 64)) for 1 .. 17;
$db->run(q{SELECT stream_delete('last'), stream_configure('expiring', ttl => '1 ms')});
wait_gone($db, 'expiring');
$release->();
$names = announced();
is_deeply($names->{last},     ['last'],     'a delete that finds the queue full');
is_deeply($names->{expiring}, ['expiring'], 'and an expiry');

done_testing();
